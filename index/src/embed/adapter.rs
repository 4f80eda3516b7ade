//! A low-rank change to the English model's linear layers, which `training/` makes from the phrasebook.

use safetensors::SafeTensors;

use super::{Context, Error};
use crate::simd::add_scaled;

/// A hash of the adapter and the glossary.
pub(super) const VERSION: &str = env!("DATA_VERSION");
const FILE: &[u8] = include_bytes!("../../data/adapter.safetensors");

pub(super) struct Adapter(SafeTensors<'static>);

/// Adds `up × down` to a layer's weight.
pub(super) struct LowRank {
    pub rank: usize,
    /// A row of the layer's inputs for each rank.
    pub down: Vec<f32>,
    /// A row of ranks for each output.
    pub up: Vec<f32>,
}

impl LowRank {
    /// `weight` has a row of inputs for each output.
    pub fn add_to(&self, weight: &mut [f32]) {
        let inputs = self.down.len() / self.rank;
        for (row, up) in weight.chunks_mut(inputs).zip(self.up.chunks(self.rank)) {
            self.down.chunks(inputs).zip(up).for_each(|(down, up)| add_scaled(row, down, *up));
        }
    }
}

impl Adapter {
    pub fn shipped() -> Result<Self, Error> {
        SafeTensors::deserialize(FILE).map(Self).context("cannot read the adapter")
    }

    /// The change to the layer called `name`.
    pub fn layer(&self, name: &str, outputs: usize, inputs: usize) -> Result<LowRank, Error> {
        let misfit = || Error(format!("the adapter does not fit the model's {name}"));
        let read = |part| {
            let tensor = self.0.tensor(&format!("{name}.{part}")).map_err(|_| misfit())?;
            let halves = tensor.data().as_chunks().0.iter();
            Ok::<Vec<f32>, Error>(halves.map(|&x| half::f16::from_le_bytes(x).into()).collect())
        };
        let (down, up) = (read("down")?, read("up")?);
        let rank = down.len() / inputs;
        let fits = down.len() == rank * inputs && up.len() == rank * outputs;
        fits.then_some(LowRank { rank, down, up }).ok_or_else(misfit)
    }
}
