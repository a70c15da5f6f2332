"""Convolution, forward and backward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchbook._backend.lowering.builder import Builder
from benchbook._backend.lowering.common import crop, reduce
from benchbook._backend.lowering.registry import aten, lowers, require
from benchbook._backend.lowering.values import Spec, Value


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image. Each field has a number for each spatial axis."""

    strides: list[int]
    padding: list[int]
    dilations: list[int]

    @classmethod
    def of(
        cls, axes: int, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
    ) -> "Window":
        """The window that PyTorch's arguments describe, over so many spatial axes."""
        return cls(per_axis(stride, axes), per_axis(padding, axes), per_axis(dilation, axes))

    def attributes(self) -> dict[str, Any]:
        """The window as ONNX has it, with the padding at the start and then at the end."""
        pads = self.padding + self.padding
        return {"strides": self.strides, "pads": pads, "dilations": self.dilations}

    def travel(self, axis: int, image_size: int, kernel_size: int) -> int:
        """How far the kernel can move along a spatial axis of the padded image."""
        kernel_span = self.dilations[axis] * (kernel_size - 1) + 1
        return image_size + 2 * self.padding[axis] - kernel_span


def per_axis(values: Sequence[int], axes: int) -> list[int]:
    """A number for each axis. PyTorch lets a single one stand for all."""
    if len(values) == 1:
        return [values[0]] * axes
    return list(values)


@lowers(aten.convolution.default)
def _convolution(
    g: Builder,
    out: Spec,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    spatial_axes = x.rank - 2
    window = Window.of(spatial_axes, stride, padding, dilation)
    if not transposed:
        inputs = [x, weight] if bias is None else [x, weight, bias]
        return g.op("Conv", inputs, out.shape, group=groups, **window.attributes())

    result = _conv_transpose(g, x, weight, out.shape, window, groups)
    if bias is None:
        return result
    bias = g.cast(bias, out.compute_dtype)
    bias = g.reshape(bias, bias.shape + (1,) * spatial_axes)
    return g.map("Add", g.cast(result, out.compute_dtype), bias)


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    g: Builder,
    out: list[Spec | None],
    grad: Value,
    x: Value,
    weight: Value,
    bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    output_mask: list[bool],
) -> list[Value | None]:
    window = Window.of(x.rank - 2, stride, padding, dilation)
    wants_input, wants_weight, wants_bias = output_mask

    grad_input = None
    if wants_input and transposed:
        grad_input = crop(g, _conv(g, grad, weight, window, groups), x.shape)
    elif wants_input:
        grad_input = _conv_transpose(g, grad, weight, x.shape, window, groups)

    grad_weight = None
    if wants_weight and transposed:
        grad_weight = _weight_gradient(g, grad, x, weight.shape, window, groups)
    elif wants_weight:
        grad_weight = _weight_gradient(g, x, grad, weight.shape, window, groups)

    grad_bias = None
    bias_spec = out[2]
    if wants_bias and bias_spec is not None:
        all_but_channels = [0, *range(2, grad.rank)]
        total = reduce(g, "ReduceSum", g.cast(grad, bias_spec.compute_dtype), all_but_channels)
        grad_bias = g.reshape(total, bias_spec.shape)
    return [grad_input, grad_weight, grad_bias]


def _conv(g: Builder, x: Value, kernel: Value, window: Window, groups: int) -> Value:
    """A convolution, whose output has whatever size the window gives."""
    shape = [x.shape[0], kernel.shape[0]]
    for axis, stride in enumerate(window.strides):
        travel = window.travel(axis, x.shape[2 + axis], kernel.shape[2 + axis])
        shape.append(travel // stride + 1)
    return g.op("Conv", [x, kernel], shape, group=groups, **window.attributes())


def _conv_transpose(
    g: Builder, x: Value, kernel: Value, shape: Sequence[int], window: Window, groups: int
) -> Value:
    """A transposed convolution, padded at the far end to the given shape."""
    output_padding = []
    for axis, stride in enumerate(window.strides):
        travel = window.travel(axis, shape[2 + axis], kernel.shape[2 + axis])
        uncovered = travel - (x.shape[2 + axis] - 1) * stride
        require(uncovered < stride, "output padding as large as the stride")
        output_padding.append(uncovered)
    attributes = window.attributes()
    attributes.update(group=groups, output_padding=output_padding)
    return g.op("ConvTranspose", [x, kernel], shape, **attributes)


def _weight_gradient(
    g: Builder, x: Value, grad: Value, weight_shape: Sequence[int], window: Window, groups: int
) -> Value:
    """Convolve the input with the gradient, with batch and channels in each other's roles."""
    batch, channels, *image_sizes = x.shape
    group_channels = channels // groups
    x = g.reshape(x, [batch, groups, group_channels, *image_sizes])
    x = x.permute([2, 1, 0, *range(3, x.rank)])
    x = g.reshape(x, [group_channels, groups * batch, *image_sizes])

    swap_first_axes = [1, 0, *range(2, x.rank)]
    swapped = Window(strides=window.dilations, padding=window.padding, dilations=window.strides)
    result = _conv(g, x, grad.permute(swap_first_axes), swapped, groups)
    return crop(g, result.permute(swap_first_axes), weight_shape)
