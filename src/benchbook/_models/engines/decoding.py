"""What an engine needs to generate text, one token at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Decoder(Protocol):
    """A loaded language model with its KV cache.

    ``start`` and ``step`` return the next token's float32 logits, which the following call may
    overwrite.
    """

    #: The bytes of weights that decoding one token reads.
    weights_bytes: int

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        """Empty the cache and prefill a prompt. The text will not grow beyond ``room`` tokens."""

    def step(self, token: int) -> np.ndarray:
        """Add one token to the text."""

    def release(self) -> None:
        """Free every cache."""


class Decoding(NamedTuple):
    """How ``generate`` runs an engine."""

    #: ``pytorch``, or a format that the builder of ONNX decoders writes.
    format: str
    load: Callable[[str], Decoder]
    #: The bytes that each weight takes in memory, roughly.
    bytes_per_weight: float = 4
    #: The bytes of each value in the KV cache.
    bytes_per_cached_value: int = 4
    on_cpu: bool = True
    #: Whether it runs when no engine is named. One that is off the CPU also needs a GPU for that.
    is_default: bool = True
    #: Whether its attention keeps to a model's sliding window.
    has_sliding_window: bool = True
