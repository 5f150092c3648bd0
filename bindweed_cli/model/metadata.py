"""What an ONNX file says of itself: bindweed's record, or ultralytics' metadata."""

import ast
from typing import TYPE_CHECKING

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import checked_names
from bindweed_cli.model.record import DEFAULT_THRESHOLD, Record

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MASK_BRANCH = "mask_branch"  # the part of the graph that only masks need, in base 64
SYMMETRIC = "symmetric_int8"  # marks INT8 that TensorRT can run


def stored_value(model: bytes, key: str) -> bytes:
    """Return one of the metadata's values, or nothing, without the cost of a session or of importing onnx."""
    entry = b"\n%c%s\x12" % (len(key), key.encode())  # protobuf's field 1, the key, and the start of field 2
    if (start := model.rfind(entry)) < 0:
        return b""
    start, length = start + len(entry), 0
    for place, byte in enumerate(model[start : start + 5]):  # the length has seven bits a byte, the lowest first
        start, length = start + 1, length | (byte & 127) << 7 * place
        if byte < 128:
            break
    return model[start : start + length] if start + length <= len(model) else b""


def record_of(session: "InferenceSession", source: str) -> Record:
    metadata = session.get_modelmeta().custom_metadata_map
    if "bindweed" in metadata:
        return Record.from_json(metadata["bindweed"], source)
    if "names" not in metadata or not metadata.keys() & {"imgsz", "stride"}:
        raise BindweedError(
            f"{source} was not written by bindweed or ultralytics, so its classes and preprocessing are unknown. "
            "Give the file that `bindweed export` or `yolo export format=onnx` wrote."
        )
    if metadata.get("task", "detect") != "detect" or "RTDETR" in metadata.get("head", ""):
        kind = metadata.get("head") or metadata["task"]
        raise BindweedError(f"{source} is a {kind} model. Of ultralytics' models, bindweed runs YOLO's for detection.")
    shape = session.get_inputs()[0].shape
    is_fixed = isinstance(shape[-1], int)
    try:
        names = ast.literal_eval(metadata["names"])
        names = checked_names([str(names[index]) for index in range(len(names))], source)
        # YOLOv5 stores no size.
        height, width = map(int, shape[2:] if is_fixed else ast.literal_eval(metadata.get("imgsz", "640, 640")))
        stride = int(metadata.get("stride", 32))
    except (ValueError, SyntaxError, TypeError, LookupError):
        raise BindweedError(f"{source}: its names or imgsz cannot be read. Export it again.") from None
    return Record(names, (width, height), letterbox=True, family="ultralytics", stride=stride, fixed_input=is_fixed)


def score_floor(model: bytes) -> float:
    """Return the threshold of an ultralytics export with `nms=True`. Only its graph says what it was given."""
    import onnx

    graph = onnx.load_from_string(model).graph
    constants = {one.name: one for one in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    limits = [constants.get(node.input[1]) for node in graph.node if node.op_type == "Greater"]
    values = [value for one in limits if one for value in onnx.numpy_helper.to_array(one).ravel().tolist()]
    return round(next((value for value in values if 0 < value < 1), DEFAULT_THRESHOLD), 4)
