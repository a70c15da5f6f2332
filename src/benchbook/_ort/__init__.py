"""ONNX Runtime's providers, sessions, bound buffers and profiles."""
