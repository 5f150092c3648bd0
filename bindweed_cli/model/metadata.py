"""What an ONNX file says of itself: bindweed's record, or ultralytics' metadata."""

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import checked_names
from bindweed_cli.model.record import Record

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MASK_BRANCH = "mask_branch"  # the part of the graph that only masks need, in base 64
SYMMETRIC = "symmetric_int8"  # marks INT8 that TensorRT can run


def record_of(session: "InferenceSession", source: str) -> Record:
    metadata = session.get_modelmeta().custom_metadata_map
    if "bindweed" in metadata:
        return Record.from_json(metadata["bindweed"], source)
    if not {"names", "imgsz"} <= metadata.keys():
        raise BindweedError(
            f"{source} was not written by bindweed or ultralytics, so its classes and preprocessing are unknown. "
            "Give the file that `bindweed export` or `yolo export format=onnx` wrote."
        )
    if metadata.get("task", "detect") != "detect" or "RTDETR" in metadata.get("head", ""):
        kind = metadata.get("head") or metadata["task"]
        raise BindweedError(f"{source} is a {kind} model. Of ultralytics' models, bindweed runs YOLO's for detection.")
    try:
        names = ast.literal_eval(metadata["names"])
        names = checked_names([str(names[index]) for index in range(len(names))], source)
        height, width = map(int, ast.literal_eval(metadata["imgsz"]))
        stride = int(metadata.get("stride", 32))
    except (ValueError, SyntaxError, TypeError, LookupError):
        raise BindweedError(f"{source}: its names or imgsz cannot be read. Export it again.") from None
    is_fixed = isinstance(session.get_inputs()[0].shape[-1], int)
    return Record(names, (width, height), letterbox=True, family="ultralytics", stride=stride, fixed_input=is_fixed)


def is_end_to_end(metadata: Mapping[str, str]) -> bool:
    """Tell whether an ultralytics model chooses its detections itself."""
    return metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
