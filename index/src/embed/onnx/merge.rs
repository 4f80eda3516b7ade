//! Merging the adapter into the 8-bit ONNX model, in memory.
//!
//! ONNX Runtime takes adapters only for graphs that were exported with inputs for them. So each
//! weight is restored, changed and quantised again where it lies, and the graph stays as it is.

use std::{collections::HashMap, ops::Range};

use crate::{
    embed::{Error, adapter::Adapter},
    simd::add_scaled,
};

// Field numbers, from onnx.proto.
const MODEL_GRAPH: u64 = 7;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_INPUT: u64 = 1;
const NODE_NAME: u64 = 3;
const TENSOR_FLOATS: u64 = 4;
const TENSOR_NAME: u64 = 8;
const TENSOR_BYTES: u64 = 9;

/// Weights are symmetric about zero. They keep to 7 bits, or sums overflow on processors without VNNI.
const LARGEST: f32 = 64.0;

/// A linear layer, and where its weights and each output's scale lie in the file.
struct Layer {
    name: String,
    weights: Range<usize>,
    scales: Range<usize>,
}

pub(super) fn merge(model: &mut [u8], adapter: &Adapter) -> Result<(), Error> {
    let layers = layers(model).filter(|layers| !layers.is_empty());
    for layer in
        layers.ok_or_else(|| Error("the ONNX model is not the one that the adapter is for".into()))?
    {
        let scales = model[layer.scales.clone()].as_chunks().0.iter().copied().map(f32::from_le_bytes);
        let scales: Vec<_> = scales.collect();
        let (outputs, inputs) = (scales.len(), layer.weights.len() / scales.len());
        let change = adapter.layer(&layer.name, outputs, inputs)?;
        let up: Vec<Vec<f32>> = (0..change.rank)
            .map(|rank| change.up[rank..].iter().step_by(change.rank).copied().collect())
            .collect();

        // There is a row of outputs for each input.
        let (mut merged, mut peaks) =
            (Vec::with_capacity(inputs * outputs), vec![f32::MIN_POSITIVE; outputs]);
        for (input, row) in model[layer.weights.clone()].chunks_exact(outputs).enumerate() {
            merged.extend(row.iter().zip(&scales).map(|(&byte, scale)| f32::from(byte as i8) * scale));
            let row = &mut merged[input * outputs..];
            up.iter().zip(change.down.chunks(inputs)).for_each(|(up, down)| add_scaled(row, up, down[input]));
            peaks.iter_mut().zip(row).for_each(|(peak, weight)| *peak = peak.max(weight.abs()));
        }
        for (bytes, row) in model[layer.weights].chunks_exact_mut(outputs).zip(merged.chunks(outputs)) {
            for ((byte, weight), peak) in bytes.iter_mut().zip(row).zip(&peaks) {
                *byte = (weight / peak * LARGEST + 0.5f32.copysign(*weight)) as i8 as u8;
            }
        }
        for (bytes, peak) in model[layer.scales].as_chunks_mut().0.iter_mut().zip(peaks) {
            *bytes = (peak / LARGEST).to_le_bytes();
        }
    }
    Ok(())
}

fn layers(model: &[u8]) -> Option<Vec<Layer>> {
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
        Some(Layer {
            name: path.trim_start_matches('/').replace('/', "."),
            weights: field(tensors.get(weights)?, TENSOR_BYTES, 0)
                .filter(|bytes| bytes.len() >= LARGEST as usize)?,
            scales: field(scales, TENSOR_FLOATS, 0).filter(|bytes| bytes.len() >= size_of::<f32>())?,
        })
    };
    products.map(layer).collect()
}

/// Where the contents of a protobuf message's length-delimited fields with this number lie.
fn fields(file: &[u8], message: Range<usize>, number: u64) -> impl Iterator<Item = Range<usize>> {
    let (file, mut at) = (&file[..message.end], message.start);
    let varint = move |at: &mut usize| {
        let bytes = &file.get(*at..)?[..=file[*at..].iter().position(|byte| byte & 0x80 == 0)?];
        *at += bytes.len();
        Some(bytes.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    };
    std::iter::from_fn(move || {
        loop {
            let tag = varint(&mut at)?;
            let len = match tag & 7 {
                0 => varint(&mut at).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut at)? as usize,
                _ => 4,
            };
            let contents = at..at.checked_add(len).filter(|end| *end <= file.len())?;
            at = contents.end;
            if tag == number << 3 | 2 {
                return Some(contents);
            }
        }
    })
}
