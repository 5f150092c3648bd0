import json
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import ROOT, assert_same_rows, blob_model, table

import bindweed_cli
from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.model import record
from bindweed_cli.model.fitting import darknet_resize
from bindweed_cli.model.locating import read_darknet_model
from bindweed_cli.model.metadata import stored_value
from bindweed_cli.model.suppression import suppress

SCENE = ROOT / "examples/drawn/drawn_0.jpg"


def as_darknet(model, **changes):
    return replace(model, record=replace(model.record, family="darknet", **changes)).to_onnx()


@pytest.fixture(scope="module")
def detector():
    return bindweed_cli.load()


@pytest.mark.parametrize("name", ["mobilenetv2-yolov3-nano-voc", "yolo-fastest-1.1", "yoloface-500k-v2"])
def test_pretrained_models_give_darknets_detections(shared, name):
    model = read_darknet_model(shared / f"darknet/models/{name}/{name}.cfg")
    detectors = {
        mode: Detector(as_darknet(model, letterbox=mode == "letterbox"), name) for mode in ("resize", "letterbox")
    }
    runs = json.loads((shared / f"darknet/real/{name}/detections.json").read_text())["runs"]
    assert len(runs) == 16
    for run in runs:
        found = detectors[run["mode"]](bindweed_cli.read_photo(shared / "darknet" / run["image"]), run["thresh"])
        assert_same_rows(
            table(found), [[one["class_id"], one["score"], *one["box"]] for one in run["detections"]], 0.0005
        )


def test_the_resize_is_darknets_without_its_dark_last_row(shared):
    recorded = np.load(shared / "darknet/resize.npz")
    for key in (key for key in recorded if key.startswith("src_")):
        source, expected = recorded[key], recorded[key.replace("src", "resize")]
        found = darknet_resize(source, expected.shape[:0:-1]).transpose(2, 0, 1) / 255
        np.testing.assert_allclose(found[:, :-1], expected[:, :-1], atol=1e-4)
    for height in range(100, 400):
        assert darknet_resize(np.full((height, 4, 3), 200, np.uint8), (4, 416)).min() == 200


@given(st.integers(0, 10**6), st.integers(0, 400))
def test_suppression_equals_opencvs(seed, count):
    rng = np.random.default_rng(seed)
    xywh = np.hstack([rng.random((count, 2)), rng.uniform(0.05, 0.4, (count, 2))])
    boxes = Boxes.of(
        np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]),
        rng.integers(0, 2, count),
        rng.permutation(count) / 512 + 0.01,
    )
    expected = cv2.dnn.NMSBoxesBatched(xywh.tolist(), boxes.scores.tolist(), boxes.classes.tolist(), 0, 0.45)
    for beta in (None, 1000):  # to that power, the distance between centres counts for nothing
        assert suppress(boxes, beta).scores.tolist() == boxes.scores[list(expected)].tolist()


def test_a_batch_equals_single_calls(detector):
    image = bindweed_cli.read_photo(SCENE)
    images = [image, image[:300, ::-1], image[:1, :1], image]
    for one, found in zip(images, detector.batch(images), strict=True):
        assert_same_rows(table(found), table(detector(one)), 1e-6)
    assert [len(one) for one in detector.batch(np.stack([image, image]))] == [len(detector(image))] * 2
    assert_same_rows(table(detector(cv2.cvtColor(image, cv2.COLOR_BGR2BGRA))), table(detector(image)), 0)


@pytest.mark.parametrize(
    "image", [None, np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), np.zeros((3, 9, 9), np.uint8)]
)
def test_a_wrong_array_is_named(detector, image):
    with pytest.raises(bindweed_cli.BindweedError, match="uint8 array"):
        detector(image)


@pytest.mark.parametrize("crop", [np.s_[:], np.s_[:, :300], np.s_[100:300]])
def test_boxes_stay_on_their_plants_whatever_the_photos_shape(detector, crop):
    image = np.full((512, 768, 3), 128, np.uint8)
    image[crop] = bindweed_cli.read_photo(SCENE)[crop]
    whole, part = detector(image, 0.5), detector(image[crop], 0.2)
    offset = (0, 100) * 2 if crop == np.s_[100:300] else 0
    corners = part.pixels(*image[crop].shape[1::-1]) + offset
    assert len(whole)
    assert np.median(np.abs(whole.pixels(768, 512)[:, None] - corners).max(axis=2).min(axis=1)) < 15


@pytest.mark.parametrize("tile", [None, 300])
def test_our_models_give_a_plant_one_class_at_any_threshold(detector, tile, monkeypatch):
    monkeypatch.setattr(record, "_WINDOW", 1024)
    found = (bindweed_cli.TiledDetector(detector, tile) if tile else detector)(bindweed_cli.read_photo(SCENE), 0.005)
    first, second = (found.xyxy[found.classes == one] for one in (0, 1))
    assert iou(first[:, None], second).max() <= 0.5


def test_a_darknet_model_keeps_both_classes_of_a_box():
    image = np.zeros((256, 256, 3), np.uint8)
    image[64:72, 64:72, 1] = 255
    model = read_darknet_model(blob_model())
    assert Detector(model.to_onnx(), "ours")(image, 1e-4).classes.tolist() == [1]
    assert Detector(as_darknet(model), "theirs")(image, 1e-4).classes.tolist() == [1, 0]


def test_the_bundled_model_finds_real_beet_and_weeds(shared, detector):
    valid = Reader().load([shared / "data/beet/valid"])
    found = [detector(bindweed_cli.read_photo(photo.path), 0.005) for photo in valid.photos]
    scores = bindweed_cli.score([valid.labels.of_photo(index) for index in range(len(found))], found, valid.names)
    assert detector.names == valid.names
    assert np.greater([one.ap for one in scores.classes], [0.94, 0.33]).all()


@pytest.mark.slow
def test_the_bundled_model_finds_another_cameras_beet(bindweed, shared):
    beet, _ = bindweed.json("map", "--gt", shared / "data/bonn", "--model", "beet-int8")["classes"]
    assert beet["ap"] > 0.6


def test_one_image_is_no_batch_and_a_percentage_no_threshold(detector):
    image = np.zeros((9, 9, 3), np.uint8)
    with pytest.raises(bindweed_cli.BindweedError, match="list of images"):
        detector.batch(image)
    with pytest.raises(bindweed_cli.BindweedError, match="from 0 to 1"):
        detector(image, 40)


@pytest.mark.parametrize(("min_zoom", "tile"), [(0.5, None), (0.5, 64), (1, None)])
def test_a_photo_takes_one_session(min_zoom, tile, monkeypatch):
    model = read_darknet_model(ROOT / "weights/beet.cfg")
    exported = replace(model, record=replace(model.record, min_zoom=min_zoom)).to_onnx()
    opened, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: opened.append(1) or session(*a, **k))
    Detector(exported, "beet", "cpu", tile=tile)(np.zeros((64, 64, 3), np.uint8))
    assert len(opened) == 1


@pytest.mark.parametrize("length", [0, 1, 127, 128, 20_000, 3_000_000])
def test_a_stored_value_is_the_one_that_onnx_wrote(length):
    model = onnx.ModelProto()
    onnx.helper.set_model_props(model, {"key": "v" * length, "later key": "other"})
    assert stored_value(model.SerializeToString(), "key") == b"v" * length
    assert stored_value(model.SerializeToString(), "none") == b""


@pytest.mark.parametrize("lost", [1, 2, 3, 4, 20_000])
def test_an_export_that_is_cut_short_is_named(lost):
    with pytest.raises(bindweed_cli.BindweedError, match="cut is not an ONNX model"):
        Detector((ROOT / "weights/beet-int8.onnx").read_bytes()[:-lost], "cut")


def test_load_states_the_crop():
    assert bindweed_cli.load(blob_model(), crops=["weed"]).record.weeds == [0]
    with pytest.raises(bindweed_cli.BindweedError, match="maize"):
        bindweed_cli.load(blob_model(), crops=["maize"])
