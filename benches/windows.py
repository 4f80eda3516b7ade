"""The memory that a further window adds: one more toolsift on the same config, after a search in each language.

It is the growth of the proportional set sizes (PSS) of all of them, so pages that they share count once.
"""

from contextlib import ExitStack

import procfs
import world
from report import table
from stdio_client import connect
from world import World

WINDOWS = 3
SEARCHES = {
    "English and Chinese": ["list the open merge requests", "把这个文件夹里的表格导出来"],
    "With the multilingual model": ["list the open merge requests", "покажи мне список открытых задач"],
}


def measure(home: World, queries: list[str]) -> list[float]:
    """The total with one window, with two, and so on."""
    totals, pids = [], []
    with ExitStack() as stack:
        for _ in range(WINDOWS):
            client = stack.enter_context(connect(home.command("serve"), home.env))
            for query in queries:
                client.call("search_tools", {"query": query})
                procfs.wait_for_rechecks(client.pid)
                client.search(query)
            pids.append(client.pid)
            totals.append(sum(procfs.proportional_mib(pid) for pid in pids))
    return totals


def main() -> None:
    args = world.options(__doc__).parse_args()
    rows = []
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.configure()
        print(home.index(), end="\n\n")
        for name, queries in SEARCHES.items():
            # A command waits for the model and its vectors.
            home.run("search", queries[-1])
            first, *_, before, last = measure(home, queries)
            rows.append([name, f"{first:.1f}", f"{last - before:.1f}"])
    table(["Searches", "the first window, MiB", "a further one, MiB"], rows)


if __name__ == "__main__":
    main()
