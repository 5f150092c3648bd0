"""bindweed's own way to train a YOLO."""
