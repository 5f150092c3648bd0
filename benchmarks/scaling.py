"""Every command's time and peak memory, at a usual size and at ten times that.

python benchmarks/scaling.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import inputs
from inputs import BINDWEED, run

ROOT = Path(__file__).resolve().parent.parent
BOOM = ("--model", "beet-int8", "--nozzles", 8, "--width", 0.8, "--offset", 0.5)
DOSE = ("--spray", "weed", "--rate", 200, "--buffer", 0.05, "--out", "out")


def main(folder: Path) -> None:
    def photos(times: int) -> Path:
        return inputs.photos(folder, 40 * times, 600, 40 * times)

    def scored(times: int) -> list[object]:
        made = inputs.scored_set(folder, 500 * times)
        return ["--gt", made / "gt", "--pred", made / "pred"]

    def data_file(times: int) -> Path:
        (folder / "list.txt").write_text("".join(f"{path}\n" for path in sorted(photos(times).glob("*.jpg"))))
        (folder / "obj.data").write_text(f"train=list.txt\nvalid=list.txt\nnames={ROOT}/weights/beet.names\n")
        return Path("obj.data")

    def mosaic(times: int) -> Path:
        return inputs.mosaic(folder, 3800 if times == 1 else 12_000)

    def network(times: int) -> list[object]:
        return [ROOT / "weights/beet.cfg" if times == 1 else inputs.untrained(folder, "proposed") / "net.cfg"]

    bundled = (ROOT / "weights/beet.cfg", ROOT / "weights/beet.weights")
    jobs = {
        "`detect`, 200 photos": lambda n: ["detect", inputs.photos(folder, 200 * n, 1200, 20), "--out", "out"],
        "`map --model`, 40 photos": lambda n: ["map", "--gt", photos(n), "--model", "beet"],
        "`map --pred`, 500 photos": lambda n: ["map", *scored(n)],
        "`map --pred --report`, 500 photos": lambda n: ["map", *scored(n), "--report", "out"],
        "`synth`, 200 images from 40 photos": lambda n: ["synth", photos(n), "--count", 200 * n, "--out", "out"],
        "`anchors`, 10,000 files": lambda n: ["anchors", inputs.label_files(folder, 10_000 * n)],
        "`data check`, 40 photos": lambda n: ["data", "check", photos(n)],
        "`data convert`, 40 photos": lambda n: ["data", "convert", photos(n), "--to", "coco", "--out", "out"],
        "`data split`, 40 photos": lambda n: ["data", "split", photos(n), "--out", "out"],
        "`train`, 20 steps on 40 photos": lambda n: [
            "train",
            photos(n),
            "--steps",
            20 * n,
            "--size",
            512,
            "--out",
            "out",
        ],
        "`detector map`, 40 photos": lambda n: ["detector", "map", data_file(n), *bundled],
        "`prelabel`, 40 photos": lambda n: ["prelabel", photos(n), "--out", "out"],
        "`count`, 40 photos": lambda n: ["count", photos(n), "--out", "out/counts.csv"],
        "`detect`, 100 video frames": lambda n: ["detect", inputs.video(folder, 100 * n) / "pass.mp4", "--out", "out"],
        "`spray`, 100 frames": lambda n: ["spray", inputs.video(folder, 100 * n) / "pass.mp4", *BOOM],
        "`survey`, 14 megapixels": lambda n: [
            "survey",
            mosaic(n) / "field.tif",
            "--model",
            "beet-int8",
            "--out",
            f"survey{n}",
        ],
        "`prescribe`, that survey": lambda n: [
            "prescribe",
            f"survey{n}",
            "--boundary",
            f"survey{n}/seen.geojson",
            *DOSE,
        ],
        "`export`, swift, then proposed": lambda n: ["export", *network(n), "-o", "out/a.onnx"],
        "`info`, swift, then proposed": lambda n: ["info", *network(n)],
        "`cfg`, 2 classes": lambda n: ["cfg", "--classes", 2 * n],
    }
    print("| Command | Time | Memory | Ten times: time | Memory |\n|---|---|---|---|---|")
    for name, arguments in jobs.items():
        cells = []
        for times in (1, 10):
            shutil.rmtree(folder / "out", ignore_errors=True)
            cost = run(BINDWEED, *arguments(times), cwd=folder)
            cells += [f"{cost.seconds:.2f} s", f"{cost.megabytes:.0f} MB"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    large = inputs.photos(folder, 300, 6000, 4)
    extremes = {
        "`detect`, 100 narrow photos": ["detect", inputs.strips(folder, 100), "--no-images"],
        "`detect`, 100,000 narrow photos": ["detect", inputs.strips(folder, 100_000), "--no-images"],
        "`detect`, 300 photos of 24 megapixels": ["detect", large],
        "`train --size 1536`, 200 steps on those": [
            "train",
            large,
            "--valid",
            photos(1),
            "--size",
            1536,
            "--steps",
            200,
        ],
    }
    print("\n| Command | Time | Memory |\n|---|---|---|")
    for name, call in extremes.items():
        shutil.rmtree(folder / "out", ignore_errors=True)
        cost = run(BINDWEED, *call, "--out", "out", cwd=folder)
        print(f"| {name} | {cost.seconds:.1f} s | {cost.megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
