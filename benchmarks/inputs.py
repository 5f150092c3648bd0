"""Inputs for the speed benchmarks, each made once and kept, and the timing of a whole process."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from bindweed_cli.datasets.loading import Reader

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}  # ultralytics would send analytics
BINDWEED = str(Path(sys.executable).with_name("bindweed"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*call: object, cwd: Path | None = None, repeats: int = 1) -> Cost:
    """Run a whole process, and return the cost of its median run. GNU time reports its peak memory."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = subprocess.run(["time", "-f", "\n%M", *map(str, call)], capture_output=True, text=True, cwd=cwd)
        seconds = time.perf_counter() - start
        if result.returncode:
            sys.exit(f"{call}\n{result.stderr}")
        costs.append(Cost(seconds, int(result.stderr.split()[-1]) / 1024, result.stdout))
    return sorted(costs)[repeats // 2]


def photos(data: Path, root: Path, count: int, width: int = 1200) -> Path:
    """Return a labelled set of real photos of seedlings, from `sudars/train`, as 3:2 JPEGs."""
    folder = root / f"photos-{count}-{width}"
    if not (folder / "obj.names").exists():
        folder.mkdir(parents=True, exist_ok=True)
        source = Reader().load([data / "sudars/train"])
        for number, index in enumerate(np.linspace(0, len(source.photos) - 1, count).astype(int)):
            pixels, labels = cv2.imread(source.photos[index].path), source.labels.of_photo(index)
            cv2.imwrite(str(folder / f"{number}.jpg"), cv2.resize(pixels, (width, width * 2 // 3)))
            np.savetxt(folder / f"{number}.txt", np.column_stack([labels.classes, labels.cxcywh]), "%g")
        (folder / "obj.names").write_text("sugar_beet\nweed\n")
    return folder


def coco_files(root: Path, count: int) -> tuple[Path, Path]:
    """Return seeded labels and detections: seven and sixty a photo, in ten classes."""
    rng, labels, results = np.random.default_rng(0), [], []
    for photo in range(count):
        true, far = (np.column_stack([rng.integers(1, 11, n), rng.uniform(10, 300, (n, 4))]) for n in (7, 40))
        near = true[rng.integers(0, 7, 20)] + rng.normal(0, 12, (20, 5)).clip(-9) * (0, 1, 1, 1, 1)
        for entries, rows in ((labels, true), (results, near), (results, far)):
            for class_id, *box in rows.round(2).tolist():
                entries.append({"image_id": photo, "category_id": int(class_id), "bbox": box})
    for number, label in enumerate(labels, 1):
        label |= {"id": number, "area": label["bbox"][2] * label["bbox"][3], "iscrowd": 0}
    for result in results:
        result["score"] = round(rng.random(), 7)
    images = [{"id": photo, "file_name": f"{photo}.jpg", "width": 640, "height": 640} for photo in range(count)]
    categories = [{"id": number, "name": f"plant {number}"} for number in range(1, 11)]
    truth = {"info": {}, "images": images, "annotations": labels, "categories": categories}
    (root / "gt.json").write_text(json.dumps(truth)), (root / "pred.json").write_text(json.dumps(results))
    return root / "gt.json", root / "pred.json"


def untrained(root: Path, name: str) -> Path:
    """Return one of `cfg/`, with seeded starting weights. It finds nothing, so only the network is timed."""
    import torch

    from bindweed_cli.darknet.network import read_network
    from bindweed_cli.training.module import DarknetModule

    torch.manual_seed(0)
    cfg = Path(shutil.copy(Path(__file__).parent.parent / f"cfg/{name}.cfg", root))
    cfg.with_suffix(".weights").write_bytes(DarknetModule(read_network(cfg)).dump_weights().to_bytes())
    return cfg
