"""From photos to boxes, through ONNX Runtime."""
