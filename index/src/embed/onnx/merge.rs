//! Merges the adapter into the 8-bit ONNX model, in memory.
//!
//! ONNX Runtime accepts adapters only for graphs that were exported with inputs for them. So each weight is
//! dequantised, updated and quantised again in place, and the model's graph is left unchanged.

use std::{collections::HashMap, ops::Range};

use crate::{
    embed::{Error, adapter::Adapter},
    simd::add_scaled,
};

// These constants are protobuf field numbers from onnx.proto.
const MODEL_GRAPH: u64 = 7;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_INPUT: u64 = 1;
const NODE_NAME: u64 = 3;
const TENSOR_FLOATS: u64 = 4;
const TENSOR_NAME: u64 = 8;
const TENSOR_BYTES: u64 = 9;

/// The largest magnitude of a quantised weight. Weights are limited to 7 bits, because sums would otherwise
/// overflow on processors without VNNI.
const MAX_WEIGHT: f32 = 64.0;

/// A linear layer's name, and the byte ranges of its weights and its per-output scales in the ONNX file.
struct LayerRanges {
    name: String,
    weights: Range<usize>,
    scales: Range<usize>,
}

/// Adds the `adapter` to every linear layer of `model`, which holds the bytes of an ONNX file.
pub(super) fn merge(model: &mut [u8], adapter: &Adapter) -> Result<(), Error> {
    let Some(layers) = layers(model).filter(|layers| !layers.is_empty()) else {
        bail!("the ONNX model is not the one that the adapter is for")
    };
    for layer in layers {
        let scales = model[layer.scales.clone()].as_chunks().0.iter().copied().map(f32::from_le_bytes);
        let scales: Vec<_> = scales.collect();
        let (outputs, inputs) = (scales.len(), layer.weights.len() / scales.len());
        let update = adapter.layer(&layer.name, outputs, inputs)?;
        let up_column = |rank: usize| update.up[rank..].iter().step_by(update.rank).copied().collect();
        let up: Vec<Vec<f32>> = (0..update.rank).map(up_column).collect();

        // The ONNX file stores the weights transposed, with a row of outputs for each input.
        let mut merged = Vec::with_capacity(inputs * outputs);
        let mut peaks = vec![f32::MIN_POSITIVE; outputs];
        for (input, row) in model[layer.weights.clone()].chunks_exact(outputs).enumerate() {
            merged.extend(row.iter().zip(&scales).map(|(&byte, scale)| f32::from(byte as i8) * scale));
            let row = &mut merged[input * outputs..];
            for (up, down) in up.iter().zip(update.down.chunks(inputs)) {
                add_scaled(row, up, down[input]);
            }
            for (peak, weight) in peaks.iter_mut().zip(row) {
                *peak = peak.max(weight.abs());
            }
        }
        for (bytes, row) in model[layer.weights].chunks_exact_mut(outputs).zip(merged.chunks(outputs)) {
            for ((byte, weight), peak) in bytes.iter_mut().zip(row).zip(&peaks) {
                *byte = (weight / peak * MAX_WEIGHT + 0.5f32.copysign(*weight)) as i8 as u8;
            }
        }
        for (bytes, peak) in model[layer.scales].as_chunks_mut().0.iter_mut().zip(peaks) {
            *bytes = (peak / MAX_WEIGHT).to_le_bytes();
        }
    }
    Ok(())
}

/// Finds the quantised linear layers in an ONNX file. Returns `None` if the file does not have the expected
/// structure.
fn layers(model: &[u8]) -> Option<Vec<LayerRanges>> {
    let field = |message: &Range<usize>, number, nth| fields(model, message.clone(), number).nth(nth);
    let text =
        |message: &Range<usize>, number, nth| str::from_utf8(&model[field(message, number, nth)?]).ok();
    let graph = field(&(0..model.len()), MODEL_GRAPH, 0)?;
    let tensors: HashMap<_, _> = fields(model, graph.clone(), GRAPH_INITIALIZER)
        .filter_map(|tensor| Some((text(&tensor, TENSOR_NAME, 0)?, tensor)))
        .collect();
    let products = fields(model, graph, GRAPH_NODE)
        .filter_map(|node| Some((text(&node, NODE_NAME, 0)?.strip_suffix("/MatMul_quant")?, node)));
    let layer = |(path, node): (&str, Range<usize>)| {
        let weights = text(&node, NODE_INPUT, 1)?;
        let scales = tensors.get(weights.replace("_quantized", "_scale").as_str())?;
        let weights = field(tensors.get(weights)?, TENSOR_BYTES, 0)?;
        let scales = field(scales, TENSOR_FLOATS, 0)?;
        let is_plausible = weights.len() >= MAX_WEIGHT as usize && scales.len() >= size_of::<f32>();
        let name = path.trim_start_matches('/').replace('/', ".");
        is_plausible.then_some(LayerRanges { name, weights, scales })
    };
    products.map(layer).collect()
}

/// Returns the byte range of each length-delimited field with this `number` in a protobuf `message`, which is
/// itself a range of `file`.
fn fields(file: &[u8], message: Range<usize>, number: u64) -> impl Iterator<Item = Range<usize>> {
    let file = &file[..message.end];
    let mut offset = message.start;
    let varint = move |offset: &mut usize| {
        let bytes = &file.get(*offset..)?[..=file[*offset..].iter().position(|byte| byte & 0x80 == 0)?];
        *offset += bytes.len();
        Some(bytes.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    };
    std::iter::from_fn(move || {
        loop {
            let tag = varint(&mut offset)?;
            let len = match tag & 7 {
                0 => varint(&mut offset).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut offset)? as usize,
                _ => 4,
            };
            let contents = offset..offset.checked_add(len).filter(|end| *end <= file.len())?;
            offset = contents.end;
            if tag == number << 3 | 2 {
                return Some(contents);
            }
        }
    })
}
