"""bindweed and its peers on the same real photos, in one run.

python benchmarks/speed.py DATA FOLDER [--peers PEERS] [--tables detect darknet scoring commands] [--photos N]

PEERS holds the environments `ultralytics` and `opencv4`, which `make bench` makes. Without it, only bindweed is timed.
"""

import argparse
import compileall
import json
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import inputs
from inputs import BINDWEED, Cost, run

HERE = Path(__file__).resolve().parent
HEADER = "| Work | bindweed | Against | Its time | Its time over ours |\n" + "|---" * 5 + "|"


def row(work: str, ours: float, against: str, theirs: float, unit: str = "ms") -> None:
    print(f"| {work} | {ours:.4g} {unit} | {against} | {theirs:.4g} {unit} | {theirs / ours:.2f} |", flush=True)


@dataclass
class Bench:
    data: Path
    folder: Path
    peers: Path | None
    count: int

    def photos(self, share: float = 1) -> Path:
        return inputs.photos(self.data, self.folder, math.ceil(share * self.count))

    def bindweed(self, *arguments: object, repeats: int = 1) -> Cost:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return run(BINDWEED, *arguments, cwd=self.folder, repeats=repeats)

    def job(self, environment: str | None, *job: object) -> tuple[Any, float]:
        """Run a job of peers.py, in a peer's environment or in ours. Return its result and its seconds."""
        python = self.peers / environment / "bin/python" if environment else sys.executable
        cost = run(python, HERE / "peers.py", *job, cwd=self.folder)
        return json.loads(cost.output.splitlines()[-1]), cost.seconds

    def detect(self) -> None:
        """The README's figures, on photos of 1200x800. For a folder, our whole process is timed."""
        print(HEADER)
        many, few, each = self.photos(), self.photos(0.1), {}
        for title, tile, size in (("One look", [1200], (512, 352)), ("The whole ladder", [], (1024, 704))):
            call = ["detect", many, "--out", "out", "--no-images", *(f"--tile={side}" for side in tile)]
            each[title] = 1000 * self.bindweed(*call).seconds / self.count
            frame = self.job(None, "bindweed_frame", few, "beet-int8", *tile)[0]
            theirs = self.job("ultralytics", "yolo26n", few, *size)[0] if self.peers else (math.nan, math.nan)
            peer = "YOLO26n on OpenVINO at {}x{}".format(*size)
            row(f"{title}: a frame in memory", frame, peer, theirs[0])
            row(f"{title}: a folder, each photo", each[title], peer, theirs[1])
        least = self.job(None, "decoding_and_network", many)[0]
        row("One look: a folder, each photo", each["One look"], "decoding and the network alone", least)
        repeats = math.ceil(self.count / 60)
        imports = run(sys.executable, "-c", "import numpy, cv2, onnxruntime", repeats=repeats).seconds
        for call in (["detect", many / "0.jpg", "--out", "out"], ["--help"]):
            seconds = self.bindweed(*call, repeats=repeats).seconds
            row(f"`bindweed {call[0]}`, once", 1000 * seconds, "importing numpy, OpenCV, ONNX Runtime", 1000 * imports)

    def darknet(self) -> None:
        print(HEADER)
        photos = self.photos(0.1)
        for name in ("tiny", "proposed"):
            cfg, exported = inputs.untrained(self.folder, name), f"out/{name}.onnx"
            self.bindweed("export", cfg, "-o", exported, "--int8", self.photos(0.01))
            theirs = self.job("opencv4", "opencv_frame", photos, cfg, 608)[0] if self.peers else math.nan
            for title, model in ((f"`{name}.cfg` at 608: a frame", cfg), ("The same in INT8", exported)):
                row(title, self.job(None, "bindweed_frame", photos, model)[0], "OpenCV 4.14 DNN", theirs)

    def scoring(self) -> None:
        print(HEADER)
        labels, results = inputs.coco_files(self.folder, photos := 10 * self.count)
        ours = self.bindweed("map", "--gt", labels, "--pred", results, "--protocol", "coco", "--json")
        for library in ("pycocotools", "hotcoco") if self.peers else ("pycocotools",):
            ap, seconds = self.job(self.peers and "ultralytics", "coco", library, labels, results)
            if abs(json.loads(ours.output)["map"] - ap) > 1e-6:
                sys.exit(f"bindweed and {library} disagree.")
            row(f"`map --protocol coco`: {photos:,} photos", ours.seconds, library, seconds, "s")

    def commands(self) -> None:
        """Time and peak memory must grow no faster than the job."""
        calls = {
            "detect": ["--out", "out"],
            "detect --masks": ["--out", "out"],
            "count": ["--model", "beet-int8", "--out", "out/counts.csv"],
            "map --model beet-int8 --gt": [],
            "prelabel": ["--out", "out"],
            "anchors": [],
            "data check": [],
            "data convert": ["--to", "coco", "--out", "out"],
        }
        print(f"| Command | {math.ceil(0.05 * self.count)} photos | Memory | {math.ceil(0.5 * self.count)} | Memory |")
        print("|---" * 5 + "|")
        for name, options in calls.items():
            costs = [self.bindweed(*name.split(), self.photos(share), *options) for share in (0.05, 0.5)]
            print(f"| `{name}` |", *(f"{one.seconds:.2f} s | {one.megabytes:.0f} MB |" for one in costs), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--tables", nargs="+", choices=["detect", "darknet", "scoring", "commands"], default=["detect"])
    parser.add_argument("--photos", type=int, default=600)
    given = parser.parse_args()
    compileall.compile_dir(HERE.parent / "bindweed_cli", quiet=1)  # as installing does
    given.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.data.resolve(), given.folder.resolve(), given.peers and given.peers.resolve(), given.photos)
    for table in given.tables:
        getattr(bench, table)()
        print()
