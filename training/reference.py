"""Writes the vectors that the built-in engine is tested against. Run it again for a new adapter.

The vectors come from the `transformers` library at full precision, and so share no code with the engine or with
`model.py`.
"""

import json

import torch
from data import DATA, ROOT
from model import NAME, REVISION
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

# A model with the engine's other architecture.
BERT = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
TEXTS = [
    "",
    "mkdir",
    "Is it going to rain in Zürich tomorrow? 天气 🌧",
    "github: create issue. Opens an issue in a repository. | owner: Its owner; labels: bug needs-triage v2.0.1",
    " ".join(f"step {number} copies a file," for number in range(30)),
]


def vectors(name: str) -> list[Tensor]:
    revision = REVISION if name == NAME else "main"
    model = AutoModel.from_pretrained(name, revision=revision, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    if name == NAME:
        adapter = load_file(DATA / "adapter.safetensors")
        for layer in {key.rsplit(".", 1)[0] for key in adapter}:
            model.get_submodule(layer).weight += adapter[f"{layer}.up"].float() @ adapter[f"{layer}.down"].float()
    inputs = (tokenizer(text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt") for text in TEXTS)
    states = (model(**tokens).last_hidden_state[0] for tokens in inputs)
    return [tokens[0] if name == NAME else tokens.mean(0) for tokens in states]


def main() -> None:
    torch.set_grad_enabled(False)
    with (ROOT / "index/src/embed/local/reference.jsonl").open("w", encoding="utf-8") as file:
        for name in (NAME, BERT):
            for text, vector in zip(TEXTS, vectors(name), strict=True):
                row = {"model": name, "text": text, "vector": [round(x, 5) for x in (vector / vector.norm()).tolist()]}
                print(json.dumps(row, ensure_ascii=False, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
