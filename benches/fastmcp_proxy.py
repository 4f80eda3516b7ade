"""FastMCP's BM25 tool search in front of the servers of an mcpServers file. Runs in the peers' environment."""

import json
import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    # Imported by name, so that type checking does not need the package.
    fastmcp = import_module("fastmcp.server")
    bm25 = import_module("fastmcp.server.transforms.search.bm25")
    front = fastmcp.FastMCP("front", transforms=[bm25.BM25SearchTransform()])
    for name, server in json.loads(Path(sys.argv[1]).read_text())["mcpServers"].items():
        front.mount(fastmcp.create_proxy({"mcpServers": {name: server}}), namespace=name)
    front.run(show_banner=False)


if __name__ == "__main__":
    main()
