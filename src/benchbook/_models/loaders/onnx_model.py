"""Open a user's ONNX file in ONNX Runtime, which gives its reference outputs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_file
from benchbook._models.loaders.checkpoint import beside
from benchbook._models.loaders.loaded import JITTER, LoadedModel, Traits
from benchbook._models.loaders.purpose import declared, single_pass_note
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput
from benchbook._ort.session import quiet_session


def open_model(source: Source, folder: Path) -> LoadedModel:
    path, notes = Path(source.location), []
    model = onnx_file.read(path)
    for file in onnx_file.external_files(path, model):
        if not file.is_file():
            raise BadInput(f"{path} keeps its weights in {file}, which is missing")
    precision = onnx_file.precision(model)
    if onnx_file.has_exotic_types(model):
        model = onnx_file.load(path)
        onnx_file.cast_exotic_types(model)
        path = onnx_file.save(model, folder / "cast.onnx", path)
        notes.append("Inputs and outputs of types that NumPy lacks pass as float32.")
    try:
        session = quiet_session(path)
    except BadInput as error:
        cause = str(error)
        if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", cause):
            cause = (
                f"its IR version is {found[1]}, and this ONNX Runtime reads up to {found[2]}; "
                "upgrade the runtime, or export to an older version"
            )
        raise BadInput(f"{source.given}: {cause}") from None
    within = (node for function in model.functions for node in function.node)
    operators = " ".join({node.op_type for node in [*onnx_file.nodes(model), *within]})
    random = bool(re.search("Random|Bernoulli|Multinomial", operators))
    selects = bool(re.search("NonZero|NonMaxSuppression|Compress|Unique", operators))
    ranks = "TopK" in operators
    config = beside(source.location, source.given).config
    architecture = next(iter(config.get("architectures") or ()), "")
    notes += single_pass_note(architecture, config)
    return LoadedModel(
        onnx_file.inputs(model),
        _runner(session),
        "ONNX Runtime's on the CPU",
        str(path),
        onnx_file.parameters(model),
        lambda _: source.digest(),
        onnx_file.size(path),
        precision=precision,
        modality=next((p.value for p in model.metadata_props if p.key == "task"), None),
        notes=notes,
        traits=lambda _: Traits(random, selects, _untied(path, folder) if ranks else None),
        purpose=declared(architecture, config),
        free_axes={
            output.name: [n for n, size in enumerate(output.shape or ()) if isinstance(size, str)]
            for output in session.get_outputs()
        },
    )


def _untied(path: Path, folder: Path) -> Callable[[ModelInput], dict[str, Any]] | None:
    """Each TopK of the main graph takes its indices from slightly shaken scores."""
    model, nodes = onnx_file.load(path), []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == "TopK":
            scores, indices = node.input[0], node.output[1]
            plain, factor, offset, scaled, shaken, *unused = (f"{indices}/{n}" for n in range(7))
            nodes += [
                helper.make_node("Cast", [scores], [plain], to=TensorProto.FLOAT),
                helper.make_node("RandomUniformLike", [plain], [factor], low=1.0, high=1 + JITTER),
                helper.make_node("RandomUniformLike", [plain], [offset], high=1e-30),
                helper.make_node("Mul", [plain, factor], [scaled]),
                helper.make_node("Add", [scaled, offset], [shaken]),
                helper.make_node("TopK", [shaken, *node.input[1:]], [unused[0], indices]),
            ]
            nodes[-1].attribute.extend(node.attribute)
            node.output[1] = unused[1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    try:
        return _runner(quiet_session(onnx_file.save(model, folder / "untied.onnx", path)))
    except BadInput:  # It is then held to its own order.
        return None


def _runner(session: Any) -> Callable[[ModelInput], dict[str, Any]]:
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))
