"""Load the model that a user names: ONNX, Paddle, PyTorch or Hugging Face.

``source.identify`` tells what the user named. In a worker, the ``open_model`` of ``onnx_model``,
``paddle_model`` or ``pytorch`` then makes a ``LoadedModel`` of it. Whatever is wrong with the
user's files or code is raised as ``BadInput``.
"""
