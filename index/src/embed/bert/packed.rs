//! A model's weights as sections of a kept file: writing them, and finding them again.

use super::{Bert, Config};
use crate::{
    embed::{
        Error,
        adapter::Adapter,
        kernel::Kernel,
        linear::{self, Linear},
        tokenizer,
        weights::Weights,
    },
    simd::add_scaled,
};

const POSITIONS: usize = tokenizer::SECTIONS;
const FIRST_NORM: usize = POSITIONS + 1;
const FIRST_LAYER: usize = FIRST_NORM + 1;
/// Two for each of four linear layers, and two norms.
const PER_LAYER: usize = 10;

pub(super) struct Layer<'a> {
    pub query_key_value: Linear<'a>,
    pub attention_out: Linear<'a>,
    pub expand: Linear<'a>,
    pub contract: Linear<'a>,
    pub attention_norm: &'a [f32],
    pub output_norm: &'a [f32],
}

/// The sections that follow the tokenizer's.
pub fn pack(
    config: &Config,
    kernel: Kernel,
    weights: &Weights,
    adapter: Option<&Adapter>,
) -> Result<Vec<Vec<u8>>, Error> {
    let (hidden, inner) = (config.hidden_size, config.intermediate_size);
    let read = |name: &str, rows, width| weights.read(&weights.tensor(name, rows, width)?);
    let bytes = |values: &[f32]| bytemuck::cast_slice(values).to_vec();
    let norm = |name: &str| {
        let [scale, shift] =
            ["weight", "bias"].map(|part| read(&format!("{name}.LayerNorm.{part}"), Some(1), hidden));
        Ok::<_, Error>(bytes(&[scale?, shift?].concat()))
    };

    let mut positions = read("embeddings.position_embeddings.weight", None, hidden)?;
    positions.drain(..positions.len().min(config.first_position().saturating_mul(hidden)));
    // Every token is of the first type.
    let token_types = read("embeddings.token_type_embeddings.weight", None, hidden)?;
    positions.chunks_mut(hidden).for_each(|position| add_scaled(position, &token_types, 1.0));
    let mut sections = vec![bytes(&positions), norm("embeddings")?];

    for layer in (0..config.num_hidden_layers).map(|number| format!("encoder.layer.{number}")) {
        for (parts, outputs, inputs) in [
            (&["attention.self.query", "attention.self.key", "attention.self.value"][..], hidden, hidden),
            (&["attention.output.dense"], hidden, hidden),
            (&["intermediate.dense"], inner, hidden),
            (&["output.dense"], hidden, inner),
        ] {
            let (mut rows, mut bias) = (Vec::new(), Vec::new());
            for name in parts.iter().map(|part| format!("{layer}.{part}")) {
                let mut weight = read(&format!("{name}.weight"), Some(outputs), inputs)?;
                if let Some(adapter) = adapter {
                    adapter.layer(&name, outputs, inputs)?.add_to(&mut weight);
                }
                rows.extend(weight);
                bias.extend(read(&format!("{name}.bias"), Some(1), outputs)?);
            }
            sections.extend(linear::pack(kernel, &rows, &bias));
        }
        sections.extend([norm(&format!("{layer}.attention.output"))?, norm(&format!("{layer}.output"))?]);
    }
    Ok(sections)
}

impl Bert {
    pub(super) fn positions(&self) -> &[f32] {
        self.kept.section(POSITIONS)
    }

    pub(super) fn first_norm(&self) -> &[f32] {
        self.kept.section(FIRST_NORM)
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = Layer<'_>> {
        let linear = |at| Linear::new(self.kernel, self.kept.section(at), self.kept.section(at + 1));
        (FIRST_LAYER..).step_by(PER_LAYER).take(self.config.num_hidden_layers).map(move |at| Layer {
            query_key_value: linear(at),
            attention_out: linear(at + 2),
            expand: linear(at + 4),
            contract: linear(at + 6),
            attention_norm: self.kept.section(at + 8),
            output_norm: self.kept.section(at + 9),
        })
    }
}
