"""Remake the first paper's three tables and its curves on the real sets. It carries on where it stopped.

python benchmarks/reproduce.py DATA OUT

Every run starts from scratch and chooses its checkpoint on a part of `train`, so `valid` is a true test.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from matplotlib.figure import Figure

import bindweed_cli

SEEDS = (0, 1, 2)
STEPS = 800
LARGE_NETWORK_STEPS = {"tiny": 400, "proposed": 400, "yolov3": 40}
SYNTHETIC_PER_PHOTO = (1, 5, 25)  # the paper made 5
SIZES = {"beet": 512, "sesame": 320}


def bindweed(*arguments: object, core: int | None = None) -> str:
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    call = [*pinned, sys.executable, "-m", "bindweed_cli", *map(str, arguments)]
    result = subprocess.run(call, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(call)}\n{result.stderr}")
    return result.stdout


def prepare(folder: Path, photos: list[Path], names: Path, multiples: tuple[int, ...] = ()) -> None:
    """Split photos into `train` and `valid`, and make the paper's synthetic images from the first."""
    if (folder / "ready").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "photos.txt").write_text("".join(f"{photo.resolve()}\n" for photo in photos))
    parts = json.loads(
        bindweed("data", "split", folder / "photos.txt", "--names", names, "--out", folder / "real", "--json")
    )
    for multiple in multiples:
        count = multiple * parts["splits"]["train"]["photos"]
        bindweed(
            "synth", folder / "real/train", "--recipe", "paper", "--count", count, "--out", folder / f"paper{multiple}"
        )
    (folder / "ready").touch()


def plan(data: Path, out: Path) -> dict[str, tuple[list[object], Path]]:
    """Return each run's training command, and its test set."""
    beet, sesame = (sorted((data / name / "train").glob("*.jpg")) for name in SIZES)
    prepare(out / "beet", beet, data / "beet/obj.names", SYNTHETIC_PER_PHOTO)
    prepare(out / "sesame", random.Random(0).sample(sesame, 50), data / "sesame/obj.names", (5,))
    prepare(out / "unseen", [photo for photo in beet if not photo.name.startswith("X-")], data / "beet/obj.names")
    recording = [*(data / "beet/train").glob("X-*.jpg"), *(data / "beet/valid").glob("X-*.jpg")]
    (out / "unseen/real/X.txt").write_text("".join(f"{photo.resolve()}\n" for photo in sorted(recording)))
    bindweed("cfg", "--arch", "swift", "--size", SIZES["beet"], "--letterbox", "-o", out / "default-anchors.cfg")

    runs = {}

    def add(name: str, folder: str, sources: list[str], *options: object, seed: int = 0, steps: int = STEPS) -> None:
        sets = [out / folder / source for source in sources]
        size = [] if "--model" in options else ["--size", SIZES.get(folder, SIZES["beet"])]
        arguments = [
            "train",
            *sets,
            "--valid",
            out / folder / "real/valid",
            "--init",
            "none",
            "--steps",
            steps,
            "--seed",
            seed,
        ]
        runs[f"{folder} {name} {seed}"] = (
            [*arguments, *size, *options],
            data / folder / "valid" if folder in SIZES else out / "unseen/real/X.txt",
        )

    for network, steps in LARGE_NETWORK_STEPS.items():
        add(network, "beet", ["real/train"], "--arch", network, steps=steps)
    for seed in SEEDS:
        for folder in SIZES:
            add("real", folder, ["real/train"], "--no-synth", seed=seed)
            add("both5", folder, ["real/train", "paper5"], "--no-synth", seed=seed)
            add("field", folder, ["real/train"], seed=seed)
        add("synthetic", "beet", ["paper5"], "--no-synth", seed=seed)
        add("default-anchors", "beet", ["real/train"], "--model", out / "default-anchors.cfg", seed=seed)
    for multiple in set(SYNTHETIC_PER_PHOTO) - {5}:
        add(f"both{multiple}", "beet", ["real/train", f"paper{multiple}"], "--no-synth")
    add("field", "unseen", ["real/train"])
    return runs


def run_all(runs: dict[str, tuple[list[object], Path]], out: Path) -> dict[str, dict]:
    """Train and test a run on each core, which wastes less than all cores on one run."""
    cores: SimpleQueue[int | None] = SimpleQueue()
    for core in os.sched_getaffinity(0) if shutil.which("taskset") else [None]:
        cores.put(core)

    def run(name: str) -> dict:
        (arguments, test), folder = runs[name], out / "runs" / name.replace(" ", "-")
        if not (result := folder / "test.json").exists():
            core = cores.get()
            bindweed(*arguments, "--out", folder, "--resume", core=core)
            result.write_text(
                bindweed("map", "--gt", test, "--model", folder, "--report", folder / "report", "--json", core=core)
            )
            (folder / "checkpoint.npz").unlink()
            cores.put(core)
            print(f"{name}: {json.loads(result.read_text())['map']:.3f}", file=sys.stderr)
        return json.loads(result.read_text())

    with ThreadPoolExecutor(cores.qsize()) as pool:
        return dict(zip(runs, pool.map(run, runs), strict=True))


def milliseconds(model: Path, photo: Path) -> float:
    detector, frame, times = bindweed_cli.load(model), bindweed_cli.read_photo(photo), []
    for _ in range(20):
        start = time.perf_counter()
        detector(frame)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main(data: Path, out: Path) -> None:
    results = run_all(plan(data, out), out)

    def seeds(name: str) -> list[dict]:
        return [result for key, result in results.items() if key.rpartition(" ")[0] == name]

    def table(title: str, rows: dict[str, str]) -> None:
        print(f"\n| {title} | mAP50 | seeds | crop | weed |\n|---|---|---|---|---|")
        for label, name in rows.items():
            maps = [one["map"] for one in seeds(name)]
            crop, weed = np.mean([[each["ap"] for each in one["classes"]] for one in seeds(name)], axis=0)
            print(
                f"| {label} | {np.mean(maps):.3f} | {', '.join(f'{one:.3f}' for one in maps)} | "
                f"{crop:.3f} | {weed:.3f} |"
            )

    photo = min((data / "beet/valid").glob("*.jpg"))
    networks = {name: (name, steps) for name, steps in LARGE_NETWORK_STEPS.items()} | {"swift": ("field", STEPS)}
    table(
        "Network",
        {
            f"{label}, {steps} steps, {milliseconds(out / f'runs/beet-{name}-0', photo):.1f} ms": f"beet {name}"
            for label, (name, steps) in networks.items()
        },
    )
    mixes = {
        "field photos": "real",
        "the paper's synthetic images": "synthetic",
        "both": "both5",
        "field photos with the field recipe": "field",
    }
    for folder in SIZES:
        table(
            f"{folder}, trained on",
            {label: f"{folder} {name}" for label, name in mixes.items() if seeds(f"{folder} {name}")},
        )
    table("Anchors", {"default": "beet default-anchors", "own": "beet field"})
    curve = {0: "beet real"} | {multiple: f"beet both{multiple}" for multiple in SYNTHETIC_PER_PHOTO}
    table("Synthetic images per photo", {str(multiple): name for multiple, name in curve.items()})
    table("Tested on", {"recording X, left out of training": "unseen field"})

    axes = (figure := Figure(figsize=(6, 4), layout="constrained")).subplots()
    axes.plot(
        list(map(str, curve)),
        [np.mean([one["map"] for one in seeds(name)]) for name in curve.values()],
        marker="o",
        label="the paper's recipe",
    )
    axes.axhline(np.mean([one["map"] for one in seeds("beet field")]), color="C1", label="the field recipe, on the fly")
    axes.set(xlabel="synthetic images per field photo", ylabel="mAP50 on beet/valid")
    axes.legend()
    figure.savefig(out / "synthetic_count.png", dpi=90)
    print(f"\nCurves: {out}/synthetic_count.png, and each run's training.png and report/pr_curves.png in {out}/runs.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
