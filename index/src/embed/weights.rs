//! Reading tensors, and rows of them, from a safetensors file.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use safetensors::{Dtype, tensor::Metadata};

use super::{Context, Error};

pub(super) struct Weights {
    file: File,
    reading: String,
    metadata: Metadata,
    data_start: u64,
}

pub(super) struct Tensor {
    start: u64,
    rows: usize,
    row_bytes: usize,
    decode: fn(&[u8], &mut Vec<f32>),
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let reading = format!("cannot read {}", path.display());
        let (mut file, mut length) = (File::open(path).context(&reading)?, [0; size_of::<u64>()]);
        file.read_exact(&mut length).context(&reading)?;
        let header = io::BufReader::new((&file).take(u64::from_le_bytes(length)));
        let metadata: Metadata = serde_json::from_reader(header)
            .context(format_args!("{reading} as safetensors (a Git clone may need `git lfs pull`)"))?;
        let data_start = file.stream_position().context(&reading)?;
        if file.metadata().context(&reading)?.len().checked_sub(data_start)
            != Some(metadata.data_len() as u64)
        {
            return Err(Error(format!("{reading}: it is not as long as its header says")));
        }
        Ok(Self { file, reading, metadata, data_start })
    }

    /// The tensor called `name`, which must have rows of `width` and, if given, that many `rows`.
    pub fn tensor(&self, name: &str, rows: Option<usize>, width: usize) -> Result<Tensor, Error> {
        let info = ["", "bert.", "roberta."]
            .iter()
            .find_map(|prefix| self.metadata.info(&format!("{prefix}{name}")))
            .ok_or_else(|| Error(format!("the model has no tensor {name}")))?;
        let len: usize = info.shape.iter().product();
        if len == 0 || info.shape.last() != Some(&width) || rows.is_some_and(|rows| rows != len / width) {
            return Err(Error(format!(
                "tensor {name} has shape {:?}, which does not fit config.json",
                info.shape
            )));
        }
        let decode: fn(&[u8], &mut Vec<f32>) = match info.dtype {
            Dtype::F32 => |bytes, values| append(bytes, f32::from_le_bytes, values),
            Dtype::F16 => |bytes, values| append(bytes, half::f16::from_le_bytes, values),
            Dtype::BF16 => |bytes, values| append(bytes, half::bf16::from_le_bytes, values),
            other => return Err(Error(format!("tensor {name} has the unsupported type {other:?}"))),
        };
        let (start, row_bytes) =
            (self.data_start + info.data_offsets.0 as u64, width * info.dtype.bitsize() / 8);
        Ok(Tensor { start, rows: len / width, row_bytes, decode })
    }

    /// All of a tensor. Rounding would turn a NaN into a number, so it is refused here.
    pub fn read(&self, tensor: &Tensor) -> Result<Vec<f32>, Error> {
        let mut values = Vec::new();
        (tensor.decode)(&self.bytes(tensor.start, tensor.rows * tensor.row_bytes)?, &mut values);
        match values.iter().all(|value| value.is_finite()) {
            true => Ok(values),
            false => {
                Err(Error(format!("{}: it is damaged, with weights that are not numbers", self.reading)))
            }
        }
    }

    /// Appends a token's row of the word table to `values`.
    pub fn row(&self, table: &Tensor, token: u32, values: &mut Vec<f32>) -> Result<(), Error> {
        if token as usize >= table.rows {
            return Err(Error("the tokenizer does not belong to this model".into()));
        }
        let start = table.start + u64::from(token) * table.row_bytes as u64;
        self.bytes(start, table.row_bytes).map(|bytes| (table.decode)(&bytes, values))
    }

    /// Takes no lock, so that a search never waits for a thread that indexes.
    fn bytes(&self, start: u64, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len];
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut bytes, start);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(&self.file, &mut bytes, start)
            .and_then(|read| if read == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) });
        read.map(|()| bytes).context(&self.reading)
    }
}

fn append<const N: usize, T: Into<f32>>(
    bytes: &[u8],
    from_bytes: impl Fn([u8; N]) -> T,
    values: &mut Vec<f32>,
) {
    values.extend(bytes.as_chunks().0.iter().map(|&bytes| from_bytes(bytes).into()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dtype: &str, data: &[u8], cut: usize) -> Result<Weights, Error> {
        let header = serde_json::json!({"bert.table": {"dtype": dtype, "shape": [2, 2], "data_offsets": [0, data.len()]}});
        let (header, file) = (header.to_string(), tempfile::NamedTempFile::new().unwrap());
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data[cut..]].concat();
        std::fs::write(&file, bytes).unwrap();
        Weights::open(file.path())
    }

    #[test]
    fn reads_each_type_and_names_damage() {
        let values = [1.0, -2.0, 0.5, 4.0];
        for (dtype, data) in [
            ("F32", values.map(f32::to_le_bytes).concat()),
            ("F16", values.map(|x| half::f16::from_f32(x).to_le_bytes()).concat()),
            ("BF16", values.map(|x| half::bf16::from_f32(x).to_le_bytes()).concat()),
        ] {
            let (weights, mut row) = (open(dtype, &data, 0).unwrap(), Vec::new());
            let table = weights.tensor("table", None, 2).unwrap();
            assert_eq!(weights.read(&table).unwrap(), values);
            assert!(weights.row(&table, 1, &mut row).is_ok() && weights.row(&table, 2, &mut row).is_err());
            assert_eq!(row, values[2..]);
            assert!(open(dtype, &data, 1).is_err_and(|error| error.0.contains("not as long")));
        }
        let weights = open("F32", &[1.0, f32::NAN, 0.5, 4.0].map(f32::to_le_bytes).concat(), 0).unwrap();
        assert!(weights.read(&weights.tensor("table", None, 2).unwrap()).unwrap_err().0.contains("damaged"));
    }
}
