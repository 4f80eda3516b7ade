"""Queries for timing. Nothing here judges what they find."""

import itertools
import random
from collections.abc import Iterator

ACTIONS = [
    "list",
    "read",
    "create",
    "update",
    "delete",
    "find",
    "compare",
    "move",
    "summarize",
    "open",
    "close",
    "copy",
]
KINDS = ["recent", "large", "shared", "old", "hidden", "empty", "private", "first", "last", "changed", "draft", "local"]
OBJECTS = [
    "files",
    "commits",
    "issues",
    "pages",
    "tables",
    "branches",
    "tabs",
    "comments",
    "folders",
    "requests",
    "notes",
    "images",
]
PLACES = [
    "repository",
    "workspace",
    "browser",
    "database",
    "project",
    "directory",
    "team",
    "archive",
    "graph",
    "account",
    "site",
    "cache",
]


def fresh() -> Iterator[str]:
    """20,736 different queries, always in the same order, so that no cache of queries can answer one."""
    words = list(itertools.product(ACTIONS, KINDS, OBJECTS, PLACES))
    random.Random(0).shuffle(words)
    return (f"{action} {kind} {things} in the {place}" for action, kind, things, place in words)
