"""Timings taken inside one process, a peer's or ours, for speed.py. Each prints JSON as its last line.

python benchmarks/peers.py JOB ARGUMENT...
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2

sys.modules.setdefault("openvino_telemetry", None)  # or OpenVINO would report to its maker


def frame_ms(work: Callable[[object], object], folder: str) -> float:
    """Return the median time for a frame in memory, over a folder's photos."""
    times = []
    for path in sorted(Path(folder).glob("*.jpg")):
        frame, start = cv2.imread(str(path)), time.perf_counter()
        work(frame)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def bindweed_frame(folder: str, model: str, tile: str = "") -> float:
    import bindweed_cli

    return frame_ms(bindweed_cli.load(model, tile=int(tile) if tile else None), folder)


def decoding_and_network(folder: str) -> float:
    """Return the ms a photo of the two steps that one look cannot skip, on every core."""
    import numpy as np

    from bindweed_cli.core.parallel import in_streams
    from bindweed_cli.imaging.images import read_reduced
    from bindweed_cli.model.locating import locate_model
    from bindweed_cli.model.runner import Runner

    runner = Runner(locate_model("beet-int8").read_bytes(), "the model", "cpu", 1)
    photos, fitted = list(Path(folder).glob("*.jpg")), np.zeros((352, 512, 3), np.uint8)
    start = time.perf_counter()
    for _ in in_streams(lambda photo: (read_reduced(photo, runner.record.working_size), runner([fitted])), photos):
        pass
    return 1000 * (time.perf_counter() - start) / len(photos)


def yolo26n(folder: str, width: str, height: str) -> tuple[float, float]:
    """Return the ms for a frame, and for a photo of a folder, on OpenVINO. It is warm, and writes nothing.

    Its released weights cannot be fetched everywhere. It has no NMS, so random ones cost the same.
    """
    from ultralytics import YOLO

    size, exported = [int(height), int(width)], Path(f"yolo26n_{width}_openvino_model")
    if not exported.exists():
        Path(YOLO("yolo26n.yaml").export(format="openvino", imgsz=size)).rename(exported)
    predict = partial(YOLO(exported, task="detect").predict, imgsz=size, verbose=False)
    frame, start = frame_ms(predict, folder), time.perf_counter()
    count = sum(1 for _ in predict(folder, stream=True))
    return frame, 1000 * (time.perf_counter() - start) / count


def opencv_frame(folder: str, cfg: str, side: str) -> float:
    model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, str(Path(cfg).with_suffix(".weights"))))
    model.setInputParams(1 / 255, (int(side), int(side)), swapRB=True)
    return frame_ms(lambda frame: model.detect(frame, 0.25, 0.45), folder)


def coco(library: str, labels: str, results: str) -> float:
    if library == "hotcoco":
        from hotcoco import COCO, COCOeval
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    truth = COCO(labels)
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return float(scoring.stats[0])


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
