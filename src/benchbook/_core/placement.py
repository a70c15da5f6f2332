"""Where the nodes of a call's ONNX Runtime sessions ran."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Placement:
    """The devices that ran a session's nodes."""

    #: The number of nodes on each device.
    nodes: Counter[str] = field(default_factory=Counter)
    #: The nodes that an accelerator left on the CPU, counted by operator.
    left: Counter[str] = field(default_factory=Counter)
    #: Whether a simulator ran them in place of the real device.
    simulated: bool = False
    #: The session's thread count.
    threads: int = 0

    def __str__(self) -> str:
        text = ", ".join(f"{count} on {device}" for device, count in self.nodes.items())
        return f"{text} ({self.leftovers()})" if self.left else text

    def leftovers(self) -> str:
        """The operators that were left on the CPU, the most common first: ``Sinh ×2, Erf``."""
        operators = []
        for name, count in self.left.most_common():
            operators.append(f"{name} ×{count}" if count > 1 else name)
        return ", ".join(operators)


#: A session adds its placement here whenever it runs.
used: set[Placement] = set()


def combined(placements: Iterable[Placement]) -> Placement:
    """The sum of several sessions' placements."""
    nodes: Counter[str] = Counter()
    left: Counter[str] = Counter()
    simulated = False
    for placement in sorted(placements, key=str):  # Sorted, so that every run gives the same text.
        nodes.update(placement.nodes)
        left.update(placement.left)
        simulated |= placement.simulated
    return Placement(nodes, left, simulated)
