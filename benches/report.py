"""Figures, and the tables that show them."""

import json
import math
from collections.abc import Iterable, Sequence


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def compact_size(value: object) -> int:
    """Bytes of UTF-8 JSON with no spaces."""
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
