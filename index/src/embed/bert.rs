//! The forward pass of a BERT encoder.
//!
//! A batch is its sequences laid end to end, so there is no padding to compute or to mask.

use serde::Deserialize;

use super::{
    Error,
    adapter::{Adapter, LowRank},
    panel::{self, Panel},
    weights::{Tensor, Weights},
};
use crate::simd::{add_scaled, cross, exp_negative, gelu, vectorized};

#[derive(Deserialize)]
pub(super) struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    model_type: String,
    #[serde(default)]
    pad_token_id: usize,
    position_embedding_type: Option<String>,
}

pub(super) struct Bert {
    weights: Weights,
    config: Config,
    first_position: usize,
    words: Tensor,
    positions: Tensor,
    token_types: Tensor,
    norm: Affine,
    layers: Vec<Layer>,
}

/// The weight and bias of a linear layer or a layer norm.
struct Affine {
    weight: Tensor,
    bias: Tensor,
    /// Kept apart, since a merged weight would no longer be shared with other processes.
    change: Option<LowRank>,
}

struct Layer {
    query: Affine,
    key: Affine,
    value: Affine,
    attention_out: Affine,
    attention_norm: Affine,
    expand: Affine,
    contract: Affine,
    output_norm: Affine,
}

impl Bert {
    pub fn new(weights: Weights, config: Config, adapter: Option<&Adapter>) -> Result<Self, Error> {
        let first_position = match config.model_type.as_str() {
            "bert" => 0,
            "roberta" | "xlm-roberta" => config.pad_token_id + 1,
            other => return Err(unsupported(&format!("of type {other}"))),
        };
        if config.hidden_act != "gelu" {
            return Err(unsupported(&format!("with the activation {}", config.hidden_act)));
        }
        if config.position_embedding_type.as_deref().is_some_and(|kind| kind != "absolute") {
            return Err(unsupported("with relative positions"));
        }
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        if hidden.checked_rem(config.num_attention_heads) != Some(0) {
            return Err(unsupported("whose heads do not divide its width"));
        }
        let affine = |name: String, rows, width, outputs| {
            Ok::<_, Error>(Affine {
                weight: weights.tensor(&format!("{name}.weight"), Some(rows), width)?,
                bias: weights.tensor(&format!("{name}.bias"), Some(1), outputs)?,
                change: None,
            })
        };
        let layer = |i| {
            let linear = |name, outputs, inputs| {
                let name = format!("encoder.layer.{i}.{name}");
                let change = adapter.map(|adapter| adapter.layer(&name, outputs, inputs)).transpose()?;
                Ok::<_, Error>(Affine { change, ..affine(name, outputs, inputs, outputs)? })
            };
            let norm = |name| affine(format!("encoder.layer.{i}.{name}.LayerNorm"), 1, hidden, hidden);
            Ok(Layer {
                query: linear("attention.self.query", hidden, hidden)?,
                key: linear("attention.self.key", hidden, hidden)?,
                value: linear("attention.self.value", hidden, hidden)?,
                attention_out: linear("attention.output.dense", hidden, hidden)?,
                attention_norm: norm("attention.output")?,
                expand: linear("intermediate.dense", inner, hidden)?,
                contract: linear("output.dense", hidden, inner)?,
                output_norm: norm("output")?,
            })
        };
        let table = |name| weights.tensor(&format!("embeddings.{name}_embeddings.weight"), None, hidden);
        Ok(Self {
            words: table("word")?,
            positions: table("position")?,
            token_types: table("token_type")?,
            norm: affine("embeddings.LayerNorm".into(), 1, hidden, hidden)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_, Error>>()?,
            first_position,
            config,
            weights,
        })
    }

    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    pub fn max_tokens(&self) -> usize {
        (self.weights.get(&self.positions).len() / self.width()).saturating_sub(self.first_position)
    }

    /// The final state of every token of every sequence, in order.
    pub fn forward(&self, sequences: &[&[u32]]) -> Result<Vec<f32>, Error> {
        let mut states = self.look_up(sequences)?;
        self.layer_norm(&mut states, &self.norm);
        for layer in &self.layers {
            let attended = self.attend(&states, sequences, layer);
            for (states, attended) in
                states.chunks_mut(self.panel_len()).zip(attended.chunks(self.panel_len()))
            {
                self.linear(&Panel::pack(attended, self.width()), &layer.attention_out).add_to(states);
                self.layer_norm(states, &layer.attention_norm);

                let mut inner = self.linear(&Panel::pack(states, self.width()), &layer.expand);
                vectorized(
                    #[inline(always)]
                    || {
                        for x in inner.values_mut() {
                            *x = gelu(*x);
                        }
                    },
                );
                self.linear(&inner, &layer.contract).add_to(states);
                self.layer_norm(states, &layer.output_norm);
            }
        }
        Ok(states)
    }

    fn look_up(&self, sequences: &[&[u32]]) -> Result<Vec<f32>, Error> {
        let width = self.width();
        let row = |table, index: usize| {
            let row = self.weights.get(table).get(index * width..(index + 1) * width);
            row.ok_or_else(|| Error("the tokenizer does not belong to this model".into()))
        };
        let mut states = Vec::new();
        for (position, &token) in sequences.iter().flat_map(|tokens| tokens.iter().enumerate()) {
            let start = states.len();
            states.extend_from_slice(row(&self.words, token as usize)?);
            add_scaled(&mut states[start..], row(&self.positions, self.first_position + position)?, 1.0);
            add_scaled(&mut states[start..], row(&self.token_types, 0)?, 1.0);
        }
        Ok(states)
    }

    fn panel_len(&self) -> usize {
        panel::TOKENS * self.width()
    }

    fn linear(&self, input: &Panel, layer: &Affine) -> Panel {
        let mut output = input.linear(self.weights.get(&layer.weight), self.weights.get(&layer.bias));
        if let Some(LowRank { rank, down, up }) = &layer.change {
            input.linear(down, &vec![0.0; *rank]).add_product(up, &mut output);
        }
        output
    }

    fn layer_norm(&self, states: &mut [f32], norm: &Affine) {
        let (scale, shift) = (self.weights.get(&norm.weight), self.weights.get(&norm.bias));
        for row in states.chunks_mut(self.width()) {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            row.iter_mut().for_each(|x| *x -= mean);
            let variance = crate::simd::dot(row, row) / row.len() as f32;
            let spread = (variance + self.config.layer_norm_eps).sqrt().recip();
            for ((x, scale), shift) in row.iter_mut().zip(scale).zip(shift) {
                *x = *x * spread * scale + shift;
            }
        }
    }

    fn attend(&self, states: &[f32], sequences: &[&[u32]], layer: &Layer) -> Vec<f32> {
        let width = self.width();
        let head_width = width / self.config.num_attention_heads;
        let panels: Vec<_> =
            states.chunks(self.panel_len()).map(|states| Panel::pack(states, width)).collect();
        let [queries, keys, values] = [&layer.query, &layer.key, &layer.value].map(|part| {
            let mut rows = vec![0.0; states.len()];
            for (panel, rows) in panels.iter().zip(rows.chunks_mut(self.panel_len())) {
                self.linear(panel, part).add_to(rows);
            }
            rows
        });
        let mut output = vec![0.0; states.len()];
        let mut start = 0;
        for len in sequences.iter().map(|tokens| tokens.len()) {
            let span = start..start + len * width;
            start = span.end;
            // Rounded up with zeros, so that sums over tokens are whole vectors.
            let padded = len.next_multiple_of(16);
            let (mut scores, mut shares) = (vec![0.0; len * len], vec![0.0; len * padded]);
            let (mut transposed, mut mixed) = (vec![0.0; head_width * padded], vec![0.0; len * head_width]);
            for head in (0..width).step_by(head_width) {
                let of_head = |all: &[f32]| {
                    all[span.clone()]
                        .chunks(width)
                        .map(|row| &row[head..head + head_width])
                        .collect::<Vec<_>>()
                        .concat()
                };
                cross(&of_head(&queries), &of_head(&keys), head_width, &mut scores);
                for (scores, shares) in scores.chunks(len).zip(shares.chunks_mut(padded)) {
                    softmax(scores, (head_width as f32).sqrt().recip(), &mut shares[..len]);
                }
                for (token, row) in values[span.clone()].chunks(width).enumerate() {
                    for (column, value) in transposed.chunks_mut(padded).zip(&row[head..]) {
                        column[token] = *value;
                    }
                }
                cross(&shares, &transposed, padded, &mut mixed);
                for (row, mixed) in output[span.clone()].chunks_mut(width).zip(mixed.chunks(head_width)) {
                    row[head..head + head_width].copy_from_slice(mixed);
                }
            }
        }
        output
    }
}

fn softmax(scores: &[f32], scale: f32, shares: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            let max = scores.iter().fold(f32::MIN, |max, &x| if x > max { x } else { max });
            for (share, score) in shares.iter_mut().zip(scores) {
                *share = exp_negative((score - max) * scale);
            }
            let scale = shares.iter().sum::<f32>().recip();
            for share in shares {
                *share *= scale;
            }
        },
    );
}

fn unsupported(what: &str) -> Error {
    Error(format!(
        "the built-in engine runs BERT and RoBERTa encoders, not a model {what}; use its ONNX form or an embedding endpoint"
    ))
}
