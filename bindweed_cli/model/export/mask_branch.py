"""Keeping a graph's mask branch out of the way of those who ask only for boxes.

ONNX Runtime prepares and runs every node of a graph, whichever outputs are asked for. So the branch is stored in the
metadata, as the bytes that complete the graph when they are appended to the file.
"""

import base64

import onnx

from bindweed_cli.model.metadata import MASK_BRANCH

MASK_LOGITS = "mask_logits"


def with_masks_aside(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop what no output needs, and move what only the masks need into the metadata."""
    graph = model.graph
    _take_unneeded(graph)
    if graph.output[-1].name == MASK_LOGITS:
        logits = graph.output.pop()
        branch = _take_unneeded(graph)
        branch.output.append(logits)
        stored = base64.b64encode(onnx.ModelProto(graph=branch).SerializeToString())
        model.metadata_props.add(key=MASK_BRANCH, value=stored.decode())
    return model


def _take_unneeded(graph: onnx.GraphProto) -> onnx.GraphProto:
    needed, taken = {output.name for output in graph.output}, onnx.GraphProto()
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            taken.node.insert(0, graph.node.pop(index))
    for kept, moved in ((graph.initializer, taken.initializer), (graph.value_info, taken.value_info)):
        for index in reversed(range(len(kept))):
            if kept[index].name not in needed:
                moved.append(kept.pop(index))
    return taken
