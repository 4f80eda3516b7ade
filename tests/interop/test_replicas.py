"""Replicas on one PostgreSQL database behave as one."""

import json
import os
import pty
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from itertools import count
from urllib.request import Request, urlopen

import pytest
from cluster import PASSWORD, TOKENS, TOOLS, Cluster, Postgres, within
from conftest import ROOT, TOOLSIFT, World, free_port


@pytest.fixture
def cluster(world: World) -> Cluster:
    return Cluster(world)


def test_a_killed_replica_and_a_crashed_database_repeat_and_hide_nothing(cluster: Cluster) -> None:
    front, stop, numbers, answered = cluster.balancer(), threading.Event(), count(), []

    def client() -> None:
        while not stop.is_set():
            name = f"call-{next(numbers)}"
            # Every other call has a key, and is sent until it succeeds or is known to be in doubt.
            key = name if int(name[-1]) % 2 else None
            for _ in range(600 if key else 1):
                try:
                    ok, text = front.call("send", {"id": name, "do": {"sleep": 30}}, key)
                except (OSError, HTTPException):
                    ok, text = False, ""
                if ok or "is unknown" in text:
                    answered.extend([name] * ok)
                    break
                time.sleep(0.1)
            else:
                assert not key, text

    def progress() -> None:
        goal = len(answered) + 100
        within(60, lambda: len(answered) > goal)

    with ThreadPoolExecutor(12) as pool:
        clients = [pool.submit(client) for _ in range(12)]
        try:
            progress()
            cluster.processes[0].kill()
            progress()
            cluster.postgres.crash()
            time.sleep(1)
            cluster.postgres.start()
            progress()
        finally:
            stop.set()
        for one in clients:
            one.result()
    runs = cluster.runs()
    assert set(runs.values()) == {1}
    assert set(answered) <= set(runs)
    forwarded = (entry for entry in cluster.audit() if entry["outcome"] not in ("replayed", "refused"))
    assert set(runs) <= {entry["arguments"]["id"] for entry in forwarded}


def test_thirty_calls_with_one_key_run_once(cluster: Cluster) -> None:
    arguments = {"id": "once", "do": {"sleep": 500}}
    with ThreadPoolExecutor(30) as pool:
        results = set(pool.map(lambda n: cluster.replicas[n % 3].call("send", arguments, "key"), range(30)))
    assert [ok for ok, _ in results] == [True]
    assert cluster.runs() == {"once": 1}


def test_a_changed_catalog_reaches_the_others_and_a_new_replica_embeds_nothing(cluster: Cluster) -> None:
    first, *others = cluster.replicas
    assert cluster.world.status()["models"][0]["embedded"] == 0
    fax = TOOLS[0] | {"name": "fax", "description": "Transmits a facsimile"}
    assert first.call("send", {"do": {"set_tools": [*TOOLS, fax]}})[0]
    within(2, lambda: all("office__fax" in other.select("facsimile") for other in others))


def answer_startup_selections(cluster: Cluster) -> None:
    """The cluster starts with selections for "mail", which would otherwise get the credit for a call of `send`."""
    assert cluster.replicas[0].call("send", {})[0]
    within(5, lambda: "office__send" in cluster.world.run(TOOLSIFT, "learned"))
    cluster.world.run(TOOLSIFT, "learned", "--reset")


def test_a_selection_on_one_replica_and_a_call_on_another_teach_the_third(cluster: Cluster) -> None:
    (first, second, third), query = cluster.replicas, "reply to Marguerite from the inbox"
    answer_startup_selections(cluster)
    within(2, lambda: third.select(query, 1) == ["office__look"])
    # The call is repeated, because one call does not overturn a clear match.
    for _ in range(2):
        assert "office__send" in first.select(query)
        time.sleep(0.5)
        assert second.call("send", {})[0]
    within(2, lambda: third.select(query, 1) == ["office__send"])


def test_a_call_on_another_replica_is_attributed_to_the_selection_that_it_answers_best(cluster: Cluster) -> None:
    first, second, _ = cluster.replicas
    answer_startup_selections(cluster)
    for query in ("send a mail", "transfer money", "read the inbox", "pass a note to Marguerite by mail"):
        first.select(query)
    time.sleep(0.5)
    assert second.call("send", {})[0]
    within(5, lambda: "send a mail" in cluster.world.run(TOOLSIFT, "learned"))
    assert "Marguerite" not in cluster.world.run(TOOLSIFT, "learned")


def test_an_approval_holds_on_any_replica_once(cluster: Cluster) -> None:
    first, second, third = cluster.replicas
    assert "toolsift approve" in first.call("pay", {"id": "rent"})[1]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    subprocess.run([TOOLSIFT, "approve"], env=cluster.world.env, stdin=terminal, check=True, timeout=60)
    assert [replica.call("pay", {"id": "rent"})[0] for replica in (second, third)] == [True, False]
    assert cluster.runs() == {"rent": 1}


def test_a_rate_limit_holds_across_replicas(cluster: Cluster) -> None:
    # In turns, since a burst can make the store so slow that a replica counts alone. The store's tests have the race.
    statuses = [replica.fetch("/v1/select", {"query": "a"}, "slow")[0] for replica in cluster.replicas * 6]
    assert statuses == [200] * 6 + [429] * 12


def test_mcp_clients_of_both_eras_work_through_the_balancer(cluster: Cluster) -> None:
    url = f"http://127.0.0.1:{cluster.balancer().port}/mcp"
    common = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    common["authorization"] = f"Bearer {TOKENS['team']['token']}"

    def post(method: str, params: object, headers: dict[str, str]) -> tuple[str, str]:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        with urlopen(Request(url, body, common | headers)) as reply:
            return reply.headers["mcp-session-id"], reply.read().decode()

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    session, _ = post("initialize", hello, {})
    for _ in range(6):
        older = post("tools/list", {}, {"mcp-session-id": session})
        newer = post("tools/list", {"_meta": meta}, {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"})
        assert "search_tools" in older[1] and "search_tools" in newer[1]


def test_without_the_database_reads_go_on_and_writes_wait_for_its_return(cluster: Cluster) -> None:
    replica = cluster.replicas[0]
    cluster.postgres.crash()
    assert replica.select("post a letter", 1) == ["office__send"]
    assert replica.call("look", {"id": "read"})[0]
    for tool, key, need in (
        ("send", None, "audit record"),
        ("look", "k", "idempotency key"),
        ("pay", None, "approval"),
    ):
        ok, text = replica.call(tool, {"id": "refused"}, key)
        assert not ok and need in text and PASSWORD not in text
    assert "toolsift_store_up 0" in replica.fetch("/metrics")[1]
    cluster.postgres.start()
    within(10, lambda: replica.call("send", {"id": "later"})[0])
    assert cluster.runs() == {"read": 1, "later": 1}
    within(10, lambda: "read" in (entry["arguments"]["id"] for entry in cluster.audit()))


def test_tls_is_checked_as_asked_and_no_error_shows_the_password(world: World) -> None:
    postgres = Postgres(world)
    url, by_address = postgres.url, postgres.url.replace("localhost", "127.0.0.1")
    ours, theirs = (f"sslrootcert={postgres.folder}/{name}.crt" for name in ("ca", "other"))
    for store, complaint in (
        (f"{url}?sslmode=require", None),
        (f"{url}?sslmode=verify-full&{ours}", None),
        (f"{by_address}?sslmode=verify-ca&{ours}", None),
        (f"{by_address}?sslmode=verify-full&{ours}", "certificate"),
        (f"{url}?sslmode=verify-ca&{theirs}", "certificate"),
        (f"{url}?sslmode=verify-full", "certificate"),
        (url.replace(PASSWORD, f"{PASSWORD}x"), "password authentication failed"),
        (f"{url}x", "does not exist"),
        (url.replace("postgres:", "mysql:"), "expected postgres://"),
    ):
        done = audit(world, store)
        assert (done.returncode == 0) == (complaint is None), (store, done.stderr)
        assert (complaint or "") in done.stderr and PASSWORD not in done.stderr


def test_a_copied_store_has_its_log_its_keys_and_its_vectors(world: World) -> None:
    (world.home / "spec.json").write_text(json.dumps({"tools": TOOLS}))
    upstream = {"command": str(ROOT / "target/debug/examples/upstream"), "args": [str(world.home / "spec.json")]}
    world.configure({"office": upstream})
    store, call = ("--store", Postgres(world).url), (TOOLSIFT, "call", "office__send", "{}", "--idempotency-key", "k")
    assert world.status()["models"][0]["embedded"] > 0
    result, log = world.run(*call), world.run(TOOLSIFT, "audit", "--json")
    for _ in range(2):
        world.run(TOOLSIFT, "copy-store", *store)
    assert world.run(TOOLSIFT, "audit", "--json", *store) == log != ""
    assert json.loads(world.run(*call, *store))["content"] == json.loads(result)["content"]
    assert json.loads(world.run(TOOLSIFT, "status", "--json", *store))["models"][0]["embedded"] == 0


def audit(world: World, store: str, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [TOOLSIFT, "audit", "--store", store]
    return subprocess.run(command, env=world.env | variables, capture_output=True, text=True, check=False)


def test_g14_r10_a_url_and_its_variables_mean_what_they_mean_to_psql(world: World) -> None:
    postgres = Postgres(world)
    folder, port, url = postgres.folder, postgres.port, postgres.url
    postgres.certify("own", "/CN=toolsift", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    for name in ("own.crt", "own.key"):
        (world.home / name).write_bytes((folder / name).read_bytes())
        (world.home / name).chmod(0o600)
    postgres.demand_certificates_for("template1")
    guarded, own = (
        url.removesuffix("postgres") + "template1",
        f"sslcert={world.home}/own.crt&sslkey={world.home}/own.key",
    )
    full = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": f"{folder}/ca.crt"}
    for store, variables, connects in (
        (url, full, True),
        (url, full | {"PGSSLROOTCERT": f"{folder}/other.crt"}, False),
        (url.replace("localhost", "127.0.0.1"), full, False),
        (f"{url}?sslmode=disable", {"PGSSLMODE": "verify-full"}, True),
        (f"postgres://toolsift@/postgres?host={folder}&port={port}", {"PGPASSWORD": PASSWORD}, True),
        (url.replace("@localhost", f"@localhost:{free_port()},localhost"), {}, True),
        (f"{guarded}?sslmode=require", {}, False),
        (f"{guarded}?sslmode=require&{own}", {}, True),
    ):
        psql = [postgres.bin / "psql", "-w", "-c", "SELECT 1", store]
        theirs = subprocess.run(psql, env=world.env | variables, capture_output=True, text=True, check=False)
        ours = audit(world, store, **variables)
        assert [done.returncode == 0 for done in (theirs, ours)] == [connects] * 2, (store, theirs.stderr, ours.stderr)


def test_r10_processes_share_a_store_through_pgbouncer_in_transaction_mode(world: World) -> None:
    (world.home / "spec.json").write_text(json.dumps({"tools": TOOLS}))
    upstream = {"command": str(ROOT / "target/debug/examples/upstream"), "args": [str(world.home / "spec.json")]}
    world.configure({"office": upstream}, store=Postgres(world).pooled(world))
    with ThreadPoolExecutor(9) as pool:
        call = (TOOLSIFT, "call", "office__send", "{}", "--idempotency-key", "k")
        assert len(set(pool.map(lambda _: json.loads(world.run(*call))["content"][0]["text"], range(9)))) == 1
    outcomes = [json.loads(line)["outcome"] for line in world.run(TOOLSIFT, "audit", "--json").splitlines()]
    assert sorted(outcomes) == ["ok"] + ["replayed"] * 8
