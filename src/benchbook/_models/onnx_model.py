"""Open a user's ONNX file in ONNX Runtime, which gives its reference outputs."""

import re
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models import onnx_file
from benchbook._models.opened import Opened
from benchbook._models.source import Source
from benchbook._ort.session import quiet_session


def open_model(source: Source, folder: Path) -> Opened:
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
    names = [output.name for output in session.get_outputs()]
    return Opened(
        onnx_file.inputs(model),
        lambda feed: dict(zip(names, session.run(None, feed), strict=True)),
        "ONNX Runtime's on the CPU",
        str(path),
        onnx_file.parameters(model),
        lambda _: source.digest(),
        onnx_file.size(path),
        precision=precision,
        task=next((p.value for p in model.metadata_props if p.key == "task"), None),
        notes=notes,
    )
