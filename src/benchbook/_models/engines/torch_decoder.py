"""Decode in PyTorch: eagerly with a cache that grows, or through Inductor with a static one."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from benchbook._core.errors import Unavailable
from benchbook._models.loaders import causal


class EagerDecoder:
    def __init__(self, path: str, device: str = "cpu", dtype: str = "float32") -> None:
        if device != "cpu":
            backends: Any = torch.backends
            backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = False
        self._model = self._forward = causal.load(path, dtype).to(device)
        self.weights_bytes, self._device = causal.read_for_a_token(self._model), device
        self._name = causal.cache_argument(self._model)
        self._options: dict[str, Any] = {"use_cache": True} if self._name else {}
        if "logits_to_keep" in inspect.signature(self._model.forward).parameters:
            self._options["logits_to_keep"] = 1

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        self._cache, self._unread = self._empty(room), list(tokens)
        return self._run()

    def step(self, token: int) -> np.ndarray:
        self._unread.append(token)
        return self._run()

    def release(self) -> None:
        self._cache, self._caches = None, dict[int, Any]()

    def _empty(self, room: int) -> Any:
        return None

    def _ids(self) -> torch.Tensor:
        return torch.tensor([self._unread], device=self._device)

    @torch.no_grad()
    def _run(self) -> np.ndarray:
        cache = {self._name: self._cache} if self._name else {}
        output = self._forward(input_ids=self._ids(), **cache, **self._options)
        if self._name and output.get(self._name) is not None:  # Or it reads the whole text again.
            self._cache, self._unread = output[self._name], []
        logits: np.ndarray = output.logits[0, -1].float().numpy(force=True)
        return logits


class _Layer(cache_utils.StaticLayer):
    """Its length is its tensors' own, so one compiled graph serves caches of any length."""

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, room: int, like: Any) -> None:
        super().__init__(room)
        self.lazy_initialization(like.keys, like.values)
        # The originals are marked as constants, which would fix their sizes.
        self.keys, self.values = torch.zeros_like(self.keys), torch.zeros_like(self.values)
        self.cumulative_length = self.cumulative_length.clone()
        for tensor in (self.keys, self.values):
            torch._dynamo.maybe_mark_dynamic(tensor, 2)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[2], 0


class CompiledDecoder(EagerDecoder):
    """The prompt is compiled too, or the first token's time would be eager's."""

    def __init__(self, path: str, device: str = "cpu") -> None:
        super().__init__(path, device)
        self._cache, self._unread, self._caches = None, [0], dict[int, Any]()
        super()._run()
        self._layers = getattr(self._cache, "layers", [])
        # A sliding window is also in the attention's mask, so a whole layer serves for it.
        plain = {cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer}
        if not self._layers or not {type(layer) for layer in self._layers} <= plain:
            raise Unavailable("this model has no plain key-value cache to make static; use eager")
        torch._dynamo.config.fail_on_recompile_limit_hit = True  # Or it would run eagerly.
        self._forward = torch.compile(self._model)

    def _empty(self, room: int) -> Any:
        if room not in self._caches:
            layers: list[Any] = [_Layer(room, like) for like in self._layers]
            self._caches[room] = cache_utils.Cache(layers)
        self._caches[room].reset()
        return self._caches[room]

    def _ids(self) -> torch.Tensor:
        torch._dynamo.maybe_mark_dynamic(ids := super()._ids(), 1)
        return ids

    def _run(self) -> np.ndarray:
        logits = super()._run()
        if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Unavailable("torch.compile captured no graph, so this would be eager's time")
        return logits
