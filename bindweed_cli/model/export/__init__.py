"""Writing a network as an ONNX graph: in float, in INT8, and in the portable form."""
