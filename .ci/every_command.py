"""Make one real call of every command, and of `darknet_py`, with the bindweed that this Python has installed.

python .ci/every_command.py DATA, in an empty folder
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import rasterio

import bindweed_cli
from bindweed_cli import darknet_py
from bindweed_cli.commands.detector import command as detector
from bindweed_cli.commands.main import COMMANDS

BINDWEED = Path(sys.executable).with_name("bindweed")
CALLS = """
doctor
detect a.jpg
detect beet.cfg beet.weights a.jpg -dont_show
map --gt set --model beet --report scores
count set --model beet --out counts.csv
synth set --out synthetic --count 4
anchors set --plot anchors.png
cfg --arch swift --size 96 -o small.cfg
info beet
export beet -o exported.onnx
data check set
data convert set --to coco --out coco
data split set --out parts
prelabel set --out picked --count 2
train set --out model --steps 2 --size 128
twostage train set --out two --steps 2 --size 128 --backbone paper --crop sugar_beet
twostage score set --model two
survey field.tif --model beet --out survey
prescribe survey --boundary field.geojson --spray weed --rate 200 --out map
spray pass.avi --model beet --nozzles 4 --width 0.6 --offset 0.8
partial beet.cfg beet.weights beet.conv.3 3
detector test obj.data beet.cfg beet.weights a.jpg
detector demo obj.data beet.cfg beet.weights pass.avi -dont_show
detector map obj.data beet.cfg beet.weights
detector valid obj.data beet.cfg beet.weights
detector recall obj.data beet.cfg beet.weights
detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
detector train obj.data short.cfg
""".strip().splitlines()


def write_inputs(data: Path) -> None:
    package = Path(bindweed_cli.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not an installed bindweed"
    photos = sorted((data / "beet/valid").glob("*.jpg"))[::3]
    Path("set").mkdir()
    for path in (data / "beet/obj.names", *photos, *(photo.with_suffix(".txt") for photo in photos)):
        shutil.copy(path, "set")
    for suffix in ("cfg", "weights", "names"):
        shutil.copy(package / f"weights/beet.{suffix}", ".")
    shutil.copy(photos[0], "a.jpg")
    Path("list.txt").write_text("".join(f"set/{photo.name}\n" for photo in photos))
    Path("obj.data").write_text("classes=2\ntrain=list.txt\nvalid=list.txt\nnames=beet.names\nbackup=backup\n")
    short = {"width": 96, "height": 96, "batch": 2, "subdivisions": 1, "max_batches": 2}
    cfg = (package / "cfg/swift.cfg").read_text()
    Path("short.cfg").write_text(re.sub(rf"(?m)^({'|'.join(short)})=.*", lambda key: f"{key[1]}={short[key[1]]}", cfg))

    ground = np.vstack([cv2.imread(str(photo)) for photo in photos[:2]])
    video = cv2.VideoWriter("pass.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (512, 384))
    for top in range(400, 0, -20):
        video.write(ground[top : top + 384])
    video.release()
    place = rasterio.Affine(0.0013, 0, 500_000, 0, -0.0013, 0)  # 3 degrees east, on the equator
    with rasterio.open("field.tif", "w", "GTiff", 512, 1024, 3, "EPSG:32631", place, "uint8") as file:
        file.write(ground.transpose(2, 0, 1)[::-1])
    ring = [[3, 0], [3.000005, 0], [3.000005, -0.00001], [3, -0.00001], [3, 0]]
    Path("field.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))


def open_the_labelling_page() -> None:
    call = [BINDWEED, "label", "set", "--out", "labelled", "--no-browser"]
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
            assert b"<script" in opener.open(address, timeout=60).read()
        finally:
            server.terminate()


def detect_as_darknet_py() -> None:
    network, names, _ = darknet_py.load_network("beet.cfg", "obj.data", "beet.weights")
    image = darknet_py.make_image(512, 512, 3)
    darknet_py.copy_image_from_bytes(image, cv2.imread("a.jpg")[..., ::-1].tobytes())
    assert "sugar_beet" in [name for name, _, _ in darknet_py.detect_image(network, names, image)]


if __name__ == "__main__":
    calls = list(map(shlex.split, CALLS))
    assert {"label", *(call[0] for call in calls)} == set(COMMANDS)
    assert {call[1] for call in calls if call[0] == "detector"} == set(detector.commands)
    write_inputs(Path(sys.argv[1]))
    for call in calls:
        result = subprocess.run([BINDWEED, *call], capture_output=True, text=True)
        assert result.returncode == 0, f"bindweed {shlex.join(call)}\n{result.stdout}{result.stderr}"
    open_the_labelling_page()
    detect_as_darknet_py()
    print(f"{len(calls) + 2} calls work.")
