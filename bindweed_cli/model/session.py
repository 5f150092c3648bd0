"""Opening an ONNX Runtime session on a device that really works."""

import contextlib
import ctypes
import io
import os
import sys
from pathlib import Path
from typing import Any, Literal

import onnxruntime

from bindweed_cli.core.errors import BindweedError

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
_FATAL_ONLY = 4


def open_session(model: bytes, source: str, device: Device, threads: int) -> onnxruntime.InferenceSession:
    """Open a model. `auto` takes CUDA if it works, and otherwise the CPU, without a word."""
    if device not in ("auto", *PROVIDERS):
        raise BindweedError(f"Unknown device {device!r}. Choose auto, {', '.join(PROVIDERS)}.")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # Threads spin between the layers of one photo, but not while the caller works on the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device != "cpu":
        try:
            return _open_on_gpu(model, options, "cuda" if device == "auto" else device)
        except BindweedError:
            if device != "auto":
                raise
    try:
        return onnxruntime.InferenceSession(model, options, providers=[PROVIDERS["cpu"]])
    except Exception as error:  # ONNX Runtime's errors share no base class
        reason = str(error).rpartition(" : ")[2].strip()
        raise BindweedError(f"{source} is not an ONNX model that can be run: {reason}") from None


def _open_on_gpu(model: bytes, options: onnxruntime.SessionOptions, device: str) -> onnxruntime.InferenceSession:
    def unusable(reason: str) -> BindweedError:
        return BindweedError(f"Device {device} does not work here: {reason} Or use --device cpu.")

    if PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise unusable("this ONNX Runtime was built without it. Uninstall onnxruntime, then install onnxruntime-gpu.")
    if not has_nvidia_driver():
        raise unusable("there is no NVIDIA GPU with a driver. Install the driver and bindweed's `cuda` extra.")
    providers: list[Any] = [PROVIDERS["cuda"]]
    if device == "tensorrt":
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "bindweed", "tensorrt")
        cache.mkdir(parents=True, exist_ok=True)
        providers.insert(0, (PROVIDERS[device], {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)}))
    # When a library is missing, ONNX Runtime prints to standard output and quietly takes the CPU.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Exception):
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(model, options, providers=providers)
        if PROVIDERS[device] in session.get_providers():
            return session
    needed = "TensorRT and bindweed's `cuda` extra" if device == "tensorrt" else "bindweed's `cuda` extra"
    raise unusable(f"NVIDIA's libraries did not load. Install {needed}: pip install '.[cuda]'.")


def has_nvidia_driver() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
