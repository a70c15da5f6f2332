"""Notice a compiled function that PyTorch runs eagerly, because it has had too many shapes."""

import cProfile
import sys
from collections.abc import Callable
from types import CodeType

from benchbook._core.errors import Failure


def require_compiled(function: Callable[[], object]) -> str | None:
    """Where some function has hit the limit, make one more call to see if this one runs it.

    A call with no compiled code is a failure. For one with some, this returns a note.
    """
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    if not any("limit" in str(reason).lower() for reason in counters.get("unimplemented", ())):
        return None
    torch = sys.modules["torch"]
    profile = cProfile.Profile()  # Dynamo would compile a hook that was written in Python.
    try:
        profile.enable()
    except ValueError:  # The user's own profiler is running.
        return None
    try:
        function()
    finally:
        profile.disable()
    callees = {entry.code: [c.code for c in entry.calls or ()] for entry in profile.getstats()}
    reached = [code for code in callees if getattr(code, "co_name", "") == "compile_wrapper"]
    for code in reached:
        reached += [callee for callee in callees.get(code, ()) if callee not in reached]
    frames, ran = torch._dynamo.convert_frame, [c for c in reached if isinstance(c, CodeType)]
    # Dynamo runs a rewritten copy of the code. The original runs only when no version fits.
    for code in (code for code in ran if code in frames.input_codes):
        if versions := len(torch._C._dynamo.eval_frame._debug_get_cache_entry_list(code)):
            message = (
                f"PyTorch runs {code.co_name} eagerly, at its recompile limit of {versions} "
                "versions; call torch.compiler.reset(), or raise "
                "torch._dynamo.config.recompile_limit"
            )
            if not any(each in frames.output_codes for each in ran):
                raise Failure("failed", message)
            return message
    return None
