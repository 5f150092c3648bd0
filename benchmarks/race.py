"""Training from scratch against the clock: bindweed for 5 minutes, and ultralytics' YOLO11n for 15.

python benchmarks/race.py DATA FOLDER PEERS

Both run at once, on a core each, choose their checkpoint on beet/valid, and are scored by `bindweed map`.
"""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from inputs import BINDWEED, run

OURS = "--init", "none", "--minutes", 5
PEER = """
import shutil
from pathlib import Path
from matplotlib.font_manager import findfont
from ultralytics import YOLO, utils
shutil.copy(findfont("DejaVu Sans"), utils.USER_CONFIG_DIR / "Arial.ttf")  # or it would try to download one
common = dict(imgsz=512, project=Path("peer").resolve(), exist_ok=True)
model = YOLO("yolo11n.yaml")
model.train(data="set/data.yaml", time=0.25, batch=8, pretrained=False, cache="ram", plots=False, name="run", **common)
best = YOLO("peer/run/weights/best.pt")
best.predict("set/valid/images", conf=0.005, save_txt=True, save_conf=True, name="found", **common)
"""


def main(data: Path, folder: Path, peers: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    run(BINDWEED, "data", "convert", data / "beet", "--to", "yolo", "--out", "set", cwd=folder)
    for stale in folder.glob("peer/found/labels/*.txt"):  # ultralytics appends to them
        stale.unlink()
    shutil.rmtree(folder / "ours", ignore_errors=True)
    calls = [
        [peers / "ultralytics/bin/python", "-c", PEER],
        [BINDWEED, "train", "set", *OURS, "--out", "ours"],
    ]
    pinned = [("taskset", "-c", core, *call) for core, call in zip(cycle(sorted(os.sched_getaffinity(0))), calls)]
    with ThreadPoolExecutor() as pool:
        costs = list(pool.map(lambda call: run(*call, cwd=folder), pinned))
    print("| Trained from scratch | Minutes | mAP50 | beet | weed |\n|---|---|---|---|---|")
    for name, cost, source in zip(
        ("YOLO11n", "bindweed"), costs, (("--pred", "peer/found/labels"), ("--model", "ours")), strict=True
    ):
        scores = json.loads(run(BINDWEED, "map", "--gt", "set", *source, "--json", cwd=folder).output)
        aps = [f"{one:.3f}" for one in (scores["map"], *(each["ap"] for each in scores["classes"]))]
        print(f"| {name} | {cost.seconds / 60:.1f} | {' | '.join(aps)} |")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
