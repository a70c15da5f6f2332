"""What ``tune`` needs to know to ship an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """How the ``predict.py`` that ``tune`` ships runs an engine, without benchbook."""

    #: The module to import, which also picks the branch of the script's template.
    runtime: str
    #: What pip must install.
    packages: str
    device: str = "cpu"
    #: Whatever else the template's branch needs.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The engine that this one compiles. That is slow, so ``tune`` does it only if the uncompiled
    #: engine comes close to the fastest.
    compiles: str | None = None
    #: Tells whether this CPU's int8 overflows in its runtime. The script gets a copy of it.
    int8_overflows: Callable[[], bool] | None = None
