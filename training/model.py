"""all-MiniLM-L6-v2, frozen, with a trainable low-rank change to each linear layer."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RANK = 12
HEADS = 12
LAYERS = 6
MAX_TOKENS = 44
# Texts of like length go through together, so that little is spent on padding.
TEXTS_PER_PASS = 40


class Model:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
        # A layer's weight becomes weight + up @ down.
        self.adapter: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            if name.startswith("encoder.") and weight.dim() == 2:
                layer, (outputs, inputs) = name.removesuffix(".weight"), weight.shape
                self.adapter[f"{layer}.down"] = (torch.randn(RANK, inputs) / (3 * inputs) ** 0.5).requires_grad_()
                self.adapter[f"{layer}.up"] = torch.zeros(outputs, RANK, requires_grad=True)

    def linear(self, states: Tensor, name: str) -> Tensor:
        down, up = self.adapter[f"{name}.down"], self.adapter[f"{name}.up"]
        frozen = functional.linear(states, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])
        change = functional.linear(states, down).flatten(0, 1)
        return torch.addmm(frozen.flatten(0, 1), change, up.T).view_as(frozen)

    def norm(self, states: Tensor, name: str) -> Tensor:
        scale, shift = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(states, scale.shape, scale, shift, 1e-12)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens != 0
        word, position, kind = (
            self.weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        states = self.norm(word[tokens] + position[: tokens.shape[1]] + kind[0], "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
            query, key, value = (
                self.linear(states, f"{layer}.attention.self.{part}").unflatten(-1, (HEADS, -1)).transpose(1, 2)
                for part in ("query", "key", "value")
            )
            scores = (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(~mask[:, None, None], -1e4)
            attended = (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
            attended = self.linear(attended, f"{layer}.attention.output.dense")
            states = self.norm(states + attended, f"{layer}.attention.output")
            inner = functional.gelu(self.linear(states, f"{layer}.intermediate.dense"))
            states = self.norm(states + self.linear(inner, f"{layer}.output.dense"), f"{layer}.output")
        return functional.normalize((states * mask[..., None]).sum(1))

    def embed(self, texts: list[str]) -> Tensor:
        """A unit vector for each text."""
        tokens = {text: self.tokenizer.encode(text).ids for text in texts}
        order, vectors = sorted(tokens, key=lambda text: len(tokens[text])), []
        for start in range(0, len(order), TEXTS_PER_PASS):
            rows = [tokens[text] for text in order[start : start + TEXTS_PER_PASS]]
            vectors.append(self.forward(torch.tensor([row + [0] * (len(rows[-1]) - len(row)) for row in rows])))
        places = {text: place for place, text in enumerate(order)}
        return torch.cat(vectors)[[places[text] for text in texts]]
