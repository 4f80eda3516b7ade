"""The time of a call to a confined server, against the same server unconfined, in turns through one proxy."""

import statistics
import time

from report import percentile, table
from stdio_client import connect
from world import PROBES, options, temporary


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--calls", type=int, default=5_000)
    args, rows = parser.parse_args(), []
    with temporary(args.bin_dir) as world:
        for name in ("plain", "confined"):
            world.stub(name, PROBES)
        world.configure(mode="all", servers={"confined": {"sandbox": {"read": world.servers["confined"]["args"]}}})
        with connect(world.command("serve"), world.env) as client:
            client.request("tools/list", {})
            for tool in ("read", "write"):
                times: dict[str, list[float]] = {"plain": [], "confined": []}
                for n in range(args.calls):
                    for server in sorted(times, reverse=n % 2 == 1):
                        began = time.perf_counter()
                        client.call(f"{server}__{tool}", {"id": str(n)})
                        times[server].append((time.perf_counter() - began) * 1000)
                plain, confined = map(statistics.median, times.values())
                tails = [f"{percentile(own, 0.99):.3f}" for own in times.values()]
                rows.append([tool, f"{plain:.3f}", f"{confined:.3f}", f"{confined / plain:.2f}", *tails])
    table(["Call", "Plain, median ms", "Confined", "Ratio", "Plain p99", "Confined p99"], rows)


if __name__ == "__main__":
    main()
