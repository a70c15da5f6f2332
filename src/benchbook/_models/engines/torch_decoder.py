"""Decode in PyTorch: eagerly with a cache that grows, or through Inductor with a static one."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from benchbook._core.errors import Unavailable
from benchbook._models.engines import torch_guards
from benchbook._models.loaders import causal

# A sliding window is also in the attention's mask, so a whole static layer serves for it.
_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
# A layer's keys and values have the shape [batch, heads, tokens, head size].
_TOKEN_AXIS = 2


class EagerDecoder:
    """A ``Decoder`` that lets the model make and grow its own cache."""

    def __init__(self, path: str, device: str = "cpu", dtype: str = "float32") -> None:
        if device != "cpu":
            torch_guards.forbid_tf32()
        self._model = causal.load(path, dtype).to(device)
        self._device = device
        self.weights_bytes = causal.bytes_read_per_token(self._model)

        self._cache_argument = causal.cache_argument(self._model)
        self._options: dict[str, Any] = {}
        if self._cache_argument:
            self._options["use_cache"] = True
        if "logits_to_keep" in inspect.signature(self._model.forward).parameters:
            self._options["logits_to_keep"] = 1

        self._cache: Any = None
        self._uncached_tokens: list[int] = []

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        self._cache = self._empty_cache(room)
        self._uncached_tokens = list(tokens)
        return self._next_logits()

    def step(self, token: int) -> np.ndarray:
        self._uncached_tokens.append(token)
        return self._next_logits()

    def release(self) -> None:
        self._cache = None

    def _empty_cache(self, room: int) -> Any:
        return None

    def _input_ids(self) -> torch.Tensor:
        return torch.tensor([self._uncached_tokens], device=self._device)

    @torch.no_grad()
    def _next_logits(self) -> np.ndarray:
        """Run the tokens that are not in the cache. With no cache, those are the whole text."""
        name = self._cache_argument
        cache = {name: self._cache} if name else {}
        output = self._model(input_ids=self._input_ids(), **cache, **self._options)
        if name and output.get(name) is not None:
            self._cache = output[name]
            self._uncached_tokens = []
        logits: np.ndarray = output.logits[0, -1].float().numpy(force=True)
        return logits


class _StaticLayer(cache_utils.StaticLayer):
    """A cache layer whose length is its tensors' own, so one compiled graph serves any length."""

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, room: int, like: Any) -> None:
        super().__init__(room)
        self.lazy_initialization(like.keys, like.values)
        # The originals are marked as constants, which would fix their sizes.
        self.keys = torch.zeros_like(self.keys)
        self.values = torch.zeros_like(self.values)
        self.cumulative_length = self.cumulative_length.clone()
        for tensor in (self.keys, self.values):
            torch._dynamo.maybe_mark_dynamic(tensor, _TOKEN_AXIS)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[_TOKEN_AXIS], 0


class CompiledDecoder(EagerDecoder):
    """A ``Decoder`` with a static cache. The prefill is compiled too, or TTFT would be eager's."""

    def __init__(self, path: str, device: str = "cpu") -> None:
        super().__init__(path, device)
        self._caches_by_room: dict[int, Any] = {}
        self._example_layers = self._layers_after_one_eager_token()
        are_plain = all(type(layer) in _PLAIN_LAYERS for layer in self._example_layers)
        if not self._example_layers or not are_plain:
            raise Unavailable("this model has no plain key-value cache to make static; use eager")
        self._model = torch_guards.compile_strictly(self._model)

    def release(self) -> None:
        super().release()
        self._caches_by_room = {}

    def _layers_after_one_eager_token(self) -> list[Any]:
        """The layers of the cache that the model makes for itself, which show their shapes."""
        self._uncached_tokens = [0]
        super()._next_logits()
        return getattr(self._cache, "layers", [])

    def _empty_cache(self, room: int) -> Any:
        if room not in self._caches_by_room:
            layers: list[Any] = [_StaticLayer(room, like) for like in self._example_layers]
            self._caches_by_room[room] = cache_utils.Cache(layers)
        cache = self._caches_by_room[room]
        cache.reset()
        return cache

    def _input_ids(self) -> torch.Tensor:
        input_ids = super()._input_ids()
        torch._dynamo.maybe_mark_dynamic(input_ids, 1)
        return input_ids

    def _next_logits(self) -> np.ndarray:
        logits = super()._next_logits()
        torch_guards.require_captured_graph()
        return logits
