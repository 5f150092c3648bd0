import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from samples import SMALL_CFG, TINY_NETS, assert_same_rows, random_weights, stamped, table, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import numbered
from bindweed_cli.darknet.architectures import write_cfg
from bindweed_cli.darknet.layers import ACTIVATIONS
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.detect.detector import load
from bindweed_cli.model.decoding import decode_heads, scored_boxes
from bindweed_cli.model.export.graph import build_onnx
from bindweed_cli.model.locating import read_darknet_model
from bindweed_cli.model.record import Record
from bindweed_cli.model.suppression import suppress
from bindweed_cli.training.module import DarknetModule


def both_backends(network, weights, rgb):
    """Return every layer's output from ONNX Runtime and from torch, for (1, channels, height, width) from 0 to 1."""
    record, layers = Record.of(network, numbered(network.classes)), range(len(network.layers))
    pixels = rgb.transpose(0, 2, 3, 1)[..., ::-1] * 255
    session = onnxruntime.InferenceSession(
        build_onnx(network, weights, record, layers), providers=["CPUExecutionProvider"]
    )
    from_onnx = session.run(
        None, {"image": pixels.copy() if record.family == "darknet" else pixels.round().astype(np.uint8)}
    )
    module = DarknetModule(network).eval()
    module.load_weights(weights)
    assert module.dump_weights().to_bytes()[20:] == weights.first(len(layers)).to_bytes()[20:]
    with torch.no_grad():
        from_torch = module.layer_outputs(torch.from_numpy(rgb))
    return from_onnx, [from_torch[index].numpy() for index in layers]


@pytest.mark.parametrize("name", TINY_NETS)
def test_small_nets_match_darknet_layer_by_layer(shared, name):
    model, recorded = (
        read_darknet_model(shared / f"darknet/tiny/{name}/net.cfg"),
        np.load(shared / f"darknet/tiny/{name}/io.npz"),
    )
    network, record = model.network, model.record
    for outputs in both_backends(network, model.weights, recorded["input"].reshape(1, *network.input)):
        for index, output in enumerate(outputs):
            expected = recorded[f"head_input_{index}" if index in network.heads else f"layer_{index}"]
            np.testing.assert_allclose(output.ravel(), expected.ravel(), atol=1e-4, rtol=0, err_msg=f"layer {index}")
        if network.heads:
            slots = decode_heads([outputs[index][0] for index in network.heads], record, record.size, 0.25)
            boxes = scored_boxes(slots.corners / (record.size * 2), slots.scores, 0.25)
            assert_same_rows(table(suppress(boxes, record.nms_beta)), recorded["detections"], 1e-4)


@pytest.mark.parametrize("name", ["proposed", "swift"])
@pytest.mark.parametrize("shape", [(96, 96), (64, 160)])
def test_torch_and_onnx_agree_at_any_input_size(name, shape):
    network = parse_network(stamped(write_cfg(name, 3, (96, 96))))
    rgb = np.random.default_rng(0).integers(0, 256, (1, 3, *shape)).astype(np.float32) / 255
    for ours, theirs in zip(*both_backends(network, random_weights(network), rgb), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("groups", [1, 3])
def test_every_activation_equals_torchs(activation, groups):
    network = parse_network(
        f"[net]\nwidth=32\nheight=8\nchannels=3\n[conv]\nfilters=12\ngroups={groups}\nactivation={activation}"
    )
    rgb = np.random.default_rng(0).uniform(-12, 12, (1, 3, 8, 32)).astype(np.float32)
    np.testing.assert_allclose(*both_backends(network, random_weights(network), rgb), atol=1e-4)


@pytest.mark.slow
def test_public_cfgs_export_to_valid_onnx_with_darknets_shapes(shared):
    for path in sorted((shared / "darknet/cfgs").glob("*.cfg")):
        network = read_network(path)
        model = build_onnx(network, random_weights(network), Record.of(network, numbered(network.classes)))
        onnx.checker.check_model(model)
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        outputs = session.run(None, {"image": np.zeros((1, network.input.height // 32 * 32, 64, 3), np.float32)})
        assert [one.shape[1:3] for one in outputs] == [network.shape(index)[:2] for index in network.outputs], path


@pytest.fixture
def exported(bindweed):
    write("a.weights", random_weights(parse_network(SMALL_CFG)).to_bytes())
    write("a.names", "béet\nweed\n")
    bindweed("export", write("a.cfg", SMALL_CFG), "-o", "a.onnx")


def test_an_export_carries_its_record_and_equals_its_cfg(exported, bindweed):
    image = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    assert load("a.onnx").record == load("a.cfg").record
    assert load("a.onnx").names == ("béet", "weed")
    expected = load("a.cfg")(image)
    assert len(expected)
    assert_same_rows(table(load("a.onnx")(image)), table(expected), 1e-6)
    assert bindweed.json("info", "a.onnx") == bindweed.json("info", "a.cfg")
    bindweed("export", "a.cfg", "-o", "b.onnx", "--size", "160x128")
    assert load("b.onnx").record.size == (160, 128)


@pytest.mark.parametrize(
    ("record", "message"), [({"version": 99}, "newer bindweed"), ([], "damaged"), (None, "not written by bindweed")]
)
def test_a_record_that_is_not_ours_is_refused(exported, record, message):
    model = onnx.load("a.onnx")
    onnx.helper.set_model_props(model, {} if record is None else {"bindweed": json.dumps(record)})
    with pytest.raises(BindweedError, match=message):
        load(write("b.onnx", model.SerializeToString()))
