"""Every command's time and peak memory, at a usual size and at ten times that.

python benchmarks/scaling.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import inputs
from inputs import BINDWEED, run

ROOT = Path(__file__).resolve().parent.parent


def main(folder: Path) -> None:
    def photos(times: int) -> Path:
        return inputs.photos(folder, 40 * times, 600, 40 * times)

    def scored(times: int) -> list[object]:
        return ["--gt", (made := inputs.scored_set(folder, 500 * times)) / "gt", "--pred", made / "pred"]

    def data_file(times: int) -> Path:
        (folder / "list.txt").write_text("".join(f"{path}\n" for path in sorted(photos(times).glob("*.jpg"))))
        (folder / "obj.data").write_text(f"train=list.txt\nvalid=list.txt\nnames={ROOT}/weights/beet.names\n")
        return Path("obj.data")

    def network(times: int) -> list[object]:
        return [ROOT / "weights/beet.cfg"] if times == 1 else ["proposed.cfg"]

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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
