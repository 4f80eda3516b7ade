"""Latency against catalog size, as SVG."""

import math
from collections.abc import Mapping, Sequence

LEFT, RIGHT, TOP, BOTTOM = 50, 500, 40, 260
COLOURS = ("#b45309", "#1d4ed8")


def plot(sizes: Sequence[int], lines: Mapping[str, Sequence[float]]) -> str:
    step = math.ceil(max(max(line) for line in lines.values()) / 5)

    def x(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0]) / (math.log(sizes[-1] / sizes[0]) or 1)

    def y(ms: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * ms / (5 * step)

    def label(across: float, down: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
        return f'<text x="{across:.0f}" y="{down:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'

    parts = [label(LEFT, 20, "Search p95 in ms, embedding included", "start"), label(275, 300, "tools")]
    parts += [label(x(size), BOTTOM + 20, f"{size:,}") for size in sizes]
    for ms in range(0, 6 * step, step):
        parts += [f'<path d="M{LEFT} {y(ms):.0f}H{RIGHT}" stroke="#ddd"/>', label(LEFT - 8, y(ms) + 4, str(ms), "end")]
    for (name, line), colour in zip(lines.items(), COLOURS, strict=False):
        points = " ".join(f"{x(size):.0f},{y(ms):.0f}" for size, ms in zip(sizes, line, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(label(RIGHT + 8, y(line[-1]) + 4, name, "start", colour))
    frame = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 310" font-family="sans-serif" font-size="13">'
    return "\n".join([frame, '<rect width="600" height="310" fill="#fff"/>', *parts, "</svg>\n"])
