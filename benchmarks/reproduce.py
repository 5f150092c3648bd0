"""Test the first paper's claims on `beet`. It carries on where it stopped.

python benchmarks/reproduce.py DATA OUT [--networks swift proposed tiny] [--mixes ...] [--steps 800] [--seeds 3]

Every run starts from scratch, and sees neither `beet/valid` nor `bonn`, which score it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

SYNTHETIC_PER_PHOTO = 5  # as in the paper
# What each row trains on, whether `train` pastes plants, and whether the anchors are fitted to the set.
MIXES = {
    "real": (["real/train"], "--no-synth", True),
    "both": (["real/train", "synthetic"], "--no-synth", True),
    "synthetic": (["synthetic"], "--no-synth", True),
    "pasted": (["real/train"], "--synth", True),
    "default-anchors": (["real/train"], "--no-synth", False),
}


def bindweed(*arguments: object) -> str:
    result = subprocess.run(
        [sys.executable, "-m", "bindweed_cli", *map(str, arguments)], capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def prepare(data: Path, out: Path) -> None:
    """Hold a fifth of `train` out for the threshold, and make the paper's synthetic images from the rest."""
    if not (out / "synthetic/manifest.json").exists():
        parts = json.loads(bindweed("data", "split", data / "beet/train", "--out", out / "real", "--json"))
        count = SYNTHETIC_PER_PHOTO * parts["splits"]["train"]["photos"]
        bindweed("synth", out / "real/train", "--recipe", "paper", "--count", count, "--out", out / "synthetic")


def scores(data: Path, out: Path, network: str, mix: str, steps: int, seed: int) -> list[float]:
    """Return mAP50 at home, and beet AP on another camera."""
    folder, (sets, pasting, own_anchors) = out / f"{network}-{mix}-{steps}-{seed}", MIXES[mix]
    if not (result := folder / "scores.json").exists():
        design: list[object] = ["--arch", network, "--size", 512]
        if not own_anchors:
            bindweed("cfg", *design, "--letterbox", "-o", out / f"{network}.cfg")
            design = ["--model", out / f"{network}.cfg"]
        options = ["--valid", out / "real/valid", "--init", "none", "--steps", steps, "--seed", seed, pasting]
        bindweed("train", *(out / one for one in sets), *design, *options, "--out", folder, "--resume")
        home, away = (
            json.loads(bindweed("map", "--gt", data / test, "--model", folder, "--json"))
            for test in ("beet/valid", "bonn")
        )
        result.write_text(json.dumps([home["map"], away["classes"][0]["ap"]]))
    return json.loads(result.read_text())


def spread(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.3f} ({values.min():{sign}.3f} to {values.max():{sign}.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--networks", nargs="+", default=["swift", "proposed"])
    parser.add_argument("--mixes", nargs="+", choices=MIXES, default=list(MIXES))
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    prepare(given.data, given.out)
    print("| Network | Trained on | mAP50 | Gain over `real`, seed by seed | `bonn`: beet AP |\n" + "|---" * 5 + "|")
    for network in given.networks:
        by_mix = {}
        for mix in dict.fromkeys(["real", *given.mixes]):
            runs = [scores(given.data, given.out, network, mix, given.steps, seed) for seed in range(given.seeds)]
            by_mix[mix], away = np.transpose(runs)
            gain = "" if mix == "real" else spread(by_mix[mix] - by_mix["real"], "+")
            print(f"| `{network}` | {mix} | {spread(by_mix[mix])} | {gain} | {spread(away)} |", flush=True)


if __name__ == "__main__":
    main()
