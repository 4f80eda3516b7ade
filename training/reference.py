"""Writes the vectors that the built-in engine is tested against. Run it again for a new adapter.

They come from the hub's full-precision ONNX export, run by ONNX Runtime, and so share no code with the engine.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

REPO = "Xenova/all-MiniLM-L6-v2"
INDEX = Path(__file__).parent.parent / "index"
MAX_TOKENS = 256
TEXTS = [
    "",
    "mkdir",
    "Is it going to rain in Zürich tomorrow? 天气 🌧",
    "create issue: Opens an issue in a repository. owner: Its owner; labels: bug, needs-triage, v2.0.1",
    " ".join(f"step {number} copies a file," for number in range(60)),
]


def merge_adapter(model: onnx.ModelProto) -> None:
    adapter = load_file(INDEX / "data/adapter.safetensors")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = {node.name: node for node in model.graph.node}
    for layer in {name.rsplit(".", 1)[0] for name in adapter}:
        path = layer.replace(".", "/").replace("layer/", "layer.")
        tensor = weights[nodes[f"/{path}/MatMul"].input[1]]
        up, down = (adapter[f"{layer}.{part}"].astype(np.float32) for part in ("up", "down"))
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) + (up @ down).T, tensor.name))


def vectors(model: onnx.ModelProto) -> list[list[float]]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    def embed(text: str) -> list[float]:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return [round(float(x), 5) for x in mean / np.linalg.norm(mean)]

    return [embed(text) for text in TEXTS]


def main() -> None:
    model = onnx.load(hf_hub_download(REPO, "onnx/model.onnx"))
    plain = vectors(model)
    merge_adapter(model)
    rows = ({"text": t, "plain": p, "adapted": a} for t, p, a in zip(TEXTS, plain, vectors(model), strict=True))
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    (INDEX / "src/embed/local/reference.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
