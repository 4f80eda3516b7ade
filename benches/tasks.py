"""Multi-step tasks over seven real MCP servers. They are model-written, without running the ranker.

In tasks.json, a task's "setup" may have these keys, with paths relative to the folder:

    git        commits in ./repo, oldest first, each with "message", "files" and maybe a "branch" to be on
    files      path: text, written after the commits
    staged     paths in ./repo to stage
    sql        statements for shop.db
    entities   name: [type, observation, ...], for memory.jsonl
    relations  [from, type, to], for memory.jsonl
    workbooks  path: {sheet: rows}

Each check in "expect" names one thing to look at (see `Task._observe`), and says what it "is", "has" or "lacks".
"""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr
from zipfile import ZipFile

from world import Json

Sheets = dict[str, list[list[str | float]]]

OPENXML = "http://schemas.openxmlformats.org"
SPREADSHEET = f"{OPENXML}/spreadsheetml/2006/main"
RELATION = f"{OPENXML}/officeDocument/2006/relationships"


@dataclass
class Step:
    tools: list[str]  # Any one of them does the step.
    search: str
    arguments: Json


@dataclass
class Task:
    id: str
    request: str
    steps: list[Step]
    setup: Json
    expect: list[Json]
    folder: Path

    def set_up(self) -> None:
        """Deletes everything in the folder, and builds the state that the task starts from."""
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        if "git" in self.setup:
            _write_history(self.folder / "repo", self.setup["git"])
        _write_files(self.folder, self.setup.get("files", {}))
        if "staged" in self.setup:
            _git(self.folder / "repo", "add", *self.setup["staged"])
        with closing(sqlite3.connect(self.folder / "shop.db")) as database:
            database.executescript(";".join(self.setup.get("sql", [])))
        _write_graph(self.folder / "memory.jsonl", self.setup.get("entities", {}), self.setup.get("relations", []))
        for name, sheets in self.setup.get("workbooks", {}).items():
            _write_workbook(self.folder / name, sheets)

    def is_done(self, last_result: str) -> bool:
        return all(_holds(check, self._observe(check, last_result)) for check in self.expect)

    def _observe(self, check: Json, last_result: str) -> Any:
        """None if the file or the table is not there."""
        try:
            match check:
                case {"result": "last"}:
                    return last_result
                case {"file": name}:
                    return (self.folder / name).read_text(encoding="utf-8")
                case {"git": command}:
                    return _git(self.folder / "repo", *command.split()).splitlines()
                case {"sql": query}:
                    with closing(sqlite3.connect(self.folder / "shop.db")) as database:
                        return [list(row) for row in database.execute(query)]
                case {"memory": part}:
                    return _read_graph(self.folder / "memory.jsonl")[part]
                case {"workbook": name}:
                    return _read_workbook(self.folder / name)
                case {"workbook_xml": name}:  # For what is not a value: charts, styles and merged cells.
                    with ZipFile(self.folder / name) as archive:
                        return "".join(archive.read(part).decode() for part in archive.namelist())
        except (FileNotFoundError, sqlite3.OperationalError):
            return None
        raise ValueError(f"{self.id} has an unknown check: {check}")


def load(folder: Path) -> list[Task]:
    text = Path(__file__).with_suffix(".json").read_text(encoding="utf-8")
    tasks = []
    for task in json.loads(text.replace("{dir}", json.dumps(str(folder))[1:-1])):
        steps = [Step([step["tool"], *step.get("or", [])], step["search"], step["arguments"]) for step in task["steps"]]
        tasks.append(Task(task["id"], task["request"], steps, task["setup"], task["expect"], folder))
    return tasks


def _holds(check: Json, found: Any) -> bool:
    if "is" in check:
        return bool(found == check["is"])
    return (
        found is not None
        and all(part in found for part in check.get("has", []))
        and not any(part in found for part in check.get("lacks", []))
    )


def _write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _git(repo: Path, *args: str) -> str:
    # With none of the user's settings and with fixed dates, the commits have the same hashes in every run.
    date = "2025-03-03T09:00:00Z"
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    return subprocess.run(["git", *args], cwd=repo, env=env, check=True, capture_output=True, encoding="utf-8").stdout


def _write_history(repo: Path, commits: list[Json]) -> None:
    repo.mkdir()
    _git(repo, "init", "--initial-branch=main")
    _git(repo, "config", "user.name", "Sam Rivera")
    _git(repo, "config", "user.email", "sam@example.com")
    for commit in commits:
        if branch := commit.get("branch"):
            _git(repo, "switch", *([] if _git(repo, "branch", "--list", branch) else ["--create"]), branch)
        _write_files(repo, commit["files"])
        _git(repo, "add", ".")
        _git(repo, "commit", "--message", commit["message"])


def _write_graph(path: Path, entities: dict[str, list[str]], relations: list[list[str]]) -> None:
    items: list[Json] = [
        {"type": "entity", "name": name, "entityType": kind, "observations": observations}
        for name, (kind, *observations) in entities.items()
    ]
    items += [{"type": "relation", "from": source, "relationType": kind, "to": to} for source, kind, to in relations]
    path.write_text("\n".join(map(json.dumps, items)), encoding="utf-8")


def _read_graph(path: Path) -> Json:
    items = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return {
        "entities": {i["name"]: [i["entityType"], *i["observations"]] for i in items if i["type"] == "entity"},
        "relations": [[i["from"], i["relationType"], i["to"]] for i in items if i["type"] == "relation"],
    }


def _write_workbook(path: Path, sheets: Sheets) -> None:
    """The fewest parts that the Excel server opens."""

    def cell(value: str | float) -> str:
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    with ZipFile(path, "w") as archive:
        names = links = ""
        for n, (name, rows) in enumerate(sheets.items(), 1):
            names += f'<sheet name={quoteattr(name)} sheetId="{n}" r:id="r{n}"/>'
            links += f'<Relationship Id="r{n}" Type="{RELATION}/worksheet" Target="worksheets/sheet{n}.xml"/>'
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f'<worksheet xmlns="{SPREADSHEET}"><sheetData>{data}</sheetData></worksheet>'
            archive.writestr(f"xl/worksheets/sheet{n}.xml", sheet)
        book = f'<workbook xmlns="{SPREADSHEET}" xmlns:r="{RELATION}"><sheets>{names}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", book)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
        types = f'<Types><Override PartName="/xl/workbook.xml" ContentType="{kind}"/></Types>'
        archive.writestr("[Content_Types].xml", types)


def _read_workbook(path: Path) -> Sheets:
    """Each sheet's rows, without the empty cells and rows. A formula is read as its text."""
    with ZipFile(path) as archive:

        def find(part: str, tag: str) -> list[ElementTree.Element]:
            name = f"xl/{part}.xml"
            return ElementTree.fromstring(archive.read(name)).findall(f".//{{*}}{tag}") if name in parts else []

        def value(cell: ElementTree.Element) -> str | float | None:
            text = "".join(cell.itertext())
            if formula := cell.findtext("{*}f"):
                return f"={formula}"
            if cell.get("t") == "s":
                return shared[int(text)]
            return float(text) if text and cell.get("t", "n") == "n" else text or None

        parts = archive.namelist()
        shared = ["".join(item.itertext()) for item in find("sharedStrings", "si")]
        sheets: Sheets = {}
        for n, sheet in enumerate(find("workbook", "sheet"), 1):
            rows = (map(value, row) for row in find(f"worksheets/sheet{n}", "row"))
            sheets[sheet.attrib["name"]] = [kept for row in rows if (kept := [v for v in row if v is not None])]
        return sheets
