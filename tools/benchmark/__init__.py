"""Times compiled models beside ONNX Runtime."""
