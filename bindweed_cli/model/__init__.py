"""What a model is: its record, its pixels, its ONNX graph and its decoding."""
