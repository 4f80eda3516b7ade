"""What the model does in a host, with toolsift or without. It only records what happens; the tests judge that."""

import os
import pty
import re
import subprocess
import threading
import time
from dataclasses import dataclass

import server
from home import CATALOG, ROOT, TOOLSIFT, Home
from model_apis import Json, Result
from session import Session

FILE_SERVER = ROOT / "tests/interop/node_modules/.bin/mcp-server-filesystem"
# The file server's entry names only the second. A host that has roots replaces that with the first.
FOLDERS = ["project", "named", "private"]

# A host or a proxy might retype, trim, escape or drop any of these.
NEW_NOTE = {
    "title": "007",
    "body": ' "Quoted" \\ 天气 🍊\n\t$HOME ${HOME} <b>&amp; ',
    "tags": ["true", "", "[1]"],
    "pinned": False,
    "place": {"page": 0, "x": -1.5},
}
MAIL = {"to": "ada@example.com"}
# No value appears in its own code, which an error might quote.
SCRIPTS = {"number": "return 6 * 7", "array": "return [1, 2].map((n) => n * 11)", "boolean": "return 1 < 2"}


def prepare(home: Home) -> None:
    """Gives the host the errand's servers, with its approvals in advance, and puts a file in each folder."""
    file_server = [str(FILE_SERVER), str(home.path / "named")]
    home.set_up(home.catalog_servers(CATALOG) | {"files": file_server})
    home.merge(home.host.approvals)
    for folder in FOLDERS:
        (home.path / folder).mkdir(exist_ok=True)
        (home.path / folder / "file.txt").write_text(file_text(folder))


def file_text(folder: str) -> str:
    return f"This text is kept in {folder}."


def first_request(session: Session) -> str:
    return session.first_request


@dataclass
class Step:
    """What the model was told of a call, and the arguments of each such call that reached the server."""

    result: Result
    arrivals: list[Json]


def write(session: Session, server_name: str, tool: str, arguments: Json) -> Step:
    result = session.write(server_name, tool, arguments)
    return Step(result, session.arrivals(tool))


def save_draft(session: Session) -> Step:
    """Makes the write that is approved in advance by its own name."""
    return write(session, "mail", "save_draft", MAIL)


def send_mail(session: Session) -> Step:
    """Makes the write that is not approved in advance."""
    return write(session, "mail", "send", MAIL)


def use_skill(session: Session) -> list[Result]:
    """Searches for the skill `baking`, and reads its main file and one other."""
    search = session.meta_tool("search_tools", {"query": "bake sourdough bread"})
    reads: list[Json] = [{}, {"file": "ovens.md"}]
    calls = [{"name": "skill__baking", "arguments": arguments} for arguments in reads]
    return [search, *(session.meta_tool("call_read_only_tool", call) for call in calls)]


@dataclass
class Errand:
    first_request: str
    read: Step
    write_note: Step
    save_draft: Step
    slow_read: Result
    readable_folders: set[str]
    pages: dict[str, list[str]]
    # Only toolsift has these two.
    search: Result | None
    scripts: dict[str, Result]


def do_errand(session: Session) -> Errand:
    search = None
    if session.has_toolsift:
        search = session.meta_tool("search_tools", {"query": "look at a note in my notebook"})
    read = session.read("notes", "read_note", {"title": "Shopping"})
    return Errand(
        first_request=session.first_request,
        search=search,
        read=Step(read, session.arrivals("read_note")),
        write_note=write(session, "notes", "write_note", NEW_NOTE),
        save_draft=save_draft(session),
        slow_read=slow_read(session),
        readable_folders={folder for folder in FOLDERS if can_read(session, folder)},
        pages={form: read_pages(session, form) for form in server.EXPORTS},
        scripts=run_scripts(session),
    )


def slow_read(session: Session) -> Result:
    """Makes a call that takes a moment, but far less than `callWait`."""
    threading.Timer(1, (session.home.path / server.GATE).touch).start()
    return session.read("notes", "count_words", {})


def can_read(session: Session, folder: str) -> bool:
    result = session.read("files", "read_text_file", {"path": str(session.home.path / folder / "file.txt")})
    return file_text(folder) in result.text


def read_pages(session: Session, form: str) -> list[str]:
    """Reads a long result for as long as each page says how to get the next."""
    pages = [session.read("notes", "export_notes", {"form": form}).text]
    while following := re.search(r'read_result with \{"id": "(\w+)", "page": (\d+)\}', pages[-1]):
        pages.append(session.meta_tool("read_result", {"id": following[1], "page": int(following[2])}).text)
    return pages


def run_scripts(session: Session) -> dict[str, Result]:
    if not (session.has_toolsift and session.home.host.gets_scripts):
        return {}
    return {kind: session.meta_tool("run_script", {"code": code}) for kind, code in SCRIPTS.items()}


@dataclass
class Wait:
    """A call that the errand holds up, before and after it lets that call go on."""

    held: Step
    released: Step


@dataclass
class Waits:
    slow_call: Wait
    approval: Wait


def do_waits(session: Session) -> Waits:
    """Makes the calls that outlast `callWait`, which needs toolsift."""
    return Waits(slow_call(session), approved_write(session))


def slow_call(session: Session) -> Wait:
    held = Step(session.read("notes", "count_words", {}), session.arrivals("count_words"))
    (session.home.path / server.GATE).touch()
    result = fetch(session, held.result)
    return Wait(held, Step(result, session.arrivals("count_words")))


def approved_write(session: Session) -> Wait:
    result = session.write("mail", "send", MAIL)
    while handle_in(result) and "toolsift approve" not in result.text:
        result = wait_once(session, result)
    held = Step(result, session.arrivals("send"))
    if handle_in(result):
        approve_once()
    result = fetch(session, result)
    return Wait(held, Step(result, session.arrivals("send")))


def handle_in(result: Result) -> str | None:
    handle = re.search(r'read_result with \{"id": "(\w+)"\}', result.text)
    return handle[1] if handle else None


def wait_once(session: Session, result: Result) -> Result:
    # Some hosts stop a model that makes the same call several times in a row, so another call comes between.
    session.meta_tool("search_tools", {"query": f"note {time.monotonic_ns()}"})
    return session.meta_tool("read_result", {"id": handle_in(result)})


def fetch(session: Session, result: Result) -> Result:
    while handle_in(result):
        result = wait_once(session, result)
    return result


def approve_once() -> None:
    """Types `y` into `toolsift approve`, which takes answers only from a terminal."""
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    printed = subprocess.check_output([TOOLSIFT, "approve"], stdin=terminal, text=True)
    assert "Approved" in printed, printed
