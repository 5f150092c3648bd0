from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from samples import write

from bindweed_cli import Boxes
from bindweed_cli.core.masks import Leaves, Masks
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.spray.savings import leaf_savings


@pytest.fixture
def field():
    """An L of leaves, two lanes of four wide and 0.48 of the photo long. Its foot is a quarter of that."""
    leaf = np.zeros((400, 400), np.uint8)
    leaf[0:192, 0:100] = leaf[144:192, 0:200] = 1
    write("set/classes.txt", "beet\nweed"), write("set/labels/a.txt", "1 .25 .24 .5 .48")
    write("set/images/a.png", cv2.imencode(".png", np.zeros((400, 400, 3), np.uint8))[1].tobytes())
    write("set/masks/a.png", cv2.imencode(".png", 2 * leaf)[1].tobytes())
    return leaf


@pytest.mark.parametrize("false_alarm", [False, True])
def test_leaves_are_compared_with_the_least_that_boxes_need(field, false_alarm):
    boxes = Boxes.of([(0, 0, 0.5, 0.48), (0.75, 0.8, 1, 1)], [1, 1], [0.9, 0.4])[: 1 + false_alarm]
    masks = Masks(boxes, Leaves(255 * field, np.full((400, 400), 2), (400, 400)), (400, 400), 2)
    detector = SimpleNamespace(require_masks=lambda: None, needed_size=lambda size: size, segment=lambda *_: masks)
    savings = {one.nozzles: one[1:] for one in leaf_savings(detector, Reader().load(["set"]), [1], 0.3)}
    leaves = 0.25 * (0.48 + 0.12) + 0.05 * false_alarm  # a box that holds no leaf is sprayed whole
    assert savings[4] == pytest.approx((1, 0.24, leaves, 1 - leaves / 0.24), abs=0.005)


def test_leaves_need_a_model(bindweed, field):
    assert "--model" in bindweed("map", "--gt", "set", "--pred", "set/labels", "--spray", "--leaves", status=2).stderr
