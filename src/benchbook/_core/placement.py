"""Where the nodes of a call's ONNX Runtime sessions ran."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Placement:
    """Nodes by device, and the operators that an accelerator left on the CPU."""

    nodes: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    simulated: bool = False
    threads: int = 0

    def __str__(self) -> str:
        text = ", ".join(f"{count} on {device}" for device, count in self.nodes.items())
        return f"{text} ({self.leftovers()})" if self.left else text

    def leftovers(self) -> str:
        return ", ".join(f"{name} ×{n}" if n > 1 else name for name, n in self.left.most_common())


#: A session adds its placement here whenever it runs.
used: set[Placement] = set()


def combined(placements: Iterable[Placement]) -> Placement:
    nodes, left, simulated = Counter[str](), Counter[str](), False
    for placement in sorted(placements, key=str):
        nodes.update(placement.nodes)
        left.update(placement.left)
        simulated |= placement.simulated
    return Placement(nodes, left, simulated)
