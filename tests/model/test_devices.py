"""GPU paths against a stand-in that behaves as ONNX Runtime's source says, and computes on the CPU."""

import shlex
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from samples import ROOT, blob_model

from bindweed_cli import BindweedError, load
from bindweed_cli.detect import detector
from bindweed_cli.model import session

SCENE = ROOT / "examples/drawn/drawn_0.jpg"
FRAME = np.zeros((48, 64, 3), np.uint8)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    state = SimpleNamespace(opens=True, runs=True, sessions=[], shapes=[])

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, sess_options, providers):
            super().__init__(model, sess_options, providers=["CPUExecutionProvider"])
            self.asked = dict(one for one in providers if isinstance(one, tuple))
            if self.asked and not state.opens:
                print("EP Error")
                self.asked = {}
            if self.asked:
                state.sessions.append(self)

        def get_providers(self):
            return [*self.asked, "CPUExecutionProvider"]

        def run(self, names, inputs):
            if self.asked and not state.runs:
                if not self._enable_fallback:
                    raise RuntimeError("CUDNN failure 1002")
                print("EP Error")
                self.asked = {}
            if self.asked:
                state.shapes += [one.shape for one in inputs.values()]
            return super().run(names, inputs)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", session.PROVIDERS.values)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    for module in (session, detector):
        monkeypatch.setattr(module, "has_nvidia_driver", lambda: True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return state


def test_a_working_gpu_gets_the_float_model_warmed_up_and_in_batches(gpu):
    found = load(tile=64)
    assert (found.device, found.checksum) == ("cuda", load("beet", device="cpu").checksum)
    assert gpu.shapes == [(1, *found.record.size[::-1], 3)]
    found.batch([FRAME] * 9)
    assert [shape[0] for shape in gpu.shapes[1:]] == [8, 1]


@pytest.mark.parametrize("fault", ["opens", "runs"])
def test_a_driver_without_working_libraries_gives_the_cpu_its_own_model(gpu, fault, capsys):
    setattr(gpu, fault, False)
    assert (load().device, load().checksum) == ("cpu", load("beet-int8", device="cpu").checksum)
    with pytest.raises(BindweedError, match="--device cpu") as error:
        load(device="tensorrt")
    advice = shlex.split(str(error.value).rpartition(": ")[2])
    assert advice == ["pip", "install", "onnxruntime-gpu[cuda,cudnn]", "tensorrt<11"]
    assert capsys.readouterr().out == ""


def test_a_gpu_that_fails_later_is_an_error_and_never_a_quiet_fallback(gpu, capsys):
    found, gpu.runs = load(), False
    with pytest.raises(BindweedError, match="failed on device cuda: CUDNN"):
        found(FRAME)
    assert capsys.readouterr().out == ""


def test_tensorrt_keeps_an_engine_per_model_for_every_size_that_it_is_shown(gpu, bindweed):
    cfg = blob_model()
    bindweed("detect", SCENE, "--model", cfg, "--device", "tensorrt", "--tile", 64, "--no-images")
    load(cfg, device="tensorrt")(FRAME)
    weights = cfg.with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(0.5).tobytes())
    load(cfg, device="tensorrt")
    first, again, retrained = (one.asked["TensorrtExecutionProvider"] for one in gpu.sessions)
    assert first["trt_engine_cache_path"] == again["trt_engine_cache_path"] != retrained["trt_engine_cache_path"]
    least, most = (
        list(map(int, first[f"trt_profile_{end}_shapes"].removeprefix("image:").split("x"))) for end in ("min", "max")
    )
    assert len(set(gpu.shapes)) > 2
    assert (np.clip(gpu.shapes, least, most) == gpu.shapes).all()


@pytest.mark.slow
def test_tensorrt_gets_bytes_cast_first_and_symmetric_int8(gpu, bindweed):
    with pytest.raises(BindweedError, match="--int8 and --device tensorrt"):
        load("beet-int8", device="tensorrt")
    report = bindweed.json("export", "beet", "-o", "a.onnx", "--int8", SCENE.parent, "--device", "tensorrt")
    assert report["int8"]["map"] == pytest.approx(report["float"]["map"], abs=0.03)
    assert load("a.onnx", device="tensorrt").device == "tensorrt"
    graph = onnx.load("a.onnx").graph
    assert [node.op_type for node in graph.node if "image" in node.input] == ["Cast"]
    constants = {one.name: numpy_helper.to_array(one) for one in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(zero_points) > 20
    assert all(point.dtype == np.int8 and not point.any() for point in zero_points)
