"""Notice a compiled function that PyTorch runs eagerly, because it has had too many shapes."""

import cProfile
import sys
from collections.abc import Callable
from types import CodeType

from benchbook._core.errors import Failure

# The functions that each function called. A profile names a built-in function by a string.
_CallGraph = dict[CodeType | str, list[CodeType | str]]


def require_compiled(function: Callable[[], object]) -> str | None:
    """Where some function has hit the recompile limit, make one call to see if it runs that one.

    If so, a call that runs no compiled code is a failure. For one that runs some, return a note.
    """
    if not _limit_was_hit():
        return None
    torch = sys.modules["torch"]
    executed = _code_under_torch_compile(_record_calls(function))
    # Dynamo runs a rewritten copy of the code. The original runs only when no version fits.
    original_code = torch._dynamo.convert_frame.input_codes
    rewritten_code = torch._dynamo.convert_frame.output_codes
    for code in executed:
        if code not in original_code:
            continue
        versions = torch._C._dynamo.eval_frame._debug_get_cache_entry_list(code)
        if not versions:
            continue
        message = (
            f"PyTorch runs {code.co_name} eagerly, at its recompile limit of {len(versions)} "
            "versions; call torch.compiler.reset(), or raise "
            "torch._dynamo.config.recompile_limit"
        )
        is_partly_compiled = any(other in rewritten_code for other in executed)
        if is_partly_compiled:
            return message
        raise Failure("failed", message)
    return None


def _limit_was_hit() -> bool:
    """Whether Dynamo has given up on any function in this process because of a limit."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    reasons = counters.get("unimplemented", ())
    return any("limit" in str(reason).lower() for reason in reasons)


def _record_calls(function: Callable[[], object]) -> _CallGraph:
    """Call the function once, and return its call graph, which is empty if none can be taken."""
    profile = cProfile.Profile()  # Dynamo would compile a hook that was written in Python.
    try:
        profile.enable()
    except ValueError:  # The user's own profiler is running.
        return {}
    try:
        function()
    finally:
        profile.disable()

    graph: _CallGraph = {}
    for caller in profile.getstats():
        graph[caller.code] = [callee.code for callee in caller.calls or ()]
    return graph


def _code_under_torch_compile(graph: _CallGraph) -> list[CodeType]:
    """The Python code that ran within a wrapper that ``torch.compile`` returned."""
    reached = [code for code in graph if getattr(code, "co_name", "") == "compile_wrapper"]
    for caller in reached:  # The list grows as it is walked.
        reached += [callee for callee in graph.get(caller, ()) if callee not in reached]
    return [code for code in reached if isinstance(code, CodeType)]
