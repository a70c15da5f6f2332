"""Load the model that a user names: ONNX, Paddle, PyTorch or Hugging Face."""
