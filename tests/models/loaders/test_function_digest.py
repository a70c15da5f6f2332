"""The digest that stands for a PyTorch function in the cache."""

import numpy as np
import torch

from benchbook._models.loaders.torch_digest import digest
from benchbook._models.loaders.torch_model import TorchModel


def test_a_digest_follows_what_is_computed_and_not_the_inputs_values():
    def digest_of(function, x=1.0):
        model = TorchModel(function, lambda module, given: module(given["x"]), [])
        return digest(model, {"x": np.full(2000, x, "f")})

    def closure(values):
        return lambda x: x * values

    weights, changed = torch.ones(2, 2000)
    changed[1000] = 2
    functions = [
        closure(weights),
        closure(changed),
        closure(weights.bfloat16()),
        closure(2),
        closure(3),
        lambda x: x * torch.from_numpy(weights.numpy() + 2),
        lambda x: x.exp() - x,
        lambda x: x - x.exp(),
        lambda x: x.sin() - x,
        lambda x: x[:5],
        lambda x: x[:6],
    ]
    assert len(set(map(digest_of, functions)) - {None}) == len(functions)
    assert digest_of(closure(weights)) == digest_of(closure(weights.clone()), x=5)
    assert digest_of(torch.nn.Sequential(torch.jit.script(torch.nn.ReLU()))) is None
