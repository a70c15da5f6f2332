"""ONNX Runtime sessions that run where they were asked to, and say where that is."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from benchbook._core import placement
from benchbook._core.errors import BadInput, Failure, Unavailable
from benchbook._core.threads import default_threads, session_threads
from benchbook._ort import providers

if TYPE_CHECKING:
    import onnx
    import onnxruntime

    Model = onnx.ModelProto | bytes | str | os.PathLike[str]

# How the runtime says that a provider left a node. The second is for convolutions and pools.
_REFUSALS = ("fallback to CPU", "was not selected by that EP")
_QNN_COMPILE_FAILURE = "Failed to finalize QNN graph"


class QnnCompileError(BadInput):
    """QNN accepted a model's nodes, but could not compile them for the NPU."""


class NodesRefused(Failure, BadInput):
    """A device takes too little of a model. As a ``Failure``, it gives its row the placement."""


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
    session = start_session(
        model,
        device,
        options,
        provider_options,
        cpu_fallback=cpu_fallback,
        session_class=_recording_session_class(),
    )
    session.placement = _placement(session, device)
    if session.placement.left and not _qnn_takes_quantized_nodes(session):
        _require_useful_placement(session.placement, device, _as_text(provider_options))
    return session


def user_model_session(
    model: Model,
    device: str = "cpu",
    options: onnxruntime.SessionOptions | None = None,
    *,
    provider_options: dict[str, Any] | None = None,
    cpu_fallback: bool = False,
) -> Any:
    """A session for a user's model: seeded, silent and in full float32.

    A model that does not load raises ``BadInput``, with a short message.
    """
    import onnxruntime

    onnxruntime.set_seed(0)
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = providers.FATAL_ONLY
    if device == "cuda":
        provider_options = {"use_tf32": 0}
    if isinstance(model, os.PathLike):
        model = str(model)
    try:
        return ort_session(
            model,
            device,
            options=options,
            provider_options=provider_options,
            cpu_fallback=cpu_fallback,
        )
    except (Unavailable, Failure):
        raise
    except Exception as error:  # The runtime's errors share no narrower base class.
        raise _load_error(error, model) from None


def inputs_taken_by(session: Any, model_input: dict[str, Any]) -> dict[str, Any]:
    """The arrays that the session takes. An export drops the inputs that its model does not use."""
    names = [declared.name for declared in session.get_inputs()]
    return {name: model_input[name] for name in names if name in model_input}


def start_session(
    model: Model,
    device: str,
    options: onnxruntime.SessionOptions,
    provider_options: dict[str, Any] | None = None,
    *,
    cpu_fallback: bool = False,
    session_class: type | None = None,
) -> onnxruntime.InferenceSession:
    """A session on the device's provider, with no record of where its nodes run."""
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # It may have been imported without that.
        onnxruntime.disable_telemetry_events()
    provider = providers.require_provider(device)
    if not options.intra_op_num_threads:
        options.intra_op_num_threads = default_threads()
    # A release too old to report placement may not fall back either.
    may_fall_back = cpu_fallback and _reports_placement()
    if device != "cpu" and not may_fall_back:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

    text_options = _as_text(provider_options)
    if device == "qnn":
        providers.add_qnn(options, text_options)
        provider_list = None
    else:
        provider_list = [(provider, text_options)]

    source = model if isinstance(model, bytes | str | os.PathLike) else model.SerializeToString()
    session_class = session_class or onnxruntime.InferenceSession
    try:
        session = session_class(source, options, provider_list, enable_fallback=0)
    except Exception as error:  # The runtime's errors share no narrower base class.
        _raise_with_advice(error, device, text_options)
        raise
    if provider not in session.get_providers():
        raise Unavailable(f"the {device} provider did not start with the options {text_options}")
    return session


def _as_text(provider_options: dict[str, Any] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (provider_options or {}).items()}


def _raise_with_advice(error: Exception, device: str, provider_options: dict[str, str]) -> None:
    """If the error is a refusal of nodes that the device explains, raise it with that advice."""
    if not any(refusal in str(error) for refusal in _REFUSALS):
        return
    advice = providers.refusal_advice(device, provider_options)
    if advice:
        first_sentence, _, _ = str(error).partition(". ")
        raise type(error)(first_sentence.rstrip(". ") + advice) from None


def _load_error(error: Exception, model: Model) -> BadInput:
    """The runtime's error from loading a model, as a short refusal of that model."""
    import onnxruntime

    path = model if isinstance(model, str) else ""
    cause = (
        providers.short_ort_message(error).replace(f"Load model from {path} failed:", "").strip()
    )
    message = f"ONNX Runtime {onnxruntime.__version__} cannot load it: {cause}"
    if _QNN_COMPILE_FAILURE in str(error):
        return QnnCompileError(message)
    return BadInput(message)


def _require_useful_placement(
    where: placement.Placement, device: str, provider_options: dict[str, str]
) -> None:
    """Refuse a model of which the device takes nothing, or which is in a type that it lacks."""
    # An NPU with no float16 may still take a few of a float model's integer nodes.
    advice = providers.refusal_advice(device, provider_options)
    if where.nodes[device] == 0:
        message = f"the {device} provider takes none of the nodes: {where.leftovers()}{advice}"
    elif advice:
        message = f"the {device} provider does not take {where.leftovers()}{advice}"
    else:
        return
    raise NodesRefused("failed", message, known={"placement": str(where)})


def _reports_placement() -> bool:
    """Whether this release of the runtime can say which provider has each node."""
    import onnxruntime

    return hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")


def _assigned_operators(session: Any) -> list[tuple[str, str]]:
    """The provider and the operator of each node."""
    return [
        (subgraph.ep_name, node.op_type)
        for subgraph in session.get_provider_graph_assignment_info()
        for node in subgraph.get_nodes()
    ]


def _qnn_takes_quantized_nodes(session: Any) -> bool:
    return (providers.PROVIDERS["qnn"], "DequantizeLinear") in _assigned_operators(session)


def _placement(session: Any, device: str) -> placement.Placement:
    simulated = not providers.is_real_device(device)
    threads = session_threads(session)
    if not _reports_placement():
        return placement.Placement(simulated=simulated, threads=threads)

    device_names = {provider: name for name, provider in providers.PROVIDERS.items()}
    nodes = Counter({device: 0})  # The device that was asked for comes first, even with no node.
    left = Counter[str]()
    for provider, operator in _assigned_operators(session):
        assigned_device = device_names.get(provider, provider)
        nodes[assigned_device] += 1
        if assigned_device != device:
            left[operator] += 1
    return placement.Placement(nodes=nodes, left=left, simulated=simulated, threads=threads)


@functools.cache
def _recording_session_class() -> type:
    """The class of ``ort_session``'s results, made late since its base needs the runtime."""
    import onnxruntime

    class Session(onnxruntime.InferenceSession):  # type: ignore[misc]
        """A session that notes each use, so that a candidate's row can say where it ran."""

        placement: placement.Placement

    for name in dir(Session):
        if name.startswith("run"):
            setattr(Session, name, _noting_placement(getattr(Session, name)))
    return Session


def _noting_placement(run_method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_method)
    def run(session: Any, *arguments: Any, **options: Any) -> Any:
        placement.used.add(session.placement)
        return run_method(session, *arguments, **options)

    return run
