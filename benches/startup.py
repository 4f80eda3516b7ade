"""Times a start with stored catalogs. Exits 1 if the median time to the tool list is over 100 ms."""

import sys
from statistics import median

import queries
import world
from report import compact_size, table
from stdio_client import connect

LIMIT_MS = 100


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--runs", type=int, default=21, help="starts to time")
    args = parser.parse_args()
    listed, searched, size, fresh = [], [], 0, queries.fresh()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.configure()
        print(home.index(), end="\n\n")
        for _ in range(args.runs):
            with connect(home.command("serve"), home.env) as client:
                tools = client.request("tools/list", {})
                listed.append(client.age_ms())
                client.search(next(fresh))
                searched.append(client.age_ms())
                size = compact_size(tools)
    timings = {"handshake and tools/list": listed, "first semantic search result": searched}
    table(
        [f"From spawn, {args.runs} runs", "median ms", "min ms", "max ms"],
        ([name, *(f"{pick:.1f}" for pick in (median(ms), min(ms), max(ms)))] for name, ms in timings.items()),
    )
    print(f"tools/list: {size} bytes of compact JSON.\n")
    if median(listed) > LIMIT_MS:
        sys.exit(f"The tool list took over {LIMIT_MS} ms.")


if __name__ == "__main__":
    main()
