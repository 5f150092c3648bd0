import json

import cv2
import numpy as np
import pytest
from samples import assert_same_rows, blob_model, json_table, write

from bindweed_cli import BindweedError
from bindweed_cli import darknet_py as darknet


def image_of(bgr):
    image = darknet.make_image(bgr.shape[1], bgr.shape[0], 3)
    darknet.copy_image_from_bytes(image, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB).tobytes())
    return image


def test_a_script_gets_darknets_detections(shared):
    stem = shared / "darknet/models/mobilenetv2-yolov3-nano-voc/mobilenetv2-yolov3-nano-voc"
    network, names, _ = darknet.load_network(f"{stem}.cfg", write("a.data", f"names={stem}.names"), f"{stem}.weights")
    for recorded in json.loads((shared / "darknet/real" / stem.name / "resize.out.json").read_text()):
        image = image_of(cv2.imread(str(shared / "darknet" / recorded["filename"])))
        found = darknet.detect_image(network, names, image, thresh=0.25)
        darknet.free_image(image)
        size = (image.w, image.h) * 2
        rows = [[names.index(name), float(percent) / 100, *np.divide(box, size)] for name, percent, box in found]
        assert_same_rows(rows, json_table(recorded), 2e-4)
        assert [one[1] for one in found] == sorted(one[1] for one in found)


@pytest.fixture
def blobs():
    return darknet.load_network(str(blob_model()), str(write("a.data", "names=blobs.names")), "blobs.weights", 1)


def test_it_stretches_whatever_the_cfg_says_and_draws_and_prints(blobs, capsys):
    network, names, colours = blobs
    assert (darknet.network_width(network), darknet.network_height(network), names) == (256, 256, ["beet", "weed"])
    bgr = np.zeros((128, 256, 3), np.uint8)
    bgr[64:68, 32:40, 1] = 255
    found = darknet.detect_image(network, names, image_of(bgr))
    assert found == [("weed", "99.99", pytest.approx((36, 66, 16, 8)))]
    assert darknet.bbox2points(found[0][2]) == (28, 62, 44, 70)
    assert darknet.draw_boxes(found, bgr, colours) is bgr
    assert tuple(bgr[70, 44]) == colours["weed"]
    darknet.print_detections(found)
    darknet.print_detections(found, coordinates=True)
    place = "    (left_x: 36   top_y:  66   width:   16   height:  8)"
    assert capsys.readouterr().out == f"\nObjects:\nweed: 99.99%\n\nObjects:\nweed: 99.99%{place}\n"


def test_nms_is_the_scripts_own(blobs):
    bgr = np.zeros((256, 256, 3), np.uint8)
    bgr[64:72, 32:48, 1] = 255  # two boxes, whose IoU is a third
    assert [len(darknet.detect_image(*blobs[:2], image_of(bgr), nms=nms)) for nms in (0.45, 0.3, 0)] == [2, 1, 2]


def test_bytes_of_another_size_are_refused():
    with pytest.raises(BindweedError, match="takes 48 bytes, not 12"):
        darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), bytes(12))
