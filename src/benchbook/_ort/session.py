"""ONNX Runtime sessions that run where they were asked to, and say where that is."""

from __future__ import annotations

import functools
import os
from collections import Counter
from typing import TYPE_CHECKING, Any

from benchbook._core import placement
from benchbook._core.errors import BadInput, Failure, Unavailable
from benchbook._core.threads import default_threads, of_session
from benchbook._ort import providers

if TYPE_CHECKING:
    import onnx
    import onnxruntime

    Model = onnx.ModelProto | bytes | str | os.PathLike[str]

# How the runtime says that a provider left a node. The second is for convolutions and pools.
_REFUSALS = ("fallback to CPU", "was not selected by that EP")


def ort_session(
    model: Model,
    device: str = "cpu",
    *,
    options: onnxruntime.SessionOptions | None = None,
    provider_options: dict[str, Any] | None = None,
    cpu_fallback: bool = False,
) -> onnxruntime.InferenceSession:
    """An ``InferenceSession`` that never falls back to the CPU in silence.

    It raises :class:`Unavailable` if the device's provider cannot start, and never retries on the
    CPU after an error. A candidate that runs it gets its ``placement`` column, and the status
    ``simulated`` if the device is a simulator. Unless ``options`` sets a thread count, it has
    the same one as the other candidates.

    :param device: ``"cpu"``, ``"cuda"``, or ``"qnn"`` for Qualcomm's NPU.
    :param cpu_fallback: Let the CPU run the nodes that the device cannot take. A model of which
        the device takes nothing is still refused, as is a float one on an NPU with no float16.
    """
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = start(model, device, options, provider_options, cpu_fallback, _recording())
    session.placement = found = _placement(session, device)
    if found.left and not _takes_quantized(session):
        # An NPU with no float16 may still take a few of a float model's integer nodes.
        advice = providers.advice(device, _as_text(provider_options))
        if advice or not found.nodes[device]:
            verb = "does not take" if found.nodes[device] else "takes none of the nodes:"
            message = f"the {device} provider {verb} {found.leftovers()}{advice}"
            raise Failure("failed", message, known={"placement": str(found)})
    return session


def quiet_session(model: Model, device: str = "cpu", options: Any = None, **more: Any) -> Any:
    """One for a user's model: seeded, in full float32, and whose failure is a short message."""
    import onnxruntime

    onnxruntime.set_seed(0)
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if device == "cuda":
        more["provider_options"] = {"use_tf32": 0}
    path = str(model) if isinstance(model, str | os.PathLike) else ""
    try:
        return ort_session(path or model, device, options=options, **more)
    except (Unavailable, Failure):
        raise
    except Exception as error:
        cause = providers.one_line(error).replace(f"Load model from {path} failed:", "").strip()
        raise BadInput(f"ONNX Runtime {onnxruntime.__version__} cannot load it: {cause}") from None


def taken(session: Any, feed: dict[str, Any]) -> dict[str, Any]:
    """An export drops the inputs that its model does not use."""
    return {each.name: feed[each.name] for each in session.get_inputs() if each.name in feed}


def start(
    model: Model,
    device: str,
    options: onnxruntime.SessionOptions,
    provider_options: dict[str, Any] | None = None,
    cpu_fallback: bool = False,
    kind: Any = None,
) -> onnxruntime.InferenceSession:
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # It may have been imported without that.
        onnxruntime.disable_telemetry_events()
    provider = providers.require_provider(device)
    options.intra_op_num_threads = options.intra_op_num_threads or default_threads()
    # A release too old to report placement may not fall back either.
    reports = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
    if device != "cpu" and not (cpu_fallback and reports):
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    given = _as_text(provider_options)
    chosen = None if device == "qnn" else [(provider, given)]
    if device == "qnn":
        providers.add_qnn(options, given)
    source = model if isinstance(model, bytes | str | os.PathLike) else model.SerializeToString()
    try:
        session = (kind or onnxruntime.InferenceSession)(source, options, chosen, enable_fallback=0)
    except Exception as error:  # The runtime's errors share no narrower base class.
        refused = any(words in str(error) for words in _REFUSALS)
        if refused and (advice := providers.advice(device, given)):
            raise type(error)(str(error).partition(". ")[0].rstrip(". ") + advice) from None
        raise
    if provider not in session.get_providers():
        raise Unavailable(f"the {device} provider did not start with the options {given}")
    return session


def _as_text(provider_options: dict[str, Any] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (provider_options or {}).items()}


def _takes_quantized(session: Any) -> bool:
    return any(
        part.ep_name == providers.PROVIDERS["qnn"] and node.op_type == "DequantizeLinear"
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    )


def _placement(session: Any, device: str) -> placement.Placement:
    simulated, threads = not providers.is_real(device), of_session(session)
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return placement.Placement(simulated=simulated, threads=threads)
    names = {provider: name for name, provider in providers.PROVIDERS.items()}
    nodes, left = Counter({device: 0}), Counter[str]()
    for part in session.get_provider_graph_assignment_info():
        operators = [node.op_type for node in part.get_nodes()]
        where = names.get(part.ep_name, part.ep_name)
        nodes[where] += len(operators)
        if where != device:
            left.update(operators)
    return placement.Placement(nodes, left, simulated, threads)


@functools.cache
def _recording() -> type:
    import onnxruntime

    class Session(onnxruntime.InferenceSession):  # type: ignore[misc]
        """Notes each use, so that a candidate's row can say where it ran."""

        placement: placement.Placement

    def noting(method: Any) -> Any:
        @functools.wraps(method)
        def run(self: Session, *arguments: Any, **options: Any) -> Any:
            placement.used.add(self.placement)
            return method(self, *arguments, **options)

        return run

    for name in (name for name in dir(Session) if name.startswith("run")):
        setattr(Session, name, noting(getattr(Session, name)))
    return Session
