"""Seeded inputs for the speed benchmarks. Each is made once and kept."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from draw_scenes import NAMES, draw_scene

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
        result = subprocess.run(["time", "-f", "%M", *map(str, call)], capture_output=True, text=True, cwd=cwd)
        seconds = time.perf_counter() - start
        if result.returncode:
            sys.exit(f"{call}\n{result.stderr}")
        costs.append(Cost(seconds, int(result.stderr.split()[-1]) / 1024, result.stdout))
    return sorted(costs)[repeats // 2]


def kept(make: Callable[..., None]) -> Callable[..., Path]:
    @wraps(make)
    def folder_of(root: Path, *settings: object) -> Path:
        folder = root.resolve() / "-".join(map(str, (make.__name__, *settings)))
        if not folder.exists():
            shutil.rmtree(draft := folder.with_suffix(".part"), ignore_errors=True)
            draft.mkdir(parents=True)
            make(draft, *settings)
            draft.rename(folder)
        return folder

    return folder_of


@kept
def photos(folder: Path, count: int, width: int, different: int = 20, plants: int = 0) -> None:
    """Labelled 3:2 JPEGs with a sensor's grain; past `different`, they are links to the first ones."""
    (folder / "obj.names").write_text("\n".join(NAMES))
    for index in range(count):
        paths = [folder / f"{index:06d}.{suffix}" for suffix in ("jpg", "txt")]
        if index >= different:
            for path in paths:
                os.link(path.with_stem(f"{index % different:06d}"), path)
            continue
        rng, drawn = np.random.default_rng([9, index]), min(width, 1200)
        pixels, labels = draw_scene(rng, drawn, drawn * 2 // 3, [int(index % 3 == 2)] * plants or None)
        pixels = cv2.resize(pixels, (width, width * 2 // 3))
        cv2.imwrite(
            str(paths[0]),
            cv2.add(pixels, rng.integers(0, 8, (*pixels.shape[:2], 1), np.uint8).repeat(3, 2)),
            [cv2.IMWRITE_JPEG_QUALITY, 90],
        )
        np.savetxt(paths[1], labels, fmt=["%d", *["%.6f"] * 4])


@kept
def label_files(folder: Path, count: int) -> None:
    """Seven boxes a file, each beside an empty stand-in for its photo."""
    rng = np.random.default_rng(0)
    for index in range(count):
        rows = np.column_stack([rng.integers(0, 2, 7), rng.uniform(0.2, 0.8, (7, 2)), rng.uniform(0.02, 0.3, (7, 2))])
        (folder / f"{index:06d}.txt").write_text("%d %.6f %.6f %.6f %.6f\n" * 7 % tuple(rows.ravel()))
        (folder / f"{index:06d}.jpg").touch()


@kept
def scored_set(folder: Path, count: int) -> None:
    """Seven labels and sixty detections a photo, in ten classes, as COCO files and as label folders."""
    rng, labels, results = np.random.default_rng(0), [], []
    (folder / "gt").mkdir(), (folder / "pred").mkdir()
    for index in range(count):
        truth = np.column_stack([rng.integers(0, 10, 7), rng.uniform(0.2, 0.8, (7, 2)), rng.uniform(0.02, 0.3, (7, 2))])
        near = truth[rng.integers(0, 7, 20)]
        near[:, 1:] += rng.normal(0, 0.12, (20, 4)).clip(-0.5, 0.5) * np.tile(near[:, 3:], 2)
        far = np.column_stack(
            [rng.integers(0, 10, 40), rng.uniform(0.2, 0.8, (40, 2)), rng.uniform(0.02, 0.3, (40, 2))]
        )
        found = np.column_stack([np.vstack([near, far]), rng.random(60) * np.repeat([1, 0.4], [20, 40])])
        for name, rows, entries in (("gt", truth, labels), ("pred", found, results)):
            np.savetxt(folder / name / f"{index}.txt", rows, fmt=["%d", *["%.6f"] * (rows.shape[1] - 1)])
            for class_id, x, y, w, h, *score in rows.tolist():
                box = [round(640 * value, 2) for value in (x - w / 2, y - h / 2, w, h)]
                extra = (
                    {"score": round(score[0], 5)}
                    if score
                    else {"id": len(labels) + 1, "area": box[2] * box[3], "iscrowd": 0}
                )
                entries.append({"image_id": index, "category_id": int(class_id) + 1, "bbox": box, **extra})
    images = [{"id": index, "file_name": f"{index}.jpg", "width": 640, "height": 640} for index in range(count)]
    categories = [{"id": index + 1, "name": f"plant {index}"} for index in range(10)]
    (folder / "gt.json").write_text(
        json.dumps({"info": {}, "images": images, "annotations": labels, "categories": categories})
    )
    (folder / "pred.json").write_text(json.dumps(results))


@kept
def mosaic(folder: Path, side: int) -> None:
    """A JPEG-compressed GeoTIFF of drawn scenes, at the bundled model's 1.3 mm a pixel."""
    import rasterio

    scenes = [draw_scene(np.random.default_rng(seed), 512, 512)[0][..., ::-1].transpose(2, 0, 1) for seed in range(7)]
    form = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"}
    place = "EPSG:32631", rasterio.Affine(0.0013, 0, 612_000, 0, -0.0013, 5_654_000)
    with rasterio.open(folder / "field.tif", "w", "GTiff", side, side, 3, *place, "uint8", **form) as file:
        for number, (_, window) in enumerate(file.block_windows()):
            file.write(scenes[number % 7][:, : window.height, : window.width], window=window)


@kept
def strips(folder: Path, count: int) -> None:
    """Photos of 512x32, which cost little to detect in, so that only their number counts."""
    data = cv2.imencode(".jpg", draw_scene(np.random.default_rng(0), 512, 512)[0][240:272])[1].tobytes()
    for index in range(count):
        (folder / f"{index:06d}.jpg").write_bytes(data)


@kept
def video(folder: Path, frames: int) -> None:
    ground = np.vstack([draw_scene(np.random.default_rng(seed), 640, 480)[0] for seed in (0, 1, 2, 3, 0)])
    writer = cv2.VideoWriter(str(folder / "pass.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
    for top in -20 * np.arange(frames) % (4 * 480):
        writer.write(ground[top : top + 480])
    writer.release()


@kept
def untrained(folder: Path, name: str) -> None:
    """One of `cfg/`, with seeded starting weights. It finds nothing, so only the network is timed."""
    import torch

    from bindweed_cli.darknet.network import read_network
    from bindweed_cli.training.module import DarknetModule

    torch.manual_seed(0)
    cfg = shutil.copyfile(Path(__file__).parent.parent / f"cfg/{name}.cfg", folder / "net.cfg")
    (folder / "net.weights").write_bytes(DarknetModule(read_network(cfg)).dump_weights().to_bytes())
