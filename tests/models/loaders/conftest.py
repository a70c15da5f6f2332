import pytest
import torch


@pytest.fixture(autouse=True)
def gradients_restored():
    """Loading a PyTorch model turns gradients off for the whole process."""
    with torch.enable_grad():
        yield
