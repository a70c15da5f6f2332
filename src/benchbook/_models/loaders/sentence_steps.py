"""Export the steps that follow a sentence model's encoder, and add them to its ONNX graph."""

import onnx
import torch
from onnx import TensorProto, helper

from benchbook._models.loaders import onnx_graph
from benchbook._models.loaders.sentence_model import SentenceModel

_OLDEST_OPSET = 18  # PyTorch's exporter writes no older one.


def with_later_steps(
    encoder: onnx.ModelProto, states_name: str, model: SentenceModel
) -> onnx.ModelProto:
    """The encoder's graph, which may be changed, with the other steps after the named output."""
    (opset,) = (entry.version for entry in encoder.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        opset = _OLDEST_OPSET
        encoder = onnx.version_converter.convert_version(encoder, opset)
    graph = encoder.graph
    takes_mask = any(value.name == "attention_mask" for value in graph.input)
    steps = onnx.compose.add_prefix(_export_later_steps(model, takes_mask, opset), "steps/")

    # The steps take float32 and int64, whatever the file's own types are.
    wanted = [(states_name, TensorProto.FLOAT), ("attention_mask", TensorProto.INT64)]
    for step_input, (name, data_type) in zip(steps.graph.input, wanted, strict=False):
        graph.node.append(helper.make_node("Cast", [name], [step_input.name], to=data_type))
    graph.node.extend(steps.graph.node)
    graph.initializer.extend(steps.graph.initializer)
    (answer,) = steps.graph.output
    _make_only_output(encoder, answer.name, model.output_name)
    encoder.ir_version = max(encoder.ir_version, steps.ir_version)
    return encoder


def _make_only_output(model: onnx.ModelProto, value_name: str, output_name: str) -> None:
    """Replace the outputs with one float32 value, under a name that the graph may already use."""
    onnx_graph.rename(model, {output_name: f"{output_name}/unused"})
    graph = model.graph
    graph.node.append(helper.make_node("Identity", [value_name], [output_name]))
    del graph.output[:]
    del graph.value_info[:]
    output = graph.output.add(name=output_name)
    output.type.tensor_type.elem_type = TensorProto.FLOAT


def _export_later_steps(model: SentenceModel, takes_mask: bool, opset: int) -> onnx.ModelProto:
    """The steps after the encoder, for any batch and length."""
    tokens = model.token_tensors(["a few words"])
    states = model.first_step(tokens)[model.first_step.module_output_name]
    # The exporter would fix a size of 1, so the example has two rows.
    example = [states.float().repeat_interleave(2, dim=0)]
    if takes_mask:
        example.append(tokens["attention_mask"].repeat(2, 1))

    free_axes = [{0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO} for _ in example]
    program = torch.onnx.export(
        _LaterSteps(model).eval(),
        (example,),
        dynamic_shapes=(free_axes,),
        opset_version=opset,
        verbose=False,
    )
    assert program is not None
    steps: onnx.ModelProto = program.model_proto
    return steps


class _LaterSteps(torch.nn.Module):
    """From a list of the encoder's output and, if there is one, the mask, to the model's answer."""

    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, given: list[torch.Tensor]) -> torch.Tensor:
        states = given[0]
        mask = given[1] if len(given) > 1 else torch.ones(states.shape[:2], dtype=torch.int64)
        features = {self.model.first_step.module_output_name: states, "attention_mask": mask}
        return self.model.after_encoder(features)[self.model.output_name]
