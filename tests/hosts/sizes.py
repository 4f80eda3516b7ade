"""Prints a Markdown table of the bytes in each host's first request, without and with toolsift."""

import argparse
import tempfile
from pathlib import Path

import settings_files
from errand import first_request
from home import HERE, ROOT, Home, fetch_embedding_model
from hosts import HOSTS, Host
from session import converse


def measure(host: Host, catalog: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(host, Path(folder))
        home.set_up(home.catalog_servers(catalog))
        without = converse(home, first_request, host.offering_flags)
        home.toolsift("install", host.name)
        assert list(home.servers()) == ["toolsift"], f"some servers have stayed in {host.name}"
        with_toolsift = converse(home, first_request, host.offering_flags)
    return [f"{len(request.encode()):,}" for request in (without, with_toolsift)]


def headings(catalog: Path) -> list[str]:
    count = sum(len(server["tools"]) for server in settings_files.read(catalog)["servers"].values())
    return [f"{count} tools, without", f"{count} tools, with"]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", action="append", choices=list(HOSTS), help="by default, all")
    parser.add_argument("--catalog", action="append", type=Path, help="servers and their tools; may be repeated")
    options = parser.parse_args()
    catalogs = options.catalog or [ROOT / "examples/catalog.json"]
    packages = dict(line.split() for line in (HERE / "packages.txt").read_text().splitlines())

    fetch_embedding_model()
    columns = [heading for catalog in catalogs for heading in headings(catalog)]
    print_row(["Host", "Version", *columns])
    print_row(["---", "---", *["--:"] * len(columns)])
    for name in options.host or HOSTS:
        version = packages[name].rpartition("@")[2]
        sizes = [size for catalog in catalogs for size in measure(HOSTS[name], catalog)]
        print_row([name, version, *sizes])


if __name__ == "__main__":
    main()
