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
QUERIES = ["list the open merge requests", "把这个文件夹里的表格导出来", "покажи мне список открытых задач"]


def measure(home: World) -> list[float]:
    """The total with one window, with two, and so on."""
    totals, pids = [], []
    with ExitStack() as stack:
        for _ in range(WINDOWS):
            client = stack.enter_context(connect(home.command("serve"), home.env))
            for query in QUERIES:
                client.call("search_tools", {"query": query})
                procfs.wait_for_rechecks(client.pid)
                client.search(query)
            pids.append(client.pid)
            totals.append(sum(procfs.proportional_mib(pid) for pid in pids))
    return totals


def main() -> None:
    args = world.options(__doc__).parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.configure()
        print(home.index(), end="\n\n")
        first, *_, before, last = measure(home)
    table(["The first window, MiB", "a further one, MiB"], [[f"{first:.1f}", f"{last - before:.1f}"]])


if __name__ == "__main__":
    main()
