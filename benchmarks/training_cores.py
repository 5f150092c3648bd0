"""Training steps a second on one core and on two. Needs Linux's `taskset`.

python benchmarks/training_cores.py SET FOLDER [STEPS]
"""

import csv
import os
import shutil
import sys
from pathlib import Path

from inputs import BINDWEED, run


def steps_a_second(dataset: str, out: Path, steps: str, cores: list[int]) -> float:
    shutil.rmtree(out, ignore_errors=True)
    run("taskset", "-c", ",".join(map(str, cores)), BINDWEED, "train", dataset, "--steps", steps, "--out", out)
    first, *_, last, _ = csv.DictReader((out / "log.csv").read_text().splitlines())
    return (int(last["step"]) - int(first["step"])) / (float(last["seconds"]) - float(first["seconds"]))


def main(dataset: str, folder: str, steps: str = "100") -> None:
    cores = sorted(os.sched_getaffinity(0))
    one, two = (steps_a_second(dataset, Path(folder, "cores"), steps, cores[:count]) for count in (1, 2))
    print(f"Steps a second: {one:.2f} on one core and {two:.2f} on two, which is {two / one:.2f} times as many.")


if __name__ == "__main__":
    main(*sys.argv[1:])
