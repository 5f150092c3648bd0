from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from draw_scenes import soil
from samples import assert_same_rows, blob_model, stamped, table, write

from bindweed_cli import BindweedError, Boxes, Masks, TiledDetector, load
from bindweed_cli.core.masks import Leaves
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights
from bindweed_cli.detect import results
from bindweed_cli.model import record

CFG = """[net]
width=256
height=256
channels=3
letter_box=1
[conv]
filters=3
size=2
stride=2
activation=relu
[conv]
filters=3
activation=linear
[route]
layers=0
[conv]
filters=7
size=4
stride=4
activation=linear
[yolo]
classes=2
anchors=16,16
"""
BEET, WEED = (255, 0, 0), (0, 255, 0)


@pytest.fixture
def model():
    """Write a model with exact answers: blue pixels are beet, and green ones weed. Each green 8 px cell gets a box."""
    colours = np.eye(3)[:, :, None, None] * np.full((2, 2), 0.25)
    logits = np.array([[0, 0, 0], [0, 0, 10], [0, 10, 0]])[:, :, None, None]
    boxes = np.zeros((7, 3, 4, 4))
    boxes[4, 1] = 40 / 16
    layers = {0: ([0, 0, 0], colours), 1: ([5, 0, 0], logits), 3: ([0, 0, 0, 0, -24, -9, 9], boxes)}
    weights = {index: ConvolutionWeights(np.float32(b), None, np.float32(k)) for index, (b, k) in layers.items()}
    write("a.weights", Weights(weights).to_bytes()), write("a.names", "beet\nweed\n")
    return write("a.cfg", stamped(CFG, 0.5))


def field(width, height):
    """Return discs of both classes, and their true class map."""
    image, truth, rng = (
        np.zeros((height, width, 3), np.uint8),
        np.zeros((height, width), np.uint8),
        np.random.default_rng(0),
    )
    for number, centre in enumerate(rng.integers(0, (width, height), (14, 2)).tolist()):
        cv2.circle(image, centre, min(width, height) // 12, (BEET, WEED)[number % 2], -1)
        cv2.circle(truth, centre, min(width, height) // 12, 1 + number % 2, -1)
    return image, truth


def agreement(found, truth):
    return ((found == truth) & (truth > 0)).sum() / ((found > 0) | (truth > 0)).sum()


@pytest.mark.parametrize("size", [(256, 256), (1001, 667), (333, 1500)])
@pytest.mark.parametrize("tile", [None, 200, 500])
def test_the_class_map_lies_on_the_photos_leaves(model, size, tile, monkeypatch):
    monkeypatch.setattr(record, "_WINDOW", 512)
    image, truth = field(*size)
    detector = TiledDetector(load(model), tile) if tile else load(model)
    masks = detector.segment(image)
    assert agreement(masks.class_map, truth) > (0.9 if tile == 200 or size[0] != 333 else 0.8)
    np.testing.assert_allclose(masks.cover, [(truth == 1).mean(), (truth == 2).mean()], rtol=0.08)
    assert_same_rows(table(masks.boxes), table(detector(image)), 1e-6)


def test_each_leaf_pixel_belongs_to_at_most_one_plant():
    class_map = np.zeros((10, 20), np.uint8)
    class_map[:, :10], class_map[2:4, 2:4], class_map[6:8, 6:8], class_map[:5, 15:] = 1, 2, 2, 1
    leaves = Leaves(np.uint8(255) * (class_map > 0), class_map, (20, 10))
    # A beet with a weed and a smaller beet on it, and a weed whose pixels were called beet.
    corners = np.array([[0, 0, 10, 10], [1, 1, 5, 5], [0, 8, 2, 10], [14, 0, 20, 10]]) / (20, 10, 20, 10)
    masks = Masks(Boxes.of(corners, [0, 1, 0, 1]), leaves, (20, 10), 2)
    assert (masks.leaf_areas * 200).round().tolist() == [100 - 4 - 4 - 4, 4, 4, 25]
    assert np.argwhere(masks.of_plant(1)).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]
    assert masks.resized((40, 20)).of_plant(-1).shape == (20, 40)


@pytest.mark.parametrize("form", [(), ("--fp16",), ("--int8", "photos")])
def test_an_export_runs_its_branch_only_for_masks(bindweed, model, form):
    image, truth = field(256, 192)
    cv2.imwrite(str(write("photos/a.png")), image)
    bindweed("export", model, "-o", "a.onnx", *form)
    onnx.checker.check_model("a.onnx")
    assert [node.op_type for node in onnx.load("a.onnx").graph.node].count("Conv") == 2
    assert agreement(load("a.onnx").segment(image).class_map, truth) > 0.9


def test_a_branch_that_darknet_trained_gives_no_masks(bindweed, model):
    with pytest.raises(BindweedError, match="no masks"):
        load(write(model, CFG)).segment(field(64, 64)[0])
    assert "no masks" in bindweed.error("detect", write("a.png"), "--model", blob_model(), "--masks")


def test_detect_writes_masks_that_map_scores_as_the_model(bindweed, model, monkeypatch):
    image, truth = field(512, 384)
    truth[:, 256:][truth[:, 256:] == 1] = 0
    cv2.imwrite(str(write("set/images/a.png")), image)
    cv2.imwrite(str(write("set/masks/a.png")), np.array([0, 2, 1], np.uint8)[truth])
    write("set/classes.txt", "weed\nbeet\n")
    monkeypatch.setattr(results, "why_unusable", lambda *_, **__: None)  # flat discs give exact answers
    bindweed("detect", "set/images", "--model", model, "--masks")
    found = cv2.imread("predictions/masks/a.png", cv2.IMREAD_UNCHANGED)
    assert np.array_equal(found, load(model).segment(image).class_map)
    assert np.abs(cv2.imread("predictions/a.jpg")[found == 1].mean(axis=0) - BEET).max() > 50
    boxes = len(Path("predictions/a.txt").read_text().splitlines())
    for source in (("--model", model), ("--pred", "predictions", "--thresh", 0.5)):
        weed, beet = bindweed.json("map", "--gt", "set", *source)["classes"]
        for scored, ours, theirs in ((beet, found == 1, truth == 1), (weed, found == 2, truth == 2)):
            assert scored["mask_iou"] == pytest.approx((ours & theirs).sum() / (ours | theirs).sum())
            assert scored["cover_bias"] == pytest.approx(ours.mean() - theirs.mean())
            assert scored["cover_error"] == abs(scored["cover_bias"])
        assert (weed["count_bias"], beet["count_error"]) == (boxes - weed["labels"], beet["labels"])
    assert "mask IoU" in bindweed("map", "--gt", "set", "--model", model).stdout


def test_map_shows_what_the_models_own_threshold_gives(bindweed):
    image = soil(np.random.default_rng(0), 256, 256).clip(0, 255).astype(np.uint8)
    image[64:72, 64:72] = 0, 140, 0  # scores 0.12, where the model's threshold is 0.5
    cv2.imwrite(str(write("set/a.png")), image)
    write("set/a.txt", f"1 {68 / 256} {68 / 256} 0.0625 0.0625"), write("set/classes.txt", "beet\nweed\n")
    call = ("map", "--gt", "set", "--model", blob_model())
    scores = bindweed.json(*call)
    assert (scores["recall"], scores["model_threshold"], scores["at_model_threshold"]["recall"]) == (1, 0.5, 0)
    assert bindweed(*call).stdout.split("own threshold, 0.5")[1].splitlines()[3].split() == [
        "weed",
        "0.000",
        "0.000",
        "1.00",
        "-1.00",
    ]
