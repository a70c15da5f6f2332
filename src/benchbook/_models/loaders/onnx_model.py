"""Open a user's ONNX file in ONNX Runtime, which gives its reference outputs."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_file, onnx_graph, onnx_signature
from benchbook._models.loaders.checkpoint import checkpoint_beside
from benchbook._models.loaders.loaded import JITTER, LoadedModel, RunModel, Traits
from benchbook._models.loaders.purpose import declared_purpose, single_pass_note
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput
from benchbook._ort.session import user_model_session

# Patterns in the names of operators.
_RANDOM = "Random|Bernoulli|Multinomial"
_SELECTING = "NonZero|NonMaxSuppression|Compress|Unique"


def open_model(source: Source, folder: Path) -> LoadedModel:
    """Open the file. Any changed copy of it is written to ``folder``."""
    path = Path(source.location)
    model = onnx_file.read(path)
    for file in onnx_file.external_files(path, model):
        if not file.is_file():
            raise BadInput(f"{path} keeps its weights in {file}, which is missing")
    precision = onnx_graph.precision(model)

    notes = []
    if onnx_signature.has_types_numpy_lacks(model):
        model = onnx_file.load(path)
        onnx_signature.cast_types_numpy_lacks(model)
        path = onnx_file.save(model, folder / "cast.onnx", like=path)
        notes.append("Inputs and outputs of types that NumPy lacks pass as float32.")
    session = _start_session(path, source.given)

    checkpoint = checkpoint_beside(source.location, source.given)
    notes += single_pass_note(checkpoint.architecture, checkpoint.config)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return LoadedModel(
        inputs=onnx_signature.inputs(model),
        run=_runner(session),
        whose="ONNX Runtime's on the CPU",
        path=str(path),
        parameters=onnx_graph.parameters(model),
        digest=lambda _: source.digest(),
        size=onnx_file.size(path),
        precision=precision,
        modality=metadata.get("task"),
        notes=notes,
        traits=partial(_traits, _operators(model), path, folder),
        purpose=declared_purpose(checkpoint.architecture, checkpoint.config),
        free_axes=_free_axes(session),
    )


def _start_session(path: Path, given: str) -> Any:
    try:
        return user_model_session(path)
    except BadInput as error:
        cause = str(error)
        # These words are the runtime's own.
        versions = re.search(r"IR version: (\d+), max supported IR version: (\d+)", cause)
        if versions:
            cause = (
                f"its IR version is {versions[1]}, and this ONNX Runtime reads up to "
                f"{versions[2]}; upgrade the runtime, or export to an older version"
            )
        raise BadInput(f"{given}: {cause}") from None


def _runner(session: Any) -> RunModel:
    names = [output.name for output in session.get_outputs()]

    def run(model_input: ModelInput) -> dict[str, Any]:
        return dict(zip(names, session.run(None, model_input), strict=True))

    return run


def _free_axes(session: Any) -> dict[str, list[int]]:
    """By output, the axes that have a name in place of a size."""
    free_axes = {}
    for output in session.get_outputs():
        sizes = enumerate(output.shape or ())
        free_axes[output.name] = [axis for axis, size in sizes if isinstance(size, str)]
    return free_axes


def _operators(model: onnx.ModelProto) -> set[str]:
    """The operators of the model's graphs and of its functions."""
    nodes = onnx_graph.nodes(model)
    for function in model.functions:
        nodes += function.node
    return {node.op_type for node in nodes}


def _traits(operators: set[str], path: Path, folder: Path, _model_input: ModelInput) -> Traits:
    ranks = onnx_graph.any_matches("TopK", operators)
    return Traits(
        random=onnx_graph.any_matches(_RANDOM, operators),
        thresholds=onnx_graph.any_matches(_SELECTING, operators),
        run_with_random_ties=_with_random_ties(path, folder) if ranks else None,
    )


def _with_random_ties(path: Path, folder: Path) -> RunModel | None:
    """Open a copy in which each TopK of the main graph breaks its ties at random."""
    model = onnx_file.load(path)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == "TopK":
            nodes += _jittered_top_k(node)
            node.output[1] = f"{node.output[1]}/unused_indices"
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    copy = onnx_file.save(model, folder / "untied.onnx", like=path)
    try:
        return _runner(user_model_session(copy))
    except BadInput:  # Engines are then held to the model's own order.
        return None


def _jittered_top_k(top_k: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Nodes that compute a TopK's indices, under the same name, from slightly changed scores."""
    scores, *other_inputs = top_k.input
    indices = top_k.output[1]
    floats = f"{indices}/floats"
    factors = f"{indices}/factors"
    offsets = f"{indices}/offsets"  # No factor would part scores that are zero.
    scaled = f"{indices}/scaled"
    jittered = f"{indices}/jittered"
    unused_values = f"{indices}/unused_values"

    new_top_k = helper.make_node("TopK", [jittered, *other_inputs], [unused_values, indices])
    new_top_k.attribute.extend(top_k.attribute)
    return [
        helper.make_node("Cast", [scores], [floats], to=TensorProto.FLOAT),
        helper.make_node("RandomUniformLike", [floats], [factors], low=1.0, high=1 + JITTER),
        helper.make_node("RandomUniformLike", [floats], [offsets], high=1e-30),
        helper.make_node("Mul", [floats, factors], [scaled]),
        helper.make_node("Add", [scaled, offsets], [jittered]),
        new_top_k,
    ]
