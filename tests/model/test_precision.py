import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, random_weights, stamped, write

from bindweed_cli.darknet.architectures import write_cfg
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.model.export.graph import Graph
from bindweed_cli.model.export.packed_graph import PackedGraph
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import open_session

EXAMPLES = ROOT / "examples/drawn"


@pytest.mark.slow
def test_int8_keeps_its_scores_and_reports_both(bindweed):
    report = bindweed.json("export", "beet", "-o", "int8.onnx", "--int8", EXAMPLES)
    assert report["float"]["map"] > 0.8
    assert report["int8"]["map"] == pytest.approx(report["float"]["map"], abs=0.03)
    assert Path("int8.onnx").stat().st_size < (ROOT / "weights/beet.weights").stat().st_size / 3
    scores = {
        one["confidence"]
        for frame in bindweed.json("detect", EXAMPLES, "--model", "int8.onnx")
        for one in frame["objects"]
    }
    assert len(scores) > 30


@pytest.mark.slow
def test_int8_needs_no_labels(bindweed):
    shutil.copy(EXAMPLES / "drawn_0.jpg", write("photos/a.jpg"))
    assert bindweed.json("export", "beet", "-o", "int8.onnx", "--int8", "photos")["int8"]["map"] is None
    assert bindweed.json("map", "--gt", EXAMPLES, "--model", "int8.onnx")["map"] > 0.8


@pytest.mark.slow
def test_the_bundled_forms_of_one_model_agree(bindweed, shared):
    call = ("map", "--gt", shared / "data/beet", "--model")
    cfg, exported, int8, proposed = (
        bindweed.json(*call, one)["map"] for one in (ROOT / "weights/beet.cfg", "beet", "beet-int8", "proposed")
    )
    assert exported == pytest.approx(cfg, abs=1e-6)
    assert int8 > exported - 0.005
    assert proposed > 0.6


def test_half_precision_scores_like_float(bindweed):
    bindweed("export", "beet", "-o", "half.onnx", "--fp16")
    bindweed("export", "beet", "-o", "float.onnx")
    half, full = (
        bindweed.json("map", "--gt", EXAMPLES, "--model", name)["map"] for name in ("half.onnx", "float.onnx")
    )
    assert half == pytest.approx(full, abs=0.005)


def test_an_export_replaces_only_its_own_earlier_file(bindweed):
    theirs = write("theirs.onnx", (ROOT / "weights/beet-int8.onnx").read_bytes())
    assert "not this command's earlier output" in bindweed.error("export", "beet", "-o", theirs)
    assert theirs.read_bytes() == (ROOT / "weights/beet-int8.onnx").read_bytes()
    bindweed("export", "beet", "-o", "ours.onnx"), bindweed("export", "beet", "-o", "ours.onnx", "--size", 320)


@pytest.mark.parametrize("shape", [(2, 64, 96), (1, 32, 32)])
def test_the_graph_that_is_arranged_for_int8_does_the_same_arithmetic(shape):
    network = parse_network(stamped(write_cfg("swift", 3, (96, 96))))
    weights, record = random_weights(network), Record.of(network, ("a", "b", "c"))
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert PackedGraph.suits(network)
    plain, packed = (
        open_session(layout(network, weights, np.float32).with_heads(record).SerializeToString(), "", "cpu", 1)
        for layout in (Graph, PackedGraph)
    )
    assert plain.get_outputs()[-1].name == "mask_logits"
    for ours, theirs in zip(packed.run(None, {"image": pixels}), plain.run(None, {"image": pixels}), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
