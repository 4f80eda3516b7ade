"""Compares builds of toolsift with each other, in turns, over the same stubs: calls, searches, indexing and memory."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

import world
from peers import Contender, direct_connection, time_use, via_toolsift
from report import table
from world import PROBES, World


def indexed(home: World, binary: Path, number: int) -> Contender:
    """With a store of its own."""
    (folder := home.folder / str(number)).mkdir()
    env = {**os.environ, "TOOLSIFT_HOME": str(folder), "ORT_DYLIB_PATH": ""}
    build = Contender(str(binary), [str(binary), "serve", "--config", str(home.config)], env, via_toolsift, True)
    started = time.perf_counter()
    subprocess.run([binary, "status", "--config", home.config], env=env, stdout=subprocess.DEVNULL, check=True)
    build.samples["index"].append(time.perf_counter() - started)
    return build


def main() -> None:
    parser = world.options(__doc__)
    parser.add_argument("binaries", type=Path, nargs="+", help="name one twice to see the noise")
    parser.add_argument("--starts", type=int, default=5, help="of each build, with 60 searches and 1,200 calls each")
    args = parser.parse_args()
    with world.temporary(args.bin_dir) as home:
        home.replay(args.catalog)
        home.stub("probe", PROBES)
        home.configure()
        direct = direct_connection(home)
        builds = [indexed(home, binary.resolve(), number) for number, binary in enumerate(args.binaries)]
        for _ in range(args.starts):
            time_use([direct, *builds], 60, 10, direct.command[0])
    read, write = median(direct.samples["read"]), median(direct.samples["write"])
    table(
        ["Build", "added to a read, ms", "added to a write, ms", "new search, ms", "first indexing, s", "RSS, MiB"],
        (
            [one.name, one.figure("read", 3, read), one.figure("write", 3, write)]
            + [one.figure(name, 2) for name in ("search", "index", "used")]
            for one in builds
        ),
    )


if __name__ == "__main__":
    main()
