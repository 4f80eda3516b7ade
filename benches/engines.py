"""Compares the built-in engine with ONNX Runtime on the default model, as searches through `toolsift serve`.

The model's publisher has no ONNX export, so this script makes one at full precision and one in 8 bits. It needs the
packages torch, transformers, onnx and onnxruntime.
"""

import json
import os
import shutil
from pathlib import Path

import onnxruntime
import torch
import world
from huggingface_hub import snapshot_download
from onnxruntime.quantization import quantize_dynamic
from peers import Contender, direct_connection, time_use, via_toolsift
from report import table
from transformers import AutoModel
from world import PROBES, World

MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
REVISION = "d0638e6c9b1f30388df3fd3187951b547c422883"


def export(full: Path, quantized: Path) -> None:
    """Writes the model to two folders. The adapter is left out, because it does not change the work."""
    source = snapshot_download(MODEL, revision=REVISION, allow_patterns=["*.json", "model.safetensors"])
    for folder in (full, quantized):
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        (folder / "onnx").mkdir(exist_ok=True)
    model = AutoModel.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    tokens = torch.ones(2, 9, dtype=torch.long)
    inputs = {"input_ids": tokens, "attention_mask": tokens.clone()}
    axes = {name: {0: "texts", 1: "tokens"} for name in [*inputs, "last_hidden_state"]}
    names = {"input_names": list(inputs), "output_names": ["last_hidden_state"]}
    torch.onnx.export(model, (), full / "onnx/model.onnx", kwargs=inputs, dynamic_axes=axes, dynamo=False, **names)
    quantize_dynamic(full / "onnx/model.onnx", quantized / "onnx/model.onnx")


def indexed(home: World, name: str, settings: dict[str, object]) -> Contender:
    config = home.folder / f"{name}.json"
    config.write_text(json.dumps({"mcpServers": home.servers, "toolsift": settings}))
    home.config = config
    print(home.index())
    return Contender(name, home.command("serve"), home.env, via_toolsift, True)


def main() -> None:
    args = world.options(__doc__).parse_args()
    os.environ["ORT_DYLIB_PATH"] = str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.stub("probe", PROBES)
        folders = {"ONNX Runtime, 32 bits": home.folder / "full", "ONNX Runtime, 8 bits": home.folder / "quantized"}
        export(*folders.values())
        engines = [indexed(home, "built-in", {})]
        engines += [indexed(home, name, {"embedding": {"model": str(folder)}}) for name, folder in folders.items()]
        direct = direct_connection(home)
        time_use([direct, *engines], 100, 1, direct.command[0])
    table(["Engine", "new search, ms"], ([engine.name, engine.figure("search", 2)] for engine in engines))


if __name__ == "__main__":
    main()
