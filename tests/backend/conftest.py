import gc

import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def cheap_garbage_collection():
    """Tracing sets off many full collections, and each would walk all that the imports made."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
