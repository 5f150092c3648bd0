"""Timings taken inside one process, the peers' or ours. Each prints JSON as its last line.

python benchmarks/peers.py JOB ARGUMENT...
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

PEER_SIZE = [352, 512]
sys.modules.setdefault("openvino_telemetry", None)  # or OpenVINO would report to its maker


def latency(work: Callable[[], object], repeats: int) -> dict[str, float]:
    times = []
    for _ in range(repeats + 5):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    times = sorted(times[5:])
    return {"p50": times[len(times) // 2], "p99": times[len(times) * 99 // 100]}


def yolo26n(precision: str, photo: Path) -> Callable:
    """Return its `predict`, on OpenVINO and at the size at which bindweed sees a 3:2 photo.

    Its released weights cannot be fetched everywhere. It has no NMS, so random ones cost the same.
    """
    from ultralytics import YOLO

    is_int8 = precision == "int8"
    exported = Path("yolo26n_int8_openvino_model" if is_int8 else "yolo26n_openvino_model")
    if not exported.exists():
        Path("calibration.yaml").write_text(f"train: {photo.parent}\nval: {photo.parent}\nnames: [beet, weed]\n")
        options = {"int8": True, "data": "calibration.yaml", "fraction": 0.1} if is_int8 else {}
        YOLO("yolo26n.yaml").export(format="openvino", imgsz=PEER_SIZE, **options)
    return partial(YOLO(exported, task="detect").predict, imgsz=PEER_SIZE, verbose=False)


def ultralytics_folder(folder: str, pictures: str, precision: str) -> float:
    first = min(Path(folder).glob("*.jpg"))
    predict = yolo26n(precision, first)
    predict(first)
    start = time.perf_counter()
    saving = {"save": pictures == "True", "save_txt": True, "project": Path("peer").resolve(), "exist_ok": True}
    return sum(1 for _ in predict(folder, stream=True, **saving)) / (time.perf_counter() - start)


def ultralytics_frame(photo: str, precision: str) -> dict[str, float]:
    import cv2

    predict, frame = yolo26n(precision, Path(photo)), cv2.imread(photo)
    return latency(lambda: predict(frame), 300)


def bindweed_masks(photo: str, model: str, repeats: str) -> dict[str, float]:
    import bindweed_cli

    detector, frame = bindweed_cli.load(model), bindweed_cli.read_photo(photo)
    return latency(lambda: detector.segment(frame).class_map, int(repeats))


def bindweed_frame(photo: str, model: str, repeats: str) -> dict[str, float]:
    import bindweed_cli

    detector, frame = bindweed_cli.load(model), bindweed_cli.read_photo(photo)
    return latency(lambda: detector(frame), int(repeats))


def decoding_and_network(folder: str) -> float:
    """Return the ms a photo of the two steps that no detector can skip, on every core."""
    import numpy as np

    from bindweed_cli.core.parallel import in_streams
    from bindweed_cli.imaging.images import read_reduced
    from bindweed_cli.model.locating import locate_model
    from bindweed_cli.model.runner import Runner

    runner = Runner(locate_model("beet-int8").read_bytes(), "the model", "cpu", 1)
    photos, fitted = sorted(Path(folder).glob("*.jpg")), np.zeros((*PEER_SIZE, 3), np.uint8)
    start = time.perf_counter()
    for _ in in_streams(lambda photo: (read_reduced(photo, runner.record.working_size), runner([fitted])), photos):
        pass
    return 1000 * (time.perf_counter() - start) / len(photos)


def opencv_frame(photo: str, cfg: str, side: str) -> dict[str, float]:
    import cv2

    model, frame = (
        cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, cfg.replace(".cfg", ".weights"))),
        cv2.imread(photo),
    )
    model.setInputParams(1 / 255, (int(side), int(side)), swapRB=True)
    return latency(lambda: model.detect(frame, 0.25, 0.45), 60)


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


def encode_jpegs(photo: str, count: str) -> float:
    import cv2

    cv2.setNumThreads(1)
    frame, start = cv2.imread(photo), time.perf_counter()
    for _ in range(int(count)):
        cv2.imencode(".jpg", frame)
    return time.perf_counter() - start


def read_labels(folder: str) -> int:
    return sum(len(path.read_text()) for path in Path(folder).glob("*.txt"))


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
