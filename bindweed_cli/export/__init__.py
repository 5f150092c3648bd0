"""From a network and its weights to ONNX."""
