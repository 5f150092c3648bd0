"""Opening an ONNX Runtime session on a device that really works."""

import contextlib
import ctypes
import io
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.metadata import SYMMETRIC, record_of
from bindweed_cli.model.record import Record

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
PROVIDERS: dict[Device, str] = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
_FATAL_ONLY = 4
_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16}
_INSTALL_CUDA = "pip install 'onnxruntime-gpu[cuda,cudnn]'"


def open_session(model: bytes, source: str, device: Device, threads: int) -> InferenceSession:
    """Open a model. `auto` takes CUDA if it works, and otherwise the CPU, without a word."""
    if device not in ("auto", *PROVIDERS):
        raise BindweedError(f"Unknown device {device!r}. Choose auto, {', '.join(PROVIDERS)}.")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        on_cpu = _opened(model, threads, [PROVIDERS["cpu"]])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise BindweedError(f"{source} is not an ONNX model that can be run: {_reason(error)}") from None
    if device == "cpu":
        return on_cpu
    try:
        return _on_gpu(model, source, "cuda" if device == "auto" else device, threads, on_cpu)
    except BindweedError:
        if device != "auto":
            raise
    return on_cpu


def run(session: InferenceSession, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    try:
        return session.run(None, inputs)
    except Exception as error:
        raise BindweedError(f"The model failed on device {device_of(session)}: {_reason(error)}") from None


def device_of(session: InferenceSession) -> Device:
    return next(name for name, provider in PROVIDERS.items() if provider == session.get_providers()[0])


def has_nvidia_driver() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _opened(model: bytes, threads: int, providers: list[Any]) -> InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # Threads spin between the layers of one photo, but not while the caller works on the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=providers)
    session.disable_fallback()  # or a failing run prints to standard output, and quietly changes device
    return session


def _on_gpu(model: bytes, source: str, device: Device, threads: int, on_cpu: InferenceSession) -> InferenceSession:
    def unusable(reason: str) -> BindweedError:
        return BindweedError(f"Device {device} does not work here, so use --device cpu or mend this: {reason}")

    if PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise unusable("this ONNX Runtime was built without it. Uninstall onnxruntime, then install onnxruntime-gpu.")
    if not has_nvidia_driver():
        raise unusable("there is no NVIDIA GPU with a driver.")
    record = record_of(on_cpu, source)
    # The default search times every algorithm again for each new size of photo.
    providers: list[Any] = [(PROVIDERS["cuda"], {"cudnn_conv_algo_search": "HEURISTIC"})]
    if device == "tensorrt":
        providers.insert(0, (PROVIDERS[device], _tensorrt_options(model, source, record, on_cpu)))
    # When a library is missing, ONNX Runtime prints to standard output and quietly takes the CPU.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Exception):
        _load_libraries(device)
        session = _opened(model, threads, providers)
        # cuDNN loads at the first run, which is also too slow for a live frame.
        blanks = {
            one.name: np.zeros(_shape(one, record.size, record.stride), _TYPES.get(one.type, np.float32))
            for one in session.get_inputs()
        }
        session.run(None, blanks)
        if device_of(session) == device:
            return session
    command = _INSTALL_CUDA + " 'tensorrt<11'" * (device == "tensorrt")  # ONNX Runtime's wheel links TensorRT 10
    raise unusable(f"the model did not run with NVIDIA's libraries. Install them: {command}")


def _load_libraries(device: Device) -> None:
    """Those from pip are not on the loader's path."""
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    if device == "tensorrt":
        with contextlib.suppress(ImportError):
            import_module("tensorrt")


def _tensorrt_options(model: bytes, source: str, record: Record, on_cpu: InferenceSession) -> dict[str, Any]:
    import hashlib

    about = on_cpu.get_modelmeta()
    if about.producer_name == "onnx.quantize" and SYMMETRIC not in about.custom_metadata_map:
        raise BindweedError(
            f"{source} has INT8 for a CPU, which TensorRT cannot run. "
            "Use the float model, or export it with --int8 and --device tensorrt."
        )
    # ONNX Runtime names engines after tensors and never after weights, so each model needs a folder of its own.
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "bindweed" / "tensorrt" / hashlib.sha256(model).hexdigest()[:24]
    cache.mkdir(parents=True, exist_ok=True)
    options: dict[str, Any] = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)}
    # Without a profile, each new size builds the engine again. None fits a two-stage graph's parts.
    if record.family != "twostage" and not record.fixed_input:
        image = on_cpu.get_inputs()[0]
        for name, size in (("min", (1, 1)), ("opt", record.size), ("max", record.window)):
            shape = "x".join(map(str, _shape(image, size, record.stride)))
            options[f"trt_profile_{name}_shapes"] = f"{image.name}:{shape}"
    return options


def _shape(declared: onnxruntime.NodeArg, size: Size, stride: int) -> list[int]:
    """Fill an input's free dimensions for one picture of this size."""
    width, height = (side + -side % stride for side in size)
    free = {"width": width, "height": height}
    return [length if isinstance(length, int) else free.get(length, 1) for length in declared.shape]


def _reason(error: Exception) -> str:
    return str(error).rpartition(" : ")[2].strip()
