//! Packs a ModernBERT's weights into the sections of a cache file, and reads the layers back from those
//! sections.

use super::{Config, ModernBert, hadamard};
use crate::embed::{Error, adapter::Adapter, kernel::Kernel, linear::Linear, tokenizer, weights::TensorFile};

/// The cache section with the norm of the word embeddings. The model's sections follow the tokenizer's.
pub(super) const FIRST_NORM: usize = tokenizer::SECTIONS;
pub(super) const LAST_NORM: usize = FIRST_NORM + 1;
const FIRST_LAYER: usize = LAST_NORM + 1;
/// The number of cache sections for each encoder layer: two for each of four linear layers, and one for each
/// of two layer norms.
const SECTIONS_PER_LAYER: usize = 10;

/// One encoder layer. Its linear layers take inputs that have been through [`hadamard::transform`].
pub(super) struct EncoderLayer<'a> {
    pub query_key_value: Linear<'a>,
    pub attention_out: Linear<'a>,
    pub expand: Linear<'a>,
    pub contract: Linear<'a>,
    /// `None` in the first layer, whose input is normalised already.
    pub attention_norm: Option<&'a [f32]>,
    pub feed_forward_norm: &'a [f32],
    /// True if every token attends to every other, and not only to nearby tokens.
    pub is_global: bool,
}

/// Quantises the model, with the `adapter` merged in, and returns the cache sections that follow the
/// tokenizer's sections.
pub fn pack(
    config: &Config,
    kernel: Kernel,
    weights: &TensorFile,
    adapter: Option<&Adapter>,
) -> Result<Vec<Vec<u8>>, Error> {
    let hidden = config.hidden_size;
    let inner = config.intermediate_size;
    let read = |name: &str, rows, width| {
        weights.read(&weights.tensor(&format!("{name}.weight"), Some(rows), width)?)
    };
    let norm = |name: &str| read(name, 1, hidden).map(|scale| bytemuck::cast_slice(&scale).to_vec());

    let mut sections = vec![norm("embeddings.norm")?, norm("final_norm")?];
    for number in 0..config.num_hidden_layers {
        for (part, outputs, inputs) in [
            ("attn.Wqkv", hidden.saturating_mul(3), hidden),
            ("attn.Wo", hidden, hidden),
            ("mlp.Wi", inner.saturating_mul(2), hidden),
            ("mlp.Wo", hidden, inner),
        ] {
            let name = format!("layers.{number}.{part}");
            let mut weight = read(&name, outputs, inputs)?;
            if let Some(adapter) = adapter {
                adapter.layer(&name, outputs, inputs)?.add_to(&mut weight);
            }
            hadamard::transform(&mut weight, inputs);
            let gain = hadamard::gain(inputs) as f32;
            weight.iter_mut().for_each(|value| *value /= gain);
            sections.extend(Linear::pack(kernel, &weight, &vec![0.0; outputs]));
        }
        sections.push(if number == 0 { Vec::new() } else { norm(&format!("layers.{number}.attn_norm"))? });
        sections.push(norm(&format!("layers.{number}.mlp_norm"))?);
    }
    Ok(sections)
}

impl ModernBert {
    pub(super) fn layer(&self, number: usize) -> EncoderLayer<'_> {
        let start = FIRST_LAYER + number * SECTIONS_PER_LAYER;
        let linear = |i| Linear::new(self.kernel, self.cache.section(i), self.cache.section(i + 1));
        EncoderLayer {
            query_key_value: linear(start),
            attention_out: linear(start + 2),
            expand: linear(start + 4),
            contract: linear(start + 6),
            attention_norm: (number > 0).then(|| self.cache.section(start + 8)),
            feed_forward_norm: self.cache.section(start + 9),
            is_global: number.is_multiple_of(self.config.global_attn_every_n_layers),
        }
    }
}
