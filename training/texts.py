"""Turns a tool into the text that the model embeds, as `Document::embedded_text` in index/src/document.rs does."""

import random
import re

from data import Json

MAX_BYTES = 400
# How often a part of the text is missing in training. Many real tools have a meaningless server name, a one-line
# description or no parameters, and the model must not depend on any one part.
NO_SERVER = 0.25
NO_PARAMETERS = 0.3
FIRST_SENTENCE_ONLY = 0.25
NO_DESCRIPTION = 0.05


def words(identifier: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("([a-z])([A-Z])", r"\1 \2", identifier))).lower()


def description_of(tool: Json) -> str:
    return " ".join((tool.get("description") or "").split())


def parameters_of(tool: Json) -> str:
    parameters = []
    for name, schema in (tool.get("inputSchema", {}).get("properties") or {}).items():
        fields = schema if isinstance(schema, dict) else {}
        values = [value for value in fields.get("enum") or [] if isinstance(value, str)]
        parameters.append(f"{words(name)}: {' '.join([*description_of(fields).split(), *values])}")
    return "; ".join(parameters)


def join(server: str, name: str, description: str, parameters: str) -> str:
    text = f"{words(name)}. {description}".strip()
    if server:
        text = f"{words(server)}: {text}"
    if parameters:
        text = f"{text} | {parameters}"
    return text.encode()[:MAX_BYTES].decode(errors="ignore").strip()


def degraded_text(server: str, tool: Json) -> str:
    """Returns the tool's text with parts left out at random."""
    description = description_of(tool)
    if random.random() < FIRST_SENTENCE_ONLY:
        description = re.split(r"(?<=[.!?]) |(?<=。)", description)[0]
    return join(
        "" if random.random() < NO_SERVER else server,
        tool["name"],
        "" if random.random() < NO_DESCRIPTION else description,
        "" if random.random() < NO_PARAMETERS else parameters_of(tool),
    )
