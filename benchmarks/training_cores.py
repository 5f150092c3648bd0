"""Training steps a second on one core and on two, beside what two separate runs get out of the same two cores.

python benchmarks/training_cores.py DATA FOLDER

Needs Linux's `taskset`. A process of torchrun's takes a whole batch, so each of its steps counts twice.
"""

import csv
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inputs import BINDWEED, run


def steps_a_second(data: Path, out: Path, *start: object) -> float:
    shutil.rmtree(out, ignore_errors=True)
    run(*start, "train", data / "beet", "--init", "none", "--size", 512, "--steps", 150, "--out", out)
    first, *_, last = csv.DictReader((out / "log.csv").read_text().splitlines())
    return (int(last["step"]) - int(first["step"])) / (float(last["seconds"]) - float(first["seconds"]))


def main(data: Path, folder: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    both = "taskset", "-c", ",".join(map(str, cores))

    def on_one(core: int) -> float:
        return steps_a_second(data, folder / f"core-{core}", "taskset", "-c", core, BINDWEED)

    torchrun = Path(BINDWEED).with_name("torchrun"), "--standalone", "--nproc-per-node", 2, "-m", "bindweed_cli"
    rates = {
        "One core": on_one(cores[0]),
        "Two cores": steps_a_second(data, folder / "cores", *both, BINDWEED),
        "Two cores, under torchrun": 2 * steps_a_second(data, folder / "cores", *both, *torchrun),
        "Two separate runs": sum(ThreadPoolExecutor(2).map(on_one, cores)),
    }
    print("| | Steps a second | Over one core |\n|---|---|---|")
    for title, rate in rates.items():
        print(f"| {title} | {rate:.1f} | {rate / rates['One core']:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
