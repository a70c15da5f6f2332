"""Decode in a plain ONNX Runtime session, on a file from onnxruntime-genai's builder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo
from onnxruntime import OrtValue

from benchbook._core.errors import Unavailable
from benchbook._ort.session import user_model_session

_TOKEN_INPUTS = {"input_ids", "attention_mask", "position_ids"}


class _BoundCache(NamedTuple):
    """An I/O binding, and the buffers of the KV cache, which must live as long as it does."""

    binding: Any
    buffers: list[OrtValue]


class OrtDecoder:
    """A ``Decoder`` whose KV cache stays on the device, bound to the session."""

    def __init__(self, path: str, device: str = "cpu") -> None:
        graph = onnx.load(path, load_external_data=False).graph
        self.weights_bytes = _bytes_read_per_token(graph)
        self._device = device
        # This attention writes into one buffer, as both past and present. The other appends.
        self._in_place = any(node.op_type == "GroupQueryAttention" for node in graph.node)

        self._session = user_model_session(path, device, cpu_fallback=True)
        self._shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._token_inputs = _TOKEN_INPUTS & self._shapes.keys()
        self._present_by_past = {
            name: name.replace("past_key_values", "present")
            for name in self._shapes
            if name.endswith((".key", ".value"))
        }
        unknown = self._shapes.keys() - self._present_by_past.keys() - _TOKEN_INPUTS
        if unknown:
            raise Unavailable(f"its ONNX file takes {min(unknown)}, which benchbook cannot supply")

        settings = json.loads(Path(f"{path}.json").read_bytes())
        self._head_size = settings["model"]["decoder"]["head_size"]
        self._caches_by_room: dict[int, _BoundCache] = {}
        self._binding: Any = None
        self._length = 0

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        if room not in self._caches_by_room or not self._in_place:
            self._caches_by_room[room] = self._bind_empty_cache(room)
        self._binding = self._caches_by_room[room].binding
        self._length = 0
        return self._next_logits(tokens)

    def step(self, token: int) -> np.ndarray:
        return self._next_logits([token])

    def release(self) -> None:
        self._caches_by_room = {}
        self._binding = None

    def _bind_empty_cache(self, room: int) -> _BoundCache:
        binding = self._session.io_binding()
        binding.bind_output("logits")  # Outputs come in the order that they were first bound.
        length = room if self._in_place else 0
        buffers = []
        for past, present in self._present_by_past.items():
            heads = self._shapes[past][1]
            zeros = np.zeros((1, heads, length, self._head_size), np.float32)
            buffer = OrtValue.ortvalue_from_numpy(zeros, self._device)
            buffers.append(buffer)
            binding.bind_ortvalue_input(past, buffer)
            if self._in_place:
                binding.bind_ortvalue_output(present, buffer)
        return _BoundCache(binding, buffers)

    def _next_logits(self, tokens: Sequence[int]) -> np.ndarray:
        binding = self._binding
        first_position = self._length
        self._length += len(tokens)
        inputs = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": np.arange(first_position, self._length, dtype=np.int64)[None],
        }
        for name in self._token_inputs:
            binding.bind_cpu_input(name, inputs[name])
        binding.bind_output("logits")
        if not self._in_place:
            for present in self._present_by_past.values():
                binding.bind_output(present, self._device)

        self._session.run_with_iobinding(binding)

        outputs = binding.get_outputs_as_ortvaluevector()
        if not self._in_place:  # This call's present is the next call's past.
            for number, past in enumerate(self._present_by_past, start=1):
                binding.bind_ortvalue_input(past, OrtValue(outputs[number]))
        logits: np.ndarray = outputs[0].numpy()[0, -1]
        return logits


def _bytes_read_per_token(graph: onnx.GraphProto) -> int:
    """The bytes of the weights, less the tables of which a token looks up one row."""
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    total = 0
    for tensor in graph.initializer:
        is_rotary_table = tensor.name.startswith(("cos_cache", "sin_cache"))
        is_only_looked_up = all(node.op_type.startswith("Gather") for node in readers[tensor.name])
        if not (is_rotary_table or is_only_looked_up):
            total += ExternalDataInfo(tensor).length or len(tensor.raw_data)
    return total
