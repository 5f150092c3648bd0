import ast
import re
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from samples import ROOT, SMALL_CFG, TINY_NETS, assert_same_rows, random_weights, table, write

from bindweed_cli import BindweedError, Boxes, TiledDetector, load, read_photo
from bindweed_cli.core.boxes import corners_from_centres, iou
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.model.suppression import best_class_only

SCENE = ROOT / "examples/drawn/drawn_0.jpg"
GAUSSIAN_CFG = SMALL_CFG.replace("filters=21", "filters=33").replace("[yolo]", "[Gaussian_yolo]\nscale_x_y=1.2")
needs_opencv_5 = pytest.mark.skipif(cv2.__version__ < "5", reason="is about OpenCV 5")


@pytest.fixture(scope="module")
def portable(bindweed, tmp_path_factory):
    path = tmp_path_factory.mktemp("portable") / "model.onnx"
    bindweed("export", "beet", "-o", path, "--portable", "--size", "384x256")
    return path


def in_onnxruntime(path, blob):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(["output0"], {"images": blob})[0]


def in_opencv(path, blob):
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(blob)
    return net.forward()


def in_openvino(path, blob):
    sys.modules.setdefault("openvino_telemetry", None)  # or the import would report to its maker
    core = pytest.importorskip("openvino").Core()
    return core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(blob)[0]


def in_ncnn(path, blob):
    ncnn, pnnx = pytest.importorskip("ncnn"), pytest.importorskip("pnnx")
    subprocess.run([pnnx.EXEC_PATH, path, "fp16=0"], check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
    net.load_param(str(path.with_suffix(".ncnn.param"))), net.load_model(str(path.with_suffix(".ncnn.bin")))
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(blob[0]).clone())
        return np.array(extractor.extract("out0")[1])[None]


@pytest.mark.parametrize(
    "runtime", [in_onnxruntime, pytest.param(in_opencv, marks=needs_opencv_5), in_openvino, in_ncnn]
)
def test_other_runtimes_give_our_boxes(portable, runtime):
    image = cv2.resize(read_photo(SCENE), (384, 256))
    slots = runtime(portable, cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True))[0].T
    slots = slots[slots[:, 4:].max(axis=1) > 0.3]
    found = Boxes.of(corners_from_centres(slots[:, :4]) / ((384, 256) * 2), slots[:, 4:].argmax(1), slots[:, 4:].max(1))
    expected = load("beet", tile=512)(image, 0.3)
    assert len(expected) > 3
    assert_same_rows(table(best_class_only(found.clipped(), limit=0.45)), table(expected), 1e-3)


@needs_opencv_5
def test_the_manuals_example_prints_our_boxes(bindweed, capsys):
    bindweed("export", "beet", "-o", "model.onnx", "--portable", "--size", 512)
    # At exactly twice the input, OpenCV's resizing and ours give the same pixels.
    cv2.imwrite("img.jpg", cv2.resize(read_photo(SCENE), (1024, 682)))
    example = re.search(r"```python\n(import cv2.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]
    exec(example)
    rows = np.array([line.split() for line in capsys.readouterr().out.splitlines()], float)
    expected = load("model.onnx", tile=1024)(read_photo("img.jpg"), 0.4)
    assert rows[:, 0].tolist() == expected.classes.tolist() != []
    assert iou(np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]), expected.pixels(1024, 682)).min() > 0.95


def test_it_describes_itself_as_other_tools_expect(portable):
    model = onnx.load(portable)
    about = {one.key: one.value for one in model.metadata_props}
    assert ast.literal_eval(about["names"]) == {0: "sugar_beet", 1: "weed"}
    assert ast.literal_eval(about["imgsz"]) == [256, 384]
    assert load(portable).record.threshold == load("beet").record.threshold
    onnx.checker.check_model(model, full_check=True)


def test_a_fixed_input_takes_photos_of_any_shape_and_tiles(portable):
    image, detector = read_photo(SCENE), load(portable)
    assert len(detector(image[:, :200]))
    whole, tiled = load("beet", tile=512)(image, 0.6), TiledDetector(detector, 384)(image, 0.3)
    assert np.median(iou(whole.xyxy[:, None], tiled.xyxy).max(axis=1)) > 0.8


def assert_portable_equals_cfg(bindweed, cfg):
    bindweed("export", cfg, "-o", "a.onnx", "--portable")
    image = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    expected = load(cfg)(image, 0.05)
    assert len(expected)
    assert_same_rows(table(load("a.onnx")(image, 0.05)), table(expected), 1e-3, threshold=0.05)


@pytest.mark.parametrize("name", TINY_NETS[1:])
def test_every_kind_of_head_is_decoded_in_the_graph(bindweed, shared, name):
    assert_portable_equals_cfg(bindweed, shared / f"darknet/tiny/{name}/net.cfg")


def test_a_gaussian_head_is_a_yolo_head_less_its_uncertainty(bindweed):
    weights = random_weights(parse_network(GAUSSIAN_CFG))
    head = weights.convolutions[2]
    doubts = np.array([1, 3, 5, 7]) + 11 * np.arange(3)[:, None]
    head.kernel[doubts], head.bias[doubts] = 0, np.log([1 / 9, 1 / 4, 3 / 7, 2 / 3])  # 0.1, 0.2, 0.3 and 0.4
    write("gaussian.weights", weights.to_bytes())
    assert_portable_equals_cfg(bindweed, write("gaussian.cfg", GAUSSIAN_CFG))
    weights.convolutions[2] = type(head)(np.delete(head.bias, doubts), None, np.delete(head.kernel, doubts, axis=0))
    write("plain.weights", weights.to_bytes()), write("plain.cfg", SMALL_CFG + "scale_x_y=1.2\n")
    image = read_photo(SCENE)
    assert_same_rows(
        table(load("gaussian.cfg")(image, 0.15)), table(load("plain.cfg")(image, 0.2)) * (1, 0.75, 1, 1, 1, 1), 1e-5
    )


def foreign(output, **about):
    """Write a 64 px model in ultralytics' form. Its output is this, times the first plane's first value over 114."""
    nodes = [
        helper.make_node("Slice", ["images", "start", "stop"], ["corner"]),
        helper.make_node("ReduceMax", ["corner"], ["padding"], keepdims=0),
        helper.make_node("Mul", ["padding", "values"], ["output0"]),
    ]
    values = np.float32([output]) * 255 / 114
    constants = {"start": np.zeros(4, np.int64), "stop": np.ones(4, np.int64), "values": values}
    graph = helper.make_graph(
        nodes,
        "foreign",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 64, 64])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, values.shape)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    about = {"names": "{0: 'crop', 1: \"cat's ear\"}", "imgsz": "[64, 64]", **about}
    helper.set_model_props(model, {key: value for key, value in about.items() if value})
    return write("foreign.onnx", model.SerializeToString())


COLUMNS = np.array(
    [[20, 26, 20, 20, 0.3, 0.9], [21, 26, 20, 20, 0, 0.8], [26, 26, 20, 20, 0, 0.7], [9, 9, 9, 9, 0.1, 0]]
).T
ROWS = [[10, 16, 30, 36, 0.9, 1], [16, 16, 36, 36, 0.7, 1], [0, 0, 0, 0, 0, 0]]
YOLOV5 = [[20, 26, 20, 20, 1, 0.3, 0.9], [21, 26, 20, 20, 0.9, 0, 0.9], [29, 26, 20, 20, 0.8, 0, 0.875]]
NMS = {"args": "{'batch': 1, 'nms': True}"}


def test_yolov5s_layout_gives_boxes_on_the_photo():
    found = load(foreign(YOLOV5, imgsz=None, stride="32"))(np.zeros((64, 128, 3), np.uint8))
    np.testing.assert_allclose(found.scores, [0.9, 0.7], atol=1e-5)
    np.testing.assert_allclose(found.pixels(128, 64), [[20, 0, 60, 40], [38, 0, 78, 40]], atol=1e-3)


def test_the_record_has_the_threshold_that_is_built_into_a_graph():
    assert load(foreign(ROWS)).record.score_floor == 0
    assert load(foreign(ROWS, **NMS)).record.score_floor == 0.25
    model = onnx.load("foreign.onnx")
    model.graph.node.append(helper.make_node("Greater", ["values", "conf"], ["kept"]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.4), "conf"))
    assert load(write("foreign.onnx", model.SerializeToString())).record.score_floor == 0.4


def test_no_score_exceeds_one():
    assert load(foreign([[10, 16, 30, 36, 1.004, 1]]))(np.zeros((64, 128, 3), np.uint8)).scores.tolist() == [1]


@pytest.mark.parametrize(("output", "about"), [(COLUMNS, {}), (ROWS, {"end2end": "True"}), (ROWS, NMS), (ROWS, {})])
def test_ultralytics_layouts_give_boxes_on_the_photo(output, about):
    detector = load(foreign(output, **about))
    found = detector(np.zeros((64, 128, 3), np.uint8))
    assert (detector.names, found.classes.tolist()) == (("crop", "cat's ear"), [1, 1])
    np.testing.assert_allclose(found.scores, [0.9, 0.7], atol=1e-5)
    np.testing.assert_allclose(found.pixels(128, 64), [[20, 0, 60, 40], [32, 0, 72, 40]], atol=1e-3)


@pytest.mark.parametrize(
    ("output", "about", "message"),
    [
        (COLUMNS, {"task": "obb"}, "obb model"),
        (ROWS, {"head": "RTDETRDecoder"}, "RTDETRDecoder model"),
        (COLUMNS, {"names": "crop, weed"}, "cannot be read"),
        (np.zeros((252, 7)), {}, "not a detector"),
    ],
)
def test_other_foreign_models_are_refused(output, about, message):
    with pytest.raises(BindweedError, match=message):
        load(foreign(output, **about))
