"""How long each screen of `toolsift ui` takes to open in Chromium, with a large catalog and a long audit log."""

import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path

from playwright.sync_api import sync_playwright
from report import table
from stdio_client import connect
from world import Json, World, catalog_tools, options, temporary

DAY_MS = 24 * 60 * 60 * 1000
OUTCOMES = {"ok": 90, "error": 4, "invalid": 2, "denied": 1, "unconfirmed": 2, "failed": 1}
# The page's script fetches the screen, so the load event comes too early.
NOTE_FIRST_SCREEN = """window.drawn = new Promise((resolve) => {
    new MutationObserver(() => {
        if (document.getElementById("live")?.dataset.stamp) requestAnimationFrame(() => resolve(performance.now()));
    }).observe(document, {subtree: true, childList: true, attributes: true});
})"""


def many_tools(catalog: Path, count: int) -> dict[str, list[Json]]:
    """The catalog's servers, and copies of them, up to `count` tools."""
    servers: dict[str, list[Json]] = {}
    for copy in range(count):
        for name, tools in catalog_tools(catalog).items():
            if not (room := count - sum(map(len, servers.values()))):
                return servers
            servers[f"{name}{copy or ''}"] = tools[:room]
    return servers


def fill_audit_log(world: World, servers: dict[str, list[Json]], rows: int) -> None:
    """All within the six days before now, so that the default plot counts every one."""
    chance, now = random.Random(1), int(time.time() * 1000)
    tools = [(server, tool["name"]) for server, own in servers.items() for tool in own]
    moments = sorted(now - int(chance.triangular(0, 6, 1) * DAY_MS) for _ in range(rows))

    def row(number: int, at: int) -> tuple[object, ...]:
        (server, tool), [outcome] = chance.choice(tools), chance.choices(list(OUTCOMES), list(OUTCOMES.values()))
        arguments = json.dumps({"id": number, "text": "some words " * chance.randrange(30)})
        return (f"{at:012x}{number:016x}", at, f"{server}__{tool}", server, tool, arguments, outcome, number * 7)

    with closing(sqlite3.connect(world.folder / "toolsift.db")) as store, store:
        sql = "INSERT INTO audit VALUES (?, ?, 'local', ?, ?, ?, ?, ?, '', ?, '')"
        store.executemany(sql, (row(number, at) for number, at in enumerate(moments)))


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--tools", type=int, default=1_000)
    parser.add_argument("--rows", type=int, default=100_000, help="of the audit log")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of each screen")
    args = parser.parse_args()
    servers = many_tools(args.catalog, args.tools)
    largest = max(servers, key=lambda name: len(servers[name]))
    # Each with what shows that it is complete.
    screens = {
        "Approvals, 30 waiting": ("", "article >> nth=29"),
        "Servers, one broken": ("servers", "pre.bad"),
        f"One server's {len(servers[largest])} tools": (f"servers?server={largest}", "#tools tbody tr"),
        "Search, a new request": ("search?q=tell+the+team+that+build+{n}+is+broken", ".hits .meaning"),
        "Activity": ("activity", "#entries tbody tr >> nth=49"),
        "Activity, a filter that nothing fits": ("activity?tool=nothing", ".empty"),
    }
    with temporary(args.bin_dir) as world, sync_playwright() as playwright:
        for name, tools in servers.items():
            world.stub(name, tools)
        world.stub("broken", [], die_saying="Error: cannot find module 'pg'")
        world.stub("files", [{"name": "move_file", "description": "Moves or renames a file."}])
        world.configure(confirmWrites=True, approvalTimeout="1h", openPage=False)
        world.index()
        fill_audit_log(world, servers, args.rows)
        with connect(world.command("serve"), world.env) as client:
            for n in range(30):
                call = {"name": "files__move_file", "arguments": {"from": f"scan{n}.pdf", "to": f"invoice{n}.pdf"}}
                client.send(id=f"call {n}", method="tools/call", params={"name": "call_tool", "arguments": call})
            browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
            page, rows = browser.new_page(viewport={"width": 1280, "height": 900}), []
            page.add_init_script(NOTE_FIRST_SCREEN)
            # The browser is open already, as a user's is. The page's process is new.
            page.goto("data:text/html,<p style='font-family: system-ui'>Ready, 就绪 <code>1</code> <input>")
            page.screenshot()
            command = world.command("ui", "--no-browser")
            with subprocess.Popen(command, env=world.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as ui:
                try:
                    assert ui.stdout
                    address = link = ui.stdout.readline().decode().strip()
                    for number, (title, (path, sign)) in enumerate(screens.items()):
                        times = []
                        for n in range(args.repeats):
                            page.goto(address if address == link else address + path.format(n=n))
                            address = link.partition("login")[0]
                            page.locator(sign).first.wait_for(state="attached")
                            times.append(page.evaluate("window.drawn"))
                        rows.append([title, *(f"{ms:.0f}" for ms in (times[0], statistics.median(times), max(times)))])
                        if args.screenshots:
                            page.screenshot(path=args.screenshots / f"{number}.png")
                finally:
                    ui.terminate()
    print(f"{sum(map(len, servers.values())):,} tools, {args.rows:,} audit rows; ms until the screen is drawn\n")
    table(["Screen", "First", "Median", "Slowest"], rows)


if __name__ == "__main__":
    main()
