"""`eval --choose` with a real model behind llama.cpp. The model is far too small to choose well."""

import json
import os
import sys
import time
from urllib.error import HTTPError
from urllib.request import urlopen

from conftest import HERE, TOOLSIFT, World

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [
    ("What time is it in Tokyo?", "time__get_current_time"),
    ("Show the commit history of /srv/shop", "git__git_log"),
    ("Create the folder /tmp/reports", "filesystem__create_directory"),
]


def serve_model(world: World) -> str:
    """Its context holds a selection, but not all tools."""
    file = world.home / "model.gguf"
    world.run(sys.executable, HERE / "to_gguf.py", MODEL, file)
    options = [
        "--ctx-size",
        "2048",
        "--parallel",
        "1",
        "--threads",
        "1",
        "--jinja",
        "--chat-template-file",
        HERE / "tools.jinja",
    ]
    url = world.listen(os.environ["LLAMA_SERVER"], "--model", file, *options, "--port")
    while True:
        try:
            urlopen(f"{url}/health").close()
            return url
        except HTTPError as loading:
            assert loading.code == 503
            time.sleep(0.2)


def test_a_real_models_calls_are_scored_and_a_list_past_its_context_is_reported(world: World) -> None:
    world.configure(world.reference_servers())
    cases = world.home / "cases.csv"
    cases.write_text("".join(f"{query},{tool}\n" for query, tool in CASES))
    model = ["--url", f"{serve_model(world)}/v1", "--model", "small", "--param", "max_tokens=80"]
    [report] = json.loads(world.run(TOOLSIFT, "eval", cases, "--json", "--k", "2", "--choose", *model))["sets"]

    selection = report["choice"]["selection"]
    assert selection["answered"] > 0 and selection["possible"] == 1
    assert 100 < selection["promptTokens"] < 2048
    chosen = [case["choices"]["selection"] for case in report["cases"]]
    assert any(choice["tool"] for choice in chosen)
    assert [choice["isRight"] for choice in chosen] == [
        choice["tool"] == tool for choice, (_, tool) in zip(chosen, CASES, strict=True)
    ]
    assert "context" in report["choice"]["all"]["error"]
    assert world.run(TOOLSIFT, "audit", "--json") == ""
