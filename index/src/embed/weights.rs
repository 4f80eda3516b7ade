//! Reads whole tensors, or single rows of a tensor, from a safetensors file.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use half::{bf16, f16};
use safetensors::{Dtype, tensor::Metadata};

use super::{Context, Error, cannot_read};

/// An open safetensors file, with its parsed header.
pub(super) struct TensorFile {
    file: File,
    /// The start of every error message about this file: "cannot read PATH".
    error_context: String,
    metadata: Metadata,
    data_start: u64,
}

/// The position and layout of one tensor in a safetensors file.
pub(super) struct Tensor {
    start: u64,
    rows: usize,
    row_bytes: usize,
    /// Converts the tensor's bytes to `f32` values, and appends them to a vector.
    decode: fn(&[u8], &mut Vec<f32>),
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let context = cannot_read(path);
        let mut file = File::open(path).context(&context)?;
        let mut length = [0; size_of::<u64>()];
        file.read_exact(&mut length).context(&context)?;
        let header = io::BufReader::new((&file).take(u64::from_le_bytes(length)));
        let metadata: Metadata = serde_json::from_reader(header)
            .context(format_args!("{context} as safetensors (a Git clone may need `git lfs pull`)"))?;
        let data_start = file.stream_position().context(&context)?;
        let data_len = file.metadata().context(&context)?.len().checked_sub(data_start);
        if data_len != Some(metadata.data_len() as u64) {
            bail!("{context}: it is not as long as its header says");
        }
        Ok(Self { file, error_context: context, metadata, data_start })
    }

    /// Finds the tensor called `name`. Fails unless the tensor has `width` columns and, if `rows` is given,
    /// that many rows.
    pub fn tensor(&self, name: &str, rows: Option<usize>, width: usize) -> Result<Tensor, Error> {
        let find = |prefix| self.metadata.info(&format!("{prefix}{name}"));
        let info = ["", "bert.", "roberta.", "model."].into_iter().find_map(find);
        let Some(info) = info else { bail!("the model has no tensor {name}") };
        let len: usize = info.shape.iter().product();
        if len == 0 || info.shape.last() != Some(&width) || rows.is_some_and(|rows| rows != len / width) {
            bail!("tensor {name} has shape {:?}, which does not fit config.json", info.shape);
        }
        let decode: fn(&[u8], &mut Vec<f32>) = match info.dtype {
            Dtype::F32 => |bytes, values| values.extend(chunks(bytes).map(f32::from_le_bytes)),
            Dtype::F16 => |bytes, values| values.extend(chunks(bytes).map(f16::from_le_bytes).map(f32::from)),
            Dtype::BF16 => {
                |bytes, values| values.extend(chunks(bytes).map(|x| bf16::from_le_bytes(x).to_f32()))
            }
            other => bail!("tensor {name} has the unsupported type {other:?}"),
        };
        let start = self.data_start + info.data_offsets.0 as u64;
        let row_bytes = width * info.dtype.bitsize() / 8;
        Ok(Tensor { start, rows: len / width, row_bytes, decode })
    }

    /// Reads a whole tensor. Fails on NaN or infinity, because quantisation would later hide such damage by
    /// rounding it to a number.
    pub fn read(&self, tensor: &Tensor) -> Result<Vec<f32>, Error> {
        let mut values = Vec::new();
        (tensor.decode)(&self.bytes(tensor.start, tensor.rows * tensor.row_bytes)?, &mut values);
        if !values.iter().all(|value| value.is_finite()) {
            bail!("{}: it is damaged, with weights that are not numbers", self.error_context);
        }
        Ok(values)
    }

    /// Appends the row for `token` in the word embedding `table` to `values`.
    pub fn append_row(&self, table: &Tensor, token: u32, values: &mut Vec<f32>) -> Result<(), Error> {
        if token as usize >= table.rows {
            bail!("the tokenizer does not belong to this model");
        }
        let start = table.start + u64::from(token) * table.row_bytes as u64;
        self.bytes(start, table.row_bytes).map(|bytes| (table.decode)(&bytes, values))
    }

    /// Reads `len` bytes at offset `start`. A positioned read needs no lock, so a search never waits for a
    /// thread that is indexing.
    fn bytes(&self, start: u64, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len];
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut bytes, start);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(&self.file, &mut bytes, start)
            .and_then(|read| if read == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) });
        read.map(|()| bytes).context(&self.error_context)
    }
}

fn chunks<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = [u8; N]> {
    bytes.as_chunks().0.iter().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dtype: &str, data: &[u8], cut: usize) -> Result<TensorFile, Error> {
        let header = serde_json::json!({"bert.table": {"dtype": dtype, "shape": [2, 2], "data_offsets": [0, data.len()]}});
        let header = header.to_string();
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data[cut..]].concat();
        std::fs::write(&file, bytes).unwrap();
        TensorFile::open(file.path())
    }

    #[test]
    fn reads_each_float_type_and_rejects_damaged_files() {
        let values = [1.0, -2.0, 0.5, 4.0];
        for (dtype, data) in [
            ("F32", values.map(f32::to_le_bytes).concat()),
            ("F16", values.map(|x| f16::from_f32(x).to_le_bytes()).concat()),
            ("BF16", values.map(|x| bf16::from_f32(x).to_le_bytes()).concat()),
        ] {
            let weights = open(dtype, &data, 0).unwrap();
            let mut row = Vec::new();
            let table = weights.tensor("table", None, 2).unwrap();
            assert_eq!(weights.read(&table).unwrap(), values);
            assert!(weights.append_row(&table, 1, &mut row).is_ok());
            assert!(weights.append_row(&table, 2, &mut row).is_err());
            assert_eq!(row, values[2..]);
            assert!(open(dtype, &data, 1).is_err_and(|error| error.0.contains("not as long")));
        }
        let weights = open("F32", &[1.0, f32::NAN, 0.5, 4.0].map(f32::to_le_bytes).concat(), 0).unwrap();
        assert!(weights.read(&weights.tensor("table", None, 2).unwrap()).unwrap_err().0.contains("damaged"));
    }
}
