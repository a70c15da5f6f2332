"""Decode in a plain ONNX Runtime session, on a file from onnxruntime-genai's builder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo
from onnxruntime import OrtValue

from benchbook._core.errors import Unavailable
from benchbook._ort.session import quiet_session

_TOKENS = {"input_ids", "attention_mask", "position_ids"}


class OrtDecoder:
    def __init__(self, path: str, device: str = "cpu") -> None:
        graph = onnx.load(path, load_external_data=False).graph
        self.weights_bytes, self._device = _read_for_a_token(graph), device
        # This attention writes into one buffer, as both past and present. The other appends.
        self._in_place = any(node.op_type == "GroupQueryAttention" for node in graph.node)
        self._session = quiet_session(path, device, cpu_fallback=True)
        self._takes = {each.name: each.shape for each in self._session.get_inputs()}
        self._past = {
            name: name.replace("past_key_values", "present")
            for name in self._takes
            if name.endswith((".key", ".value"))
        }
        if other := sorted(self._takes.keys() - self._past.keys() - _TOKENS):
            raise Unavailable(f"its ONNX form takes {other[0]}, which benchbook cannot supply")
        settings = json.loads(Path(f"{path}.json").read_bytes())
        self._width = settings["model"]["decoder"]["head_size"]
        self._bindings: dict[int, tuple[Any, list[Any]]] = {}
        self._binding: Any = None

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        if room not in self._bindings or not self._in_place:
            self._bindings[room] = self._bound(room)
        self._binding, self._length = self._bindings[room][0], 0
        return self._run(tokens)

    def step(self, token: int) -> np.ndarray:
        return self._run([token])

    def release(self) -> None:
        self._bindings, self._binding = {}, None

    def _bound(self, room: int) -> tuple[Any, list[Any]]:
        binding, buffers = self._session.io_binding(), []
        binding.bind_output("logits")  # Outputs come in the order that they were first bound.
        for past, present in self._past.items():
            shape = (1, self._takes[past][1], room * self._in_place, self._width)
            buffers.append(OrtValue.ortvalue_from_numpy(np.zeros(shape, "f"), self._device))
            binding.bind_ortvalue_input(past, buffers[-1])
            if self._in_place:
                binding.bind_ortvalue_output(present, buffers[-1])
        return binding, buffers

    def _run(self, tokens: Sequence[int]) -> np.ndarray:
        binding, start = self._binding, self._length
        self._length += len(tokens)
        feed = {"input_ids": np.array([tokens], np.int64)}
        feed["attention_mask"] = np.ones((1, self._length), np.int64)
        feed["position_ids"] = np.arange(start, self._length, dtype=np.int64)[None]
        for name in _TOKENS & self._takes.keys():
            binding.bind_cpu_input(name, feed[name])
        binding.bind_output("logits")
        for present in () if self._in_place else self._past.values():
            binding.bind_output(present, self._device)
        self._session.run_with_iobinding(binding)
        outputs = binding.get_outputs_as_ortvaluevector()
        for number, past in enumerate(() if self._in_place else self._past, 1):
            binding.bind_ortvalue_input(past, OrtValue(outputs[number]))
        logits: np.ndarray = outputs[0].numpy()[0, -1]
        return logits


def _read_for_a_token(graph: onnx.GraphProto) -> int:
    """The bytes of the weights, less the tables of which a token looks up one row."""
    users = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)

    def is_table(name: str) -> bool:
        return name.startswith(("cos_cache", "sin_cache")) or all(
            node.op_type.startswith("Gather") for node in users[name]
        )

    return sum(
        ExternalDataInfo(tensor).length or len(tensor.raw_data)
        for tensor in graph.initializer
        if not is_table(tensor.name)
    )
