"""Reads and edits settings in JSON or TOML, as a user would."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from model_apis import Json


def read(path: Path) -> Json:
    if not path.exists():
        return {}
    text = path.read_text()
    settings: Json = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
    return settings


def merge_into(path: Path, settings: Json) -> None:
    whole = merged(read(path), settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_toml(whole) if path.suffix == ".toml" else json.dumps(whole, indent=2) + "\n")


@contextmanager
def edited(path: Path, settings: Json) -> Iterator[None]:
    """Merges settings into a file, and gives it its earlier bytes when the context ends."""
    earlier = path.read_bytes()
    merge_into(path, settings)
    yield
    path.write_bytes(earlier)


def merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return old + new
    return new


def to_toml(table: Json, keys: tuple[str, ...] = ()) -> str:
    """Writes all but tables as JSON does, which is valid TOML for the values that hosts have."""
    tables = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines = [f"{toml_key(key)} = {json.dumps(value)}\n" for key, value in table.items() if key not in tables]
    if keys and lines:
        lines.insert(0, f"\n[{'.'.join(map(toml_key, keys))}]\n")
    lines += [to_toml(value, (*keys, key)) for key, value in tables.items()]
    return "".join(lines)


def toml_key(key: str) -> str:
    return key if key.isidentifier() else json.dumps(key)
