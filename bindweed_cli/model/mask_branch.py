"""Keeping a graph's mask branch out of the way of those who ask only for boxes.

ONNX Runtime prepares and runs every node of a graph, whichever outputs are asked for. So the branch is stored in the
metadata, as the bytes that complete the graph when they are appended to the file.
"""

import base64

import onnx

from bindweed_cli.model.metadata import MASK_BRANCH

MASK_LOGITS = "mask_logits"


def with_masks_aside(model: onnx.ModelProto) -> onnx.ModelProto:
    """Move what no other output needs out of the graph: into the metadata if it gives the masks, or else away."""
    graph, branch = model.graph, onnx.GraphProto()
    if graph.output[-1].name == MASK_LOGITS:
        branch.output.append(graph.output.pop())
    needed = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
    for index in reversed(range(len(graph.node))):
        if not needed.intersection(graph.node[index].output):
            branch.node.insert(0, graph.node.pop(index))
    for kept, moved in ((graph.initializer, branch.initializer), (graph.value_info, branch.value_info)):
        for index in reversed(range(len(kept))):
            if kept[index].name not in needed:
                moved.append(kept.pop(index))
    if branch.output:
        stored = base64.b64encode(onnx.ModelProto(graph=branch).SerializeToString())
        model.metadata_props.add(key=MASK_BRANCH, value=stored.decode())
    return model
