import cv2
import numpy as np
import pytest
from samples import assert_same_rows, random_weights, table, write

import bindweed_cli
from bindweed_cli.darknet.network import read_network


@pytest.mark.skipif(
    not cv2.__version__.startswith("4."), reason="needs OpenCV 4, whose Darknet loader is the reference; CI has it"
)
def test_yolov4_tiny_gives_opencvs_boxes(shared):
    # OpenCV has only plain IoU suppression.
    write("a.cfg", (shared / "darknet/cfgs/yolov4-tiny.cfg").read_text().replace("nms_kind=greedynms", ""))
    write("a.weights", random_weights(read_network("a.cfg")).to_bytes())
    image = cv2.resize(cv2.imread(str(shared / "darknet/photos/dog.png")), (416, 416))
    net = cv2.dnn.readNetFromDarknet("a.cfg", "a.weights")
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True))
    rows = np.vstack(net.forward(net.getUnconnectedOutLayersNames()))
    threshold = float(np.sort(rows[:, 5:], axis=None)[-400:-398].mean())
    box, classes = np.nonzero(rows[:, 5:] > threshold)
    scores, cxcywh = rows[box, 5 + classes], rows[box, :4].astype(float)
    xywh = np.hstack([cxcywh[:, :2] - cxcywh[:, 2:] / 2, cxcywh[:, 2:]]) + np.array([5, 5, 0, 0])
    kept = list(cv2.dnn.NMSBoxesBatched(xywh.tolist(), scores.tolist(), classes.tolist(), 0, 0.45))
    assert len(kept) > 20
    found = bindweed_cli.load("a.cfg", "a.weights")(image, threshold)
    assert_same_rows(table(found), np.column_stack([classes, scores, cxcywh])[kept], 1e-3)
