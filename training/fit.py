"""Fits index/data/weights.json on servers that the adapter has never seen. training/README.md says how to run it."""

import argparse
import json
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from data import DATA, Json, held_out_servers
from torch import Tensor
from torch.nn import functional
from trials import Trial, drawn_trials, labelled_trial, search

# The clause signal is computed from the weighted scores, so searching and fitting take turns.
ROUNDS = 3
# The share of each loss that comes from labelled data sets. They have whole tasks, which phrasings lack, but few
# requests that no tool serves.
LABELLED_SHARE_OF_RANKING = 0.4
LABELLED_SHARE_OF_FIT = 0.1
WEIGHT_DECAY = 1e-5
# The lowest fit of a sure match, as in router/crates/core/src/search/live_index/fit.rs.
SURE_FIT = 2.1

Loss = Callable[[Tensor], Tensor]


@dataclass
class Example:
    kind: str
    unserved_share: float
    right_tools: list[int]
    ranking: Json


def examples(trials: list[Trial], weights: Json) -> list[Example]:
    return [
        Example(trial.kind, trial.unserved_share, right_tools, ranking)
        for trial, rankings in zip(trials, search(trials, weights), strict=True)
        for (_, right_tools), ranking in zip(trial.queries, rankings, strict=True)
        if ranking["hits"]
    ]


def balance(groups: list[str]) -> Tensor:
    """Returns a weight for each example, such that all groups weigh the same and the weights add up to one."""
    sizes = Counter(groups)
    return torch.tensor([1 / sizes[group] / len(sizes) for group in groups])


def ranking_loss(cases: list[Example], names: list[str]) -> Loss:
    """Returns the softmax loss of choosing each right tool over the wrong tools of its ranking."""
    cases = [case for case in cases if any(tool in case.right_tools for tool, _ in case.ranking["hits"])]
    cases = [case for case in cases if any(tool not in case.right_tools for tool, _ in case.ranking["hits"])]

    def padded(value: Callable[[Example, int, Json], object]) -> Tensor:
        rows = [torch.tensor([value(case, *hit) for hit in case.ranking["hits"]]) for case in cases]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    signals = padded(lambda _, __, values: [values[name] for name in names])
    is_right = padded(lambda case, tool, _: tool in case.right_tools)
    is_wrong = padded(lambda case, tool, _: tool not in case.right_tools)
    shares = is_right / is_right.sum(1, keepdim=True) * balance([case.kind for case in cases])[:, None]

    def loss(weights: Tensor) -> Tensor:
        scores = signals @ weights
        wrong = scores.masked_fill(~is_wrong, -torch.inf).logsumexp(1, keepdim=True)
        return (functional.softplus(wrong - scores) * shares).sum()

    return loss


def fit_loss(cases: list[Example], names: list[str]) -> Loss:
    """Returns the logistic loss of telling the queries that a tool serves from the rest."""
    signals = torch.tensor([[case.ranking["fit"][name] for name in names] for case in cases])
    is_served = torch.tensor([bool(case.right_tools) for case in cases])
    shares = balance([f"{case.kind} {bool(case.right_tools)}" for case in cases])
    unserved_shares = torch.tensor([case.unserved_share for case in cases])
    shares *= 2 * torch.where(is_served, 1 - unserved_shares, unserved_shares)
    return lambda weights: (functional.softplus(torch.where(is_served, -1, 1) * (signals @ weights)) * shares).sum()


def minimize(loss: Loss, in_use: Tensor) -> Tensor:
    """Returns the weights with the least `loss`. A weight is zero wherever `in_use` is false."""
    weights = torch.zeros(len(in_use), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(weights * in_use) + WEIGHT_DECAY * weights.square().sum()
        value.backward()
        return value

    optimizer.step(step)
    return weights.detach() * in_use


def fit(loss: Loss, names: list[str]) -> dict[str, float]:
    return dict(zip(names, minimize(loss, torch.ones(len(names))).tolist(), strict=True))


def print_worth(title: str, loss: Loss, names: list[str]) -> None:
    """Prints how much the loss grows when each signal is left out and the others are fitted again."""
    least = loss(minimize(loss, torch.ones(len(names))))
    print(f"{title}: the loss is {least:.4f}")
    for name, others in zip(names, 1 - torch.eye(len(names)), strict=True):
        print(f"  without {name}: {loss(minimize(loss, others)) / least - 1:+.2%}")


def print_doubt(cases: list[Example], weights: dict[str, float]) -> None:
    for kind in dict.fromkeys(case.kind for case in cases):
        own = [case for case in cases if case.kind == kind]
        fits = torch.tensor([sum(case.ranking["fit"][name] * weights[name] for name in weights) for case in own])
        is_served = torch.tensor([bool(case.right_tools) for case in own])
        caught, wrong = (fits[~is_served] < 0).float().mean(), (fits[is_served] < 0).float().mean()
        print(f"{kind}: {caught:.1%} of unserved queries are caught, and {wrong:.1%} of the others are flagged")
        is_right = torch.tensor([float(case.ranking["hits"][0][0] in case.right_tools) for case in own])
        unsure = is_right[is_served & (fits >= 0) & (fits < SURE_FIT)].mean()
        sure = is_right[is_served & (fits >= SURE_FIT)].mean()
        print(f"  For served queries, the best hit is right in {unsure:.0%} of unsure and {sure:.0%} of sure matches")


def mixed(on_drawn: Loss, on_labelled: Loss, labelled_share: float) -> Loss:
    return lambda weights: (1 - labelled_share) * on_drawn(weights) + labelled_share * on_labelled(weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path, help="the saved catalog with the tools of the servers in phrasings/")
    parser.add_argument("sets", type=Path, nargs="+", help="folders with a catalog.json and a queries.jsonl")
    args = parser.parse_args()
    random.seed(0)
    drawn = drawn_trials(held_out_servers(args.catalog))
    labelled = [labelled_trial(folder) for folder in args.sets]
    weights = json.loads((DATA / "weights.json").read_text())
    names, fit_names = list(weights["ranking"]), list(weights["fit"])

    for _ in range(ROUNDS):
        on_drawn, on_labelled = (ranking_loss(examples(trials, weights), names) for trials in (drawn, labelled))
        loss = mixed(on_drawn, on_labelled, LABELLED_SHARE_OF_RANKING)
        logits = fit(loss, names)
        # Scores are on the scale of cosines, so the weight of meaning is one.
        weights["ranking"] = {name: round(weight / logits["meaning"], 3) for name, weight in logits.items()}
        weights["temperature"] = round(1 / logits["meaning"], 4)
    print_worth("Ranking", loss, names)

    cases = examples(drawn, weights)
    loss = mixed(fit_loss(cases, fit_names), fit_loss(examples(labelled, weights), fit_names), LABELLED_SHARE_OF_FIT)
    weights["fit"] = {name: round(weight, 3) for name, weight in fit(loss, fit_names).items()}
    print_worth("Fit", loss, fit_names)
    print_doubt(cases, weights["fit"])
    (DATA / "weights.json").write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
