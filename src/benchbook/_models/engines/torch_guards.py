"""Keep PyTorch from running a model in another way than the engine's name says."""

from typing import Any

import torch

from benchbook._core.errors import Unavailable


def forbid_tf32() -> None:
    """Compute in full float32 on a GPU, where convolutions use TF32 by default."""
    backends: Any = torch.backends
    backends.cudnn.allow_tf32 = False
    backends.cuda.matmul.allow_tf32 = False


def compile_strictly(module: Any) -> Any:
    """``torch.compile``, but it fails at the limit of recompilations, and does not run eagerly."""
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    return torch.compile(module)


def require_captured_graph() -> None:
    """After a compiled model's call, make sure that some of it was compiled."""
    if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
        raise Unavailable("torch.compile captured no graph, so this would be eager's time")


class DtypeWatch(torch.overrides.TorchFunctionMode):
    """Collects the types of the results of the PyTorch functions that are called under it."""

    def __init__(self) -> None:
        super().__init__()
        self.dtypes: set[torch.dtype | None] = set()

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        first_result = result[0] if type(result) is tuple and result else result
        self.dtypes.add(getattr(first_result, "dtype", None))
        return result
