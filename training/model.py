"""The default embedding model, a ModernBERT, with frozen weights and a trainable low-rank change to each layer."""

import json
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

NAME = "ibm-granite/granite-embedding-97m-multilingual-r2"
REVISION = "d0638e6c9b1f30388df3fd3187951b547c422883"
RANK = 16
MAX_TOKENS = 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Texts of similar length are embedded together, so that little time is spent on padding.
TOKENS_PER_PASS = 16_384 if DEVICE == "cuda" else 1_024


def download() -> Path:
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(snapshot_download(NAME, revision=REVISION, allow_patterns=files))


class Model:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        weights = load_file(folder / "model.safetensors", DEVICE)
        self.weights = {name.removesuffix(".weight"): weight for name, weight in weights.items()}
        # A linear layer's weight becomes weight + up @ down.
        self.adapter: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            if name.startswith("layers.") and weight.dim() == 2:
                outputs, inputs = weight.shape
                down = torch.randn(RANK, inputs, device=DEVICE) / (3 * inputs) ** 0.5
                self.adapter[f"{name}.down"] = down.requires_grad_()
                self.adapter[f"{name}.up"] = torch.zeros(outputs, RANK, device=DEVICE, requires_grad=True)

    def linear(self, states: Tensor, name: str) -> Tensor:
        down, up = self.adapter[f"{name}.down"], self.adapter[f"{name}.up"]
        frozen = functional.linear(states, self.weights[name])
        change = functional.linear(states, down).flatten(0, 1)
        return torch.addmm(frozen.flatten(0, 1), change, up.T).view_as(frozen)

    def norm(self, states: Tensor, name: str) -> Tensor:
        scale = self.weights[name].float()
        return functional.layer_norm(states, scale.shape, scale, None, self.config["norm_eps"])

    def attend(self, states: Tensor, is_token: Tensor, number: int) -> Tensor:
        """Returns the self-attention of the layer with this `number`, with rotary positions."""
        projected = self.linear(states, f"layers.{number}.attn.Wqkv")
        parts = projected.unflatten(-1, (3, self.config["num_attention_heads"], -1)).permute(2, 0, 3, 1, 4)
        is_global = number % self.config["global_attn_every_n_layers"] == 0
        theta = self.config["global_rope_theta" if is_global else "local_rope_theta"]
        positions, depth = torch.arange(states.shape[1], device=DEVICE), parts.shape[-1]
        angles = positions[:, None] * theta ** (-torch.arange(0, depth, 2, device=DEVICE) / depth)
        cos, sin = angles.cos().to(parts.dtype), angles.sin().to(parts.dtype)
        first, second = parts[:2].chunk(2, dim=-1)
        query, key = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
        visible = is_token[:, None, None, :]
        if not is_global:
            distances = (positions[:, None] - positions).abs()
            # A padding position attends to itself, because attention to nothing is not a number.
            visible = (visible & (distances <= self.config["local_attention"] // 2)) | (distances == 0)
        # On a CPU, this is several times faster than `scaled_dot_product_attention`.
        scores = (query * depth**-0.5) @ key.mT + torch.where(visible, 0.0, -torch.inf).to(query.dtype)
        attended = scores.softmax(-1) @ parts[2]
        return self.linear(attended.transpose(1, 2).flatten(2), f"layers.{number}.attn.Wo")

    def forward(self, tokens: Tensor) -> Tensor:
        is_token = tokens != self.config["pad_token_id"]
        states = self.norm(self.weights["embeddings.tok_embeddings"][tokens].float(), "embeddings.norm")
        for number in range(self.config["num_hidden_layers"]):
            layer = f"layers.{number}"
            normed = self.norm(states, f"{layer}.attn_norm") if number else states
            states = states + self.attend(normed, is_token, number)
            if number + 1 == self.config["num_hidden_layers"]:
                states = states[:, :1]
            inner, gate = self.linear(self.norm(states, f"{layer}.mlp_norm"), f"{layer}.mlp.Wi").chunk(2, dim=-1)
            states = states + self.linear(functional.silu(inner) * gate, f"{layer}.mlp.Wo")
        return functional.normalize(self.norm(states[:, 0], "final_norm"))

    def embed(self, texts: list[str]) -> Tensor:
        """Returns a unit vector for each text."""
        tokens = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(texts)), key=lambda position: -len(tokens[position]))
        vectors = []
        start = 0
        while start < len(order):
            count = TOKENS_PER_PASS // len(tokens[order[start]])
            rows = [tokens[position] for position in order[start : start + count]]
            start += count
            padded = [row + [self.config["pad_token_id"]] * (len(rows[0]) - len(row)) for row in rows]
            with torch.autocast(DEVICE, torch.bfloat16):
                vectors.append(self.forward(torch.tensor(padded, device=DEVICE)))
        return torch.cat(vectors)[torch.tensor(order, device=DEVICE).argsort()]
