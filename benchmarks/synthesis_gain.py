"""What pasting plants gains at the default budget, with ten beet photos and with all, at home and on another camera.

python benchmarks/synthesis_gain.py DATA OUT

Every run starts from scratch, and never sees `beet/valid` or `bonn`. It carries on where it stopped.
"""

import json
import sys
from pathlib import Path

import numpy as np
from few_labels import pool_and_test, ten_of, write
from inputs import BINDWEED, run


def scores_on(test: Path, model: Path) -> list[float]:
    scores = json.loads(run(BINDWEED, "map", "--gt", test, "--model", model, "--json").output)
    return [scores["map"], *(one["ap"] for one in scores["classes"])]


def main(data: Path, out: Path) -> None:
    pool, _ = pool_and_test(data, "beet")
    print("| Photos | Option | Home: mAP50 | beet | weed | `bonn`: mAP50 | beet | weed |\n" + "|---" * 8 + "|")
    for labelled in (ten_of(pool, 0), np.ones(len(pool.photos), bool)):
        photos = write(out / f"beet-{labelled.sum()}", pool, labelled)
        for option in ("--no-synth", "--synth"):
            model = out / f"{photos.name}{option}"
            run(BINDWEED, "train", photos, option, "--init", "none", "--size", 512, "--out", model, "--resume")
            scores = scores_on(data / "beet/valid", model) + scores_on(data / "bonn", model)
            print(f"| {labelled.sum()} | `{option}` |", " | ".join(f"{one:.3f}" for one in scores), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
