"""The commands and the Python API on real photos, at a usual number and at ten times that.

python benchmarks/real_photos.py DATA FOLDER

The photos are those of `sudars/train`, whose small weeds often call for a closer look. Whole processes are timed.
"""

import shutil
import sys
from pathlib import Path

from inputs import BINDWEED, run

FROM_PYTHON = """
import pathlib, sys, bindweed_cli as bindweed
detector = {detector}
for path in pathlib.Path(sys.argv[1]).iterdir():
    frame = bindweed.read_photo(path)
    {call}
"""


def main(data: Path, folder: Path) -> None:
    photos, out = sorted((data / "sudars/train/images").iterdir())[:800], folder / "out"
    for step in (10, 1):
        shutil.rmtree(folder / f"real-{step}", ignore_errors=True)
        (folder / f"real-{step}").mkdir(parents=True)
        for photo in photos[::step]:
            (folder / f"real-{step}" / photo.name).symlink_to(photo)
    calls = {
        "`detect`": [BINDWEED, "detect", "--out", out],
        "`detect --masks`": [BINDWEED, "detect", "--masks", "--out", out],
        "`count`, with its page": [BINDWEED, "count", "--out", out / "counts.csv"],
    }
    for title, detector, call in (
        ("`detector(frame)`", "bindweed.load()", "detector(frame)"),
        ("`detector.segment(frame).leaf_areas`", "bindweed.load()", "detector.segment(frame).leaf_areas"),
        ("`tiled(detector)(frame)`", "bindweed.tiled(bindweed.load())", "detector(frame)"),
    ):
        calls[f"From Python: {title}"] = [sys.executable, "-c", FROM_PYTHON.format(detector=detector, call=call)]
    print("| Call | 80 photos | Memory | 800 photos | Memory |\n" + "|---" * 5 + "|")
    for title, call in calls.items():
        cells = []
        for step in (10, 1):
            shutil.rmtree(out, ignore_errors=True)
            cost = run(*call, folder / f"real-{step}")
            cells += [f"{cost.seconds:.2f} s", f"{cost.megabytes:.0f} MB"]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
