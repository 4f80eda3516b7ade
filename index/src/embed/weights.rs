//! A safetensors file, mapped into memory.
//!
//! Mapped pages are shared between processes and read only when touched, so the word table, which
//! is most of a multilingual model, costs only the rows that are used.

use std::{fs::File, ops::Range, path::Path};

use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors, tensor::Metadata};

use super::{Context, Error};

pub(super) struct Weights {
    map: Mmap,
    metadata: Metadata,
    data_start: usize,
}

pub(super) enum Tensor {
    Mapped(Range<usize>),
    /// Half-precision or misaligned in the file.
    Converted(Vec<f32>),
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let reading = format!("cannot read {}", path.display());
        let file = File::open(path).context(&reading)?;
        #[allow(unsafe_code)]
        // SAFETY: a map is sound while its file is unchanged. Hub files are named by their
        // content and never rewritten; the manual asks the same of a user's model folder.
        let map = unsafe { Mmap::map(&file) }.context(&reading)?;
        let (header_len, metadata) = SafeTensors::read_metadata(&map).context(&reading)?;
        Ok(Self { map, metadata, data_start: size_of::<u64>() + header_len })
    }

    /// The tensor called `name`, which must have rows of `width` and, if given, that many `rows`.
    pub fn tensor(&self, name: &str, rows: Option<usize>, width: usize) -> Result<Tensor, Error> {
        let info = ["", "bert.", "roberta."]
            .iter()
            .find_map(|prefix| self.metadata.info(&format!("{prefix}{name}")))
            .ok_or_else(|| Error(format!("the model has no tensor {name}")))?;
        let len: usize = info.shape.iter().product();
        if len == 0 || info.shape.last() != Some(&width) || rows.is_some_and(|rows| rows * width != len) {
            return Err(Error(format!(
                "tensor {name} has shape {:?}, which does not fit config.json",
                info.shape
            )));
        }
        let range = self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1;
        let bytes = &self.map[range.clone()];
        let halves = bytes.as_chunks::<2>().0.iter().copied();
        Ok(match info.dtype {
            Dtype::F32 if bytemuck::try_cast_slice::<u8, f32>(bytes).is_ok() => Tensor::Mapped(range),
            Dtype::F32 => Tensor::Converted(bytemuck::pod_collect_to_vec(bytes)),
            Dtype::F16 => Tensor::Converted(halves.map(|x| half::f16::from_le_bytes(x).into()).collect()),
            Dtype::BF16 => Tensor::Converted(halves.map(|x| half::bf16::from_le_bytes(x).into()).collect()),
            other => return Err(Error(format!("tensor {name} has the unsupported type {other:?}"))),
        })
    }

    pub fn get<'a>(&'a self, tensor: &'a Tensor) -> &'a [f32] {
        match tensor {
            Tensor::Mapped(range) => bytemuck::cast_slice(&self.map[range.clone()]),
            Tensor::Converted(values) => values,
        }
    }
}
