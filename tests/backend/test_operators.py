"""Every lowering, against eager PyTorch on its own OpInfo samples."""

import itertools
import math
import os
import warnings

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from benchbook._backend.decompositions import decompositions
from benchbook._backend.lowering.registry import LOWERINGS
from benchbook._backend.plan import Options, Plan

# ALL_OPINFOS=1 runs every operator that PyTorch describes, with more samples and types.
EVERYTHING = bool(os.environ.get("ALL_OPINFOS"))
DTYPES = [torch.float32, torch.int64, torch.bool, torch.bfloat16]
if EVERYTHING:
    DTYPES += [torch.float64, torch.float16, torch.int32, torch.uint8]
PYTORCH_TEST_SEED = 1234
NAMES = {operator.overloadpacket.__name__ for operator in LOWERINGS} | {
    *("__getitem__", "__rpow__", "to", "softmax", "log_softmax", "empty_like", "zeros_like"),
    "alias_copy",
    *(
        f"nn.functional.{name}"
        for name in (
            *("avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv_transpose2d", "elu"),
            *("embedding", "gelu", "group_norm", "hardtanh", "leaky_relu", "max_pool2d", "relu"),
            *("scaled_dot_product_attention", "silu", "cross_entropy"),
        )
    ),
}
# Tracing sparse operators this way crashes PyTorch itself.
INFOS = [i for i in op_db if i.name in NAMES or (EVERYTHING and "sparse" not in i.name)]


def as_function(info, sample, with_gradients):
    """The sample as a function of its tensors, which also returns their gradients."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, arguments, options = structure.unflatten(
            given.get(i, x) for i, x in enumerate(leaves)
        )
        outputs = pytree.tree_leaves(info(first, *arguments, **options))
        outputs = [output for output in outputs if isinstance(output, torch.Tensor)]
        live = [output for output in outputs if output.requires_grad]
        if with_gradients and live:
            # Each value gets a weight of its own, so that a gradient in the wrong place shows.
            loss = sum((x * torch.arange(x.numel()).view(x.shape).cos()).sum() for x in live)
            sources = [tensor for tensor in tensors if tensor.requires_grad]
            outputs += torch.autograd.grad(loss, sources, materialize_grads=True)
        return [output.detach() for output in outputs]

    return function, [leaves[i] for i in places]


def is_lowered_pool(sample):
    return not sample.kwargs.get("ceil_mode") and sample.kwargs.get("dilation") == 1


def sample_count(dtype):
    if EVERYTHING:
        return 30
    return 8 if dtype == torch.float32 else 2


def seeded_samples(info, dtype, with_gradients):
    """What ``info.sample_inputs`` gives, without its slow stack traces and seeding of every GPU."""
    torch.default_generator.manual_seed(PYTORCH_TEST_SEED)
    for sample in info.sample_inputs_func(info, "cpu", dtype, with_gradients):
        yield sample
        torch.default_generator.manual_seed(PYTORCH_TEST_SEED)


def samples(info, dtype):
    """Samples from all over the operator's list, each with its function and its tensors."""
    has_gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    with_gradients = has_gradients and dtype == torch.float32
    every_sample = seeded_samples(info, dtype, with_gradients)
    if "max_pool" in info.name:  # The first few hundred all have options that stay in PyTorch.
        usable = list(filter(is_lowered_pool, every_sample))
    else:
        first_samples = itertools.islice(every_sample, 200)
        usable = [sample for sample in first_samples if not sample.kwargs.get("dropout_p")]
    step = max(1, math.ceil(len(usable) / sample_count(dtype)))
    for sample in usable[::-step]:
        yield sample, *as_function(info, sample, with_gradients)


def assert_close(got, expected, dtype):
    loose = {torch.bfloat16: 5e-2, torch.float16: 5e-3, torch.float64: 1e-6}.get(dtype, 1e-4)
    for ours, theirs in zip(got, expected, strict=True):
        rtol = atol = 0
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point() and theirs.numel():
            size = float(theirs.double().nan_to_num(0, 0, 0).abs().mean())
            rtol, atol = loose, loose * max(size, 0.1)
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)


def check(info, dtype):
    """Return the names of the operators that ran in ONNX Runtime."""
    ran = set()
    if dtype == torch.uint8 and info.full_name.endswith(("bilinear", "bicubic")):
        return ran  # PyTorch's tracing itself rounds these otherwise, before any backend runs.
    for sample, function, tensors in samples(info, dtype):
        try:
            with enable_python_dispatcher():
                traced = make_fx(function, decompositions(), tracing_mode="fake")(*tensors)
        except Exception:  # PyTorch cannot trace it, so no backend would see it.
            continue
        if any(node.is_impure() for node in traced.graph.nodes if node.op == "call_function"):
            continue
        with torch.no_grad():
            plan = Plan(traced, tensors, Options())
            got = plan.program.forward([tensor.detach() for tensor in tensors])
        expected = function(*tensors)
        if "empty" in info.name:
            got, expected = ([x.shape for x in outputs] for outputs in (got, expected))
        try:
            assert_close(got, expected, dtype)
        except AssertionError as error:
            error.add_note(f"{dtype}, {sample.summary()}")
            if dtype not in (torch.float32, torch.bfloat16, torch.float16):
                raise
            # Where eager's own rounding is what differs, float64 is the reference.
            exact = function(*(x.double() if x.is_floating_point() else x for x in tensors))
            assert_close(got, [x.to(y.dtype) for x, y in zip(exact, expected, strict=True)], dtype)
        ran |= {name for name, reason in plan.operators if not reason}
    return ran


@pytest.fixture(scope="module")
def exercised():
    return {}


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_outputs_and_gradients_equal_eager(info, exercised):
    with warnings.catch_warnings(action="ignore"):
        ran = [check(info, dtype) for dtype in DTYPES if dtype in info.supported_dtypes("cpu")]
    exercised[info.full_name] = set().union(*ran)


def test_the_samples_reach_every_lowering(exercised):
    if len(exercised) < len({info.full_name for info in INFOS}):
        pytest.skip("only some operators were checked")
    lowered = {operator.overloadpacket.__name__ for operator in LOWERINGS}
    # Only changing shapes bring this one, and the backend's tests cover those.
    assert lowered - set().union(*exercised.values()) <= {"convert_element_type"}
