"""Measures the proxy's memory while it relays large results over stdio."""

import time

import procfs
import world
from report import table
from stdio_client import connect

SETTLE_SECONDS = 2


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("--megabytes", type=int, default=30, help="size of a result")
    parser.add_argument("--calls", type=int, default=3, help="one after another")
    args = parser.parse_args()
    size, rows = args.megabytes * 1_000_000, []
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.stub("probe", world.PROBES)
        home.configure()
        home.index()
        with connect(home.command("serve"), home.env) as client:
            client.call("call_tool", {"name": "probe__read", "arguments": {}})
            for n in range(1, args.calls + 1):
                before = procfs.memory_mib(client.pid)
                text = client.call("call_tool", {"name": "probe__read", "arguments": {"do": {"bytes": size}}})
                if text != "0123456789" * (size // 10):
                    raise RuntimeError(f"the result was changed: {len(text)} of {size} bytes came")
                time.sleep(SETTLE_SECONDS)
                memory = before, procfs.memory_mib(client.pid, "VmHWM"), procfs.memory_mib(client.pid)
                rows.append([n, *(f"{mb:.1f}" for mb in memory)])
    table(
        [f"Result of {args.megabytes} MB", "RSS before, MiB", "peak so far, MiB", f"{SETTLE_SECONDS} s after, MiB"],
        rows,
    )


if __name__ == "__main__":
    main()
