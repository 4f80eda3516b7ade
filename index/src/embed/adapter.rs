//! The adapter: a low-rank (LoRA) update of the default model's linear layers, which `training/` trains to
//! find tools.

use safetensors::SafeTensors;

use super::{Context, Error};
use crate::simd::add_scaled;

/// A hash of the adapter, which `build.rs` computes.
pub(super) const VERSION: &str = env!("ADAPTER_VERSION");
const FILE: &[u8] = include_bytes!("../../data/adapter.safetensors");

pub(super) struct Adapter(SafeTensors<'static>);

/// The adapter's update for one linear layer: the matrix product `up × down`, which is added to the layer's
/// weights.
pub(super) struct LowRank {
    pub rank: usize,
    /// A row-major matrix with `rank` rows and a column for each of the layer's inputs.
    pub down: Vec<f32>,
    /// A row-major matrix with a row for each of the layer's outputs and `rank` columns.
    pub up: Vec<f32>,
}

impl LowRank {
    /// Adds this update to `weight`, a row-major matrix with a row for each output and a column for each
    /// input.
    pub fn add_to(&self, weight: &mut [f32]) {
        let inputs = self.down.len() / self.rank;
        for (row, up) in weight.chunks_mut(inputs).zip(self.up.chunks(self.rank)) {
            for (down, up) in self.down.chunks(inputs).zip(up) {
                add_scaled(row, down, *up);
            }
        }
    }
}

impl Adapter {
    pub fn built_in() -> Result<Self, Error> {
        SafeTensors::deserialize(FILE).map(Self).context("cannot read the adapter")
    }

    /// Returns the update for the layer called `name`. Fails if the adapter has no update of the layer's
    /// shape.
    pub fn layer(&self, name: &str, outputs: usize, inputs: usize) -> Result<LowRank, Error> {
        let mismatch = || Error(format!("the adapter does not fit the model's {name}"));
        let read = |part| {
            let tensor = self.0.tensor(&format!("{name}.{part}")).map_err(|_| mismatch())?;
            let halves = tensor.data().as_chunks().0.iter();
            Ok::<Vec<f32>, Error>(halves.map(|&x| half::f16::from_le_bytes(x).into()).collect())
        };
        let (down, up) = (read("down")?, read("up")?);
        let rank = down.len() / inputs;
        let fits = down.len() == rank * inputs && up.len() == rank * outputs;
        fits.then_some(LowRank { rank, down, up }).ok_or_else(mismatch)
    }
}
