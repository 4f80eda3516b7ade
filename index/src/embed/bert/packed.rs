//! Packs a BERT model's weights into the sections of a cache file, and reads the layers back from those
//! sections.

use super::{Bert, Config};
use crate::{
    embed::{Error, kernel::Kernel, linear::Linear, tokenizer, weights::TensorFile},
    simd::add_scaled,
};

/// The cache section with the position embeddings. The model's sections follow the tokenizer's sections.
const POSITIONS: usize = tokenizer::SECTIONS;
pub(super) const FIRST_NORM: usize = POSITIONS + 1;
const FIRST_LAYER: usize = FIRST_NORM + 1;
/// The number of cache sections for each encoder layer: two for each of four linear layers, and one for each
/// of two layer norms.
const SECTIONS_PER_LAYER: usize = 10;

pub(super) struct EncoderLayer<'a> {
    pub query_key_value: Linear<'a>,
    pub attention_out: Linear<'a>,
    pub expand: Linear<'a>,
    pub contract: Linear<'a>,
    pub attention_norm: &'a [f32],
    pub output_norm: &'a [f32],
}

/// Quantises the model, and returns the cache sections that follow the tokenizer's sections.
pub fn pack(config: &Config, kernel: Kernel, weights: &TensorFile) -> Result<Vec<Vec<u8>>, Error> {
    let (hidden, inner) = (config.hidden_size, config.intermediate_size);
    let read = |name: &str, rows, width| weights.read(&weights.tensor(name, rows, width)?);
    let bytes = |values: &[f32]| bytemuck::cast_slice(values).to_vec();
    let norm = |name: &str| {
        let scale = read(&format!("{name}.LayerNorm.weight"), Some(1), hidden)?;
        let shift = read(&format!("{name}.LayerNorm.bias"), Some(1), hidden)?;
        Ok::<_, Error>(bytes(&[scale, shift].concat()))
    };

    let mut positions = read("embeddings.position_embeddings.weight", None, hidden)?;
    positions.drain(..positions.len().min(config.first_position().saturating_mul(hidden)));
    // Every token has token type 0, so that type's embedding is added to the position embeddings in advance.
    let token_types = read("embeddings.token_type_embeddings.weight", None, hidden)?;
    for position in positions.chunks_mut(hidden) {
        add_scaled(position, &token_types, 1.0);
    }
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
                rows.extend(read(&format!("{name}.weight"), Some(outputs), inputs)?);
                bias.extend(read(&format!("{name}.bias"), Some(1), outputs)?);
            }
            sections.extend(Linear::pack(kernel, &rows, &bias));
        }
        sections.extend([norm(&format!("{layer}.attention.output"))?, norm(&format!("{layer}.output"))?]);
    }
    Ok(sections)
}

impl Bert {
    pub(super) fn positions(&self) -> &[f32] {
        self.cache.section(POSITIONS)
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = EncoderLayer<'_>> {
        let linear = |i| Linear::new(self.kernel, self.cache.section(i), self.cache.section(i + 1));
        let starts = (FIRST_LAYER..).step_by(SECTIONS_PER_LAYER).take(self.config.num_hidden_layers);
        starts.map(move |start| EncoderLayer {
            query_key_value: linear(start),
            attention_out: linear(start + 2),
            expand: linear(start + 4),
            contract: linear(start + 6),
            attention_norm: self.cache.section(start + 8),
            output_norm: self.cache.section(start + 9),
        })
    }
}
