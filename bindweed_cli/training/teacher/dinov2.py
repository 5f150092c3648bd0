"""DINOv2-small in INT8 on ONNX Runtime, run on chosen patches of a picture."""

import os

import cv2
import numpy as np
import onnx.parser

from bindweed_cli.core.boxes import Flags, Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.imaging.images import Image
from bindweed_cli.model.session import open_session

REPOSITORY, FILE, FOLDER_VARIABLE = "facebook/dinov2-small", "model.safetensors", "BINDWEED_TEACHER"
PATCH, WIDTH = 14, 384
_LAYERS, _TRAINED_GRID = 12, 37
_MEAN, _DEVIATION = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_LARGEST_WEIGHT = 63  # with more than 7 bits, processors without VNNI overflow


class Dinov2:
    def __init__(self) -> None:
        try:
            weights = _read_weights()
            self._session = open_session(_graph(weights), REPOSITORY, "cpu", threads=1)
        except Exception as error:  # those of the hub, its HTTP library and safetensors share no base class
            raise BindweedError(
                f"Cannot load {os.environ.get(FOLDER_VARIABLE) or REPOSITORY} ({type(error).__name__}), which learning "
                f"from points needs. Install the `train` extra and go online once, or save {FILE} from "
                f"huggingface.co/{REPOSITORY} in a folder, and set {FOLDER_VARIABLE} to that folder."
            ) from None
        positions = weights["embeddings.position_embeddings"][0]
        self._class_token = weights["embeddings.cls_token"][0] + positions[0]
        self._positions = positions[1:] + weights["embeddings.patch_embeddings.projection.bias"]
        self._kernel = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0).reshape(-1, WIDTH)

    def __call__(self, image: Image, chosen: Flags) -> Floats:
        """Return a vector for each chosen patch. `chosen` is (rows, columns), and the image PATCH times that."""
        rows, columns = chosen.shape
        patches = image[..., ::-1].reshape(rows, PATCH, columns, PATCH, 3).swapaxes(1, 2)[chosen]
        tokens = ((patches - _MEAN) / _DEVIATION).reshape(-1, len(self._kernel)) @ self._kernel
        planes = self._positions.T.reshape(WIDTH, _TRAINED_GRID, _TRAINED_GRID)
        positions = [cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_CUBIC)[chosen] for plane in planes]
        tokens += np.column_stack(positions)
        return self._session.run(None, {"x": np.vstack([self._class_token, tokens])[None]})[0][0, 1:]


def _read_weights() -> dict[str, Floats]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.numpy import load_file

    if folder := os.environ.get(FOLDER_VARIABLE):
        return load_file(os.path.join(folder, FILE))
    return load_file(try_to_load_from_cache(REPOSITORY, FILE) or hf_hub_download(REPOSITORY, FILE))


def _graph(weights: dict[str, Floats]) -> bytes:
    """Write the transformer's layers, which take and give (1, tokens, WIDTH)."""
    lines: list[str] = []
    constants: list[onnx.TensorProto] = []

    def node(operator: str, *inputs: str | Image) -> str:
        names = []
        for one in inputs:
            if not isinstance(one, str):
                constants.append(onnx.numpy_helper.from_array(one, f"c{len(constants)}"))
            names.append(one if isinstance(one, str) else constants[-1].name)
        lines.append(f"t{len(lines)} = {operator}({', '.join(names)})")
        return f"t{len(lines) - 1}"

    def norm(x: str, name: str) -> str:
        return node("LayerNormalization<epsilon=1e-6>", x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(x: str, name: str) -> str:
        matrix = weights[f"{name}.weight"].T
        step = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT
        levels, zero = (matrix / step).round().astype(np.int8), np.zeros(len(step), np.int8)
        return node("com.microsoft.DynamicQuantizeMatMul", x, levels, step, zero, weights[f"{name}.bias"])

    x = "x"
    for layer in (f"encoder.layer.{number}" for number in range(_LAYERS)):
        y = norm(x, f"{layer}.norm1")
        parts = [linear(y, f"{layer}.attention.attention.{part}") for part in ("query", "key", "value")]
        y = linear(node("com.microsoft.MultiHeadAttention<num_heads=6>", *parts), f"{layer}.attention.output.dense")
        x = node("Add", x, node("Mul", y, weights[f"{layer}.layer_scale1.lambda1"]))
        y = node("com.microsoft.Gelu", linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
        x = node("Add", x, node("Mul", linear(y, f"{layer}.mlp.fc2"), weights[f"{layer}.layer_scale2.lambda1"]))
    x = norm(x, "layernorm")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
        f"dinov2 (float[1, N, {WIDTH}] x) => (float[1, N, {WIDTH}] {x}) {{ {' '.join(lines)} }}"
    )
    model.graph.initializer.extend(constants)
    return model.SerializeToString()
