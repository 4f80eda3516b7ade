"""Trains index/data/adapter.safetensors from the phrasebook. training/README.md says how to run it."""

import random

import torch
from data import DATA, Use, read_uses, words
from model import Model
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

PASSES = 2
LEARNING_RATE = 3e-3
# A batch is a few runs of neighbours, so that a tool's siblings are among its negatives.
RUN = 16
RUNS_PER_BATCH = 3
SCALE = 20.0
# The weights of the first sentence, the whole text, the name and the server in a tool's vector.
VIEW_WEIGHTS = torch.tensor([1.0, 1.0, 0.6, 0.6])
# The cosine that the right tool should be above, and all others below.
NO_FIT = 0.45
# How much of the change is kept. All of it costs tools unlike the phrasebook's three points of nDCG.
STRENGTH = 0.7


def batches(servers: list[list[Use]]) -> list[list[Use]]:
    runs = []
    for uses in servers:
        runs += [uses[max(start, 0) : start + RUN] for start in range(-random.randrange(RUN), len(uses), RUN)]
    random.shuffle(runs)
    flat, size = [use for run in runs for use in run], RUN * RUNS_PER_BATCH
    return [flat[start : start + size] for start in range(0, len(flat) - size + 1, size)]


def loss(model: Model, batch: list[Use]) -> Tensor:
    texts = [text for use in batch for text in (*use.phrasings, *use.views, words(use.server))]
    phrasings, views = model.embed(texts).unflatten(0, (len(batch), -1)).split([4, 4], dim=1)
    tools = functional.normalize((views * VIEW_WEIGHTS[:, None]).sum(1))
    same_tool = torch.tensor([[(a.server, a.tool) == (b.server, b.tool) for b in batch] for a in batch])
    itself = torch.eye(len(batch), dtype=torch.bool)
    right = torch.arange(len(batch)).repeat_interleave(4)

    def choose(cosines: Tensor, left_out: Tensor, answer: Tensor) -> Tensor:
        """The loss of choosing among the batch's tools and, last, no tool at all."""
        choices = functional.pad(cosines.masked_fill(left_out[:, None], -1.0), (0, 1), value=NO_FIT)
        return functional.cross_entropy(SCALE * choices.flatten(0, 1), answer)

    by_text = phrasings @ tools.T
    # Each phrasing also finds its use by the mean of that use's other three.
    others = functional.normalize(phrasings.sum(1, keepdim=True) - phrasings, dim=-1)
    by_phrasings = torch.einsum("apd,bpd->apb", phrasings, others)
    return (
        choose(by_text, same_tool & ~itself, right)
        + 0.4 * choose(by_phrasings, same_tool & ~itself, right)
        + 0.2 * choose(by_text, same_tool, torch.full_like(right, len(batch)))
    )


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    servers, model = read_uses(), Model()
    steps = [batch for _ in range(PASSES) for batch in batches(servers)]
    optimizer = torch.optim.AdamW(model.adapter.values(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 15, 1 - step / len(steps)))
    for step, batch in enumerate(steps):
        value = loss(model, batch)
        optimizer.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.adapter.values(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            print(f"step {step} of {len(steps)}: loss {value.item():.3f}", flush=True)
    kept = {name: tensor * (STRENGTH if name.endswith(".up") else 1) for name, tensor in model.adapter.items()}
    save_file({name: tensor.detach().half() for name, tensor in kept.items()}, DATA / "adapter.safetensors")


if __name__ == "__main__":
    main()
