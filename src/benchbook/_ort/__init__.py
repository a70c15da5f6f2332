"""ONNX Runtime sessions and the torch.compile backend."""
