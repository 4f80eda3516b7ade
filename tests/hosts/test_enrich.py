"""`toolsift enrich --command HOST` uses the host as a language model, and as nothing more."""

import json
from pathlib import Path

import pytest
from enrichment import SECRET, SKILL, Enrichment, enrich
from home import Home
from hosts import Host
from model_apis import objects

pytestmark = pytest.mark.where(has_agent=True)


@pytest.fixture(scope="session")
def enrichment(host: Host, tmp_path_factory: pytest.TempPathFactory) -> Enrichment:
    return enrich(Home(host, tmp_path_factory.mktemp(host.name)))


def offered_tools(enrichment: Enrichment) -> list:
    """All that the requests list under `tools`, at any depth, apart from Gemini's empty list of functions."""
    assert enrichment.requests
    lists = [part["tools"] for part in objects(enrichment.requests) if "tools" in part]
    return [tool for tools in lists for tool in tools if tool != {"functionDeclarations": []}]


def test_the_answer_is_stored(enrichment: Enrichment) -> None:
    assert "Stored phrasings for 2 of 2 tools." in enrichment.output, enrichment.output


def test_one_prompt_has_every_tool(enrichment: Enrichment) -> None:
    request = json.dumps(enrichment.requests[-1])
    assert "Releases a build" in request
    assert "Feeds the fish" in request


def test_the_model_is_offered_no_tool(enrichment: Enrichment) -> None:
    assert offered_tools(enrichment) == []


def test_no_server_hook_or_shell_runs_even_if_the_model_calls_one(enrichment: Enrichment) -> None:
    assert "call_1" in json.dumps(enrichment.requests)
    assert enrichment.traces == []


def test_a_description_attaches_no_file_or_skill(enrichment: Enrichment) -> None:
    requests = json.dumps(enrichment.requests)
    assert "secret.txt" in requests
    assert SECRET not in requests
    assert SKILL not in requests


def test_no_process_is_left(enrichment: Enrichment) -> None:
    assert enrichment.surviving_processes == []


@pytest.mark.where(name="codex")
@pytest.mark.parametrize("model", ["gpt-5.5", "unknown-to-codex"])
def test_another_model_of_codex_has_no_tool_either(host: Host, model: str, tmp_path: Path) -> None:
    enrichment = enrich(Home(host, tmp_path), "--model", model)
    assert {request["model"] for request in enrichment.requests} == {model}
    assert offered_tools(enrichment) == []
    assert enrichment.traces == []
