"""Logging in with OAuth, refreshing, and logging out."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

from conftest import HERE, TOOLSIFT, World


def test_f14_a_login_survives_expiry_and_processes_that_refresh_at_once(world: World) -> None:
    world.configure({"private": {"url": world.listen(sys.executable, HERE / "oauth_server.py") + "/mcp"}})

    def complaint() -> str:
        status = subprocess.run([TOOLSIFT, "status"], env=world.env, capture_output=True, text=True, check=False)
        assert status.returncode == 1
        return status.stdout

    def call(_: int = 0) -> int:
        return int(json.loads(world.run(TOOLSIFT, "call", "private__refreshes"))["structuredContent"]["result"])

    assert "toolsift login private" in complaint()
    assert "toolsift login private" in world.run(TOOLSIFT, "call", "search_tools", '{"query": "count"}')
    with subprocess.Popen([TOOLSIFT, "login", "private"], env=world.env, stdout=subprocess.PIPE, text=True) as login:
        assert login.stdout and "Visit" in login.stdout.readline()
        urlopen(login.stdout.readline().strip())
        assert login.wait(30) == 0
    [stored] = world.home.glob("logins/*.json")
    assert stored.stat().st_mode & 0o777 == 0o600

    before = call()
    time.sleep(3)
    with ThreadPoolExecutor(3) as pool:
        assert min(pool.map(call, range(3))) > before
    time.sleep(3)
    call()
    world.run(TOOLSIFT, "logout", "private")
    assert "toolsift login private" in complaint()
