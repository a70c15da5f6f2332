"""What an engine needs to write text, one token at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Decoder(Protocol):
    """Each call returns the next token's float32 logits, which the following call may overwrite."""

    #: The weights that one token reads.
    weights_bytes: int

    def start(self, tokens: Sequence[int], room: int) -> np.ndarray:
        """Empty the cache and read a prompt. The text will not grow beyond ``room`` tokens."""

    def step(self, token: int) -> np.ndarray: ...

    def release(self) -> None:
        """Free every cache."""


class Decoding(NamedTuple):
    """``format`` is ``pytorch``, or one that the builder of ONNX decoders writes."""

    format: str
    load: Callable[[str], Decoder]
    #: Bytes for each weight, roughly, and for each value in its cache.
    weight_width: float = 4
    cache_width: int = 4
    on_cpu: bool = True
    #: Whether it runs when no engine is named. One that is off the CPU also needs a GPU for that.
    usual: bool = True
    #: Whether its attention keeps to a model's sliding window.
    slides: bool = True
