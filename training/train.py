"""Trains index/data/adapter.safetensors. training/README.md says how to run this script."""

import argparse
import random
from pathlib import Path

import torch
from data import DATA, Server, UseCase, training_servers
from model import DEVICE, Model, download
from safetensors.torch import save_file
from texts import degraded_text
from torch import Tensor
from torch.nn import functional

PASSES = 3
LEARNING_RATE = 2e-3
WARM_UP_STEPS = 20
# A batch is made of runs of neighbouring use cases, so that a tool's siblings are among its negatives.
RUN = 16
RUNS_PER_BATCH = 6
# How many of a use case's phrasings are drawn for one batch.
PHRASINGS = 4
# The inverse temperature of the contrastive loss.
SCALE = 20.0
# The cosine that the right tool should be above, and every other tool below.
NO_FIT = 0.45
NO_FIT_WEIGHT = 0.2


def batches(servers: list[Server]) -> list[list[UseCase]]:
    runs = []
    for cases in servers:
        runs += [cases[max(start, 0) : start + RUN] for start in range(-random.randrange(RUN), len(cases), RUN)]
    random.shuffle(runs)
    flat = [case for run in runs for case in run]
    size = RUN * RUNS_PER_BATCH
    return [flat[start : start + size] for start in range(0, len(flat) - size + 1, size)]


def choice_loss(cosines: Tensor, left_out: Tensor, answers: Tensor) -> Tensor:
    """Returns the loss of each phrasing's choice among the batch's tools and, last, no tool at all."""
    choices = functional.pad(cosines.masked_fill(left_out[:, None], -1.0), (0, 1), value=NO_FIT)
    return functional.cross_entropy(SCALE * choices.flatten(0, 1), answers.repeat_interleave(PHRASINGS))


def loss(model: Model, batch: list[UseCase]) -> Tensor:
    phrasings = model.embed([text for case in batch for text in random.sample(case.phrasings, PHRASINGS)])
    phrasings = phrasings.unflatten(0, (len(batch), PHRASINGS))
    tools = model.embed([degraded_text(case.server, case.tool) for case in batch])
    keys = [(case.server, case.tool["name"]) for case in batch]
    tool_ids = torch.tensor([keys.index(key) for key in keys], device=DEVICE)
    same_tool = tool_ids[:, None] == tool_ids
    duplicate = same_tool & ~torch.eye(len(batch), dtype=torch.bool, device=DEVICE)
    right = torch.arange(len(batch), device=DEVICE)

    cosines = phrasings @ tools.T
    none = torch.full_like(right, len(batch))
    return choice_loss(cosines, duplicate, right) + NO_FIT_WEIGHT * choice_loss(cosines, same_tool, none)


def train(model: Model, servers: list[Server]) -> None:
    steps = [batch for _ in range(PASSES) for batch in batches(servers)]
    optimizer = torch.optim.AdamW(model.adapter.values(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / len(steps))
    )
    for step, batch in enumerate(steps):
        value = loss(model, batch)
        optimizer.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.adapter.values(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            print(f"step {step} of {len(steps)}: loss {value.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path, help="the saved catalog with the tools of the servers in phrasings/")
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    model = Model(download())
    train(model, training_servers(args.catalog))
    save_file({name: tensor.detach().half() for name, tensor in model.adapter.items()}, DATA / "adapter.safetensors")


if __name__ == "__main__":
    main()
