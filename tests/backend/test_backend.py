import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import benchbook as bb


def ort(function, **options):
    return torch.compile(function, backend="ort", **options)


def outcome(function, make_inputs):
    """Outputs, the inputs as the call left them, and their gradients."""
    torch.manual_seed(1)
    inputs = make_inputs()
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    live = [x for x in outputs if x is not None and x.requires_grad]
    if live:
        sum(x.float().sin().sum() for x in live).backward()
    return outputs, inputs, [x.grad for x in inputs if isinstance(x, torch.Tensor) and x.is_leaf]


def assert_like_eager(function, make_inputs, compiled=None, **tolerances):
    got = outcome(compiled or ort(function, fullgraph=True), make_inputs)
    assert_close(got, outcome(function, make_inputs), **tolerances)


def randn(*shape, device="cpu"):
    return torch.randn(shape, device=device, requires_grad=True)


def write_through_a_view(x, y):
    y[1:, ::2].mul_(x[0, 0].detach())
    return x * y


CASES = {
    "unused input": lambda x, y: x * 2,
    "identity": lambda x, y: x,
    "repeats and None": lambda x, y: (x + y, None, x + y, y),
    "transposed": lambda x, y: (x.t(), (x * y).t() @ x),
    "strided": lambda x, y: (x[::2], x[::2] * y[1::2]),
    "empty": lambda x, y: (x[:0] * 2, torch.cat([x[:0], y]), x[:0].sum()),
    "write through a view": write_through_a_view,
    "constant": lambda x, y: (
        torch.ones(3, device=x.device),
        x + torch.tensor([1.0, 2, 3, 4]).to(x),
    ),
    "as_strided": lambda x, y: (x.t() * 2).as_strided((2, 2), (1, 3), 1) + 1,
    "no lowering": lambda x, y: torch.sort(x @ y).values @ torch.lgamma(y.abs() + 1),
    "complex": lambda x, y: torch.fft.rfft(x * y).abs() + 1,
    "integer linspace": lambda x, y: (x + y, torch.linspace(4.3, 50, 50, dtype=torch.int64)),
    "float64": lambda x, y: (x.double() @ y.double()).erf(),
    "data-dependent size": lambda x, y: (x * 2)[y > 0].exp().sum() + 1,
    "checkpoint": lambda x, y: torch.utils.checkpoint.checkpoint(
        lambda x: (x @ y).tanh() @ y, x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_odd_graphs_equal_eager(case, device):
    assert_like_eager(
        CASES[case], lambda: [randn(4, 4, device=device), torch.randn(4, 4).to(device)]
    )


def test_the_entry_point_needs_no_import():
    code = (
        "import torch; print(torch.compile(lambda x: x + 1, backend='ort')(torch.ones(1)).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2.0\n"


def test_one_tensor_twice_and_then_two():
    function = lambda x, y: x * y.exp()  # noqa: E731
    compiled = ort(function)
    assert_like_eager(function, lambda: [randn(3)] * 2, compiled)
    assert_like_eager(function, lambda: [randn(3), randn(3)], compiled)


@pytest.mark.parametrize(
    "view", [torch.t, lambda x: x[1::2, 1:], lambda x: x[:1].expand(3, 6), lambda x: x[:0]]
)
def test_inputs_may_have_any_layout(view):
    assert_like_eager(
        lambda x: x.cos() @ x.t() / 4, lambda: [view(torch.randn(4, 6)).requires_grad_()]
    )


def test_outputs_alias_and_are_laid_out_as_in_eager():
    def function(x):
        y = x.t() * 2
        return y, y[0], x.clone(), x * 1, x + 1, x + 1

    x = torch.zeros(2, 3)
    outputs = ort(function)(x)
    assert [y.stride() for y in outputs] == [y.stride() for y in function(x)]
    memory = [y.untyped_storage().data_ptr() for y in (x, *outputs)]
    assert memory[1] == memory[2]
    assert len(set(memory)) == 6


def test_two_forwards_before_one_backward_keep_their_saved_tensors(device):
    inner = lambda x: (x @ x).tanh()  # noqa: E731
    compiled = ort(inner)
    assert_like_eager(
        lambda x, y: inner(x) * inner(y),
        lambda: [randn(3, 3, device=device), randn(3, 3, device=device)],
        lambda x, y: compiled(x) * compiled(y),
    )


@pytest.mark.parametrize("dynamic", [False, True, None])
def test_ten_shapes_are_each_right_and_each_compiled(dynamic):
    def function(x):
        return (x @ x.t() / x.shape[0] ** 0.5).softmax(-1).flatten()[1:] + x.shape[1]

    compiled = ort(function, dynamic=dynamic, fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=10):
        for n in range(2, 12):
            assert_like_eager(function, lambda n=n: [randn(n, 13 - n)], compiled)
            table = bb.ort_operators(lambda n=n: compiled(randn(n, 13 - n)), 1)
            assert set(table["engine"]) == {"ONNX Runtime"}


def test_changing_numbers_are_not_baked_in():
    compiled = ort(lambda x, n, scale: x * scale + n)
    for n in range(4):
        assert compiled(torch.ones(1), n, n / 2).item() == 1.5 * n


def test_dropout_draws_eagers_masks_and_new_ones_each_call():
    function = lambda x: F.dropout(F.dropout(x, 0.3).t() @ x, 0.5)  # noqa: E731
    assert_like_eager(function, lambda: [randn(8, 8)])
    compiled, x = ort(function), randn(8, 8)
    assert not torch.equal(compiled(x), compiled(x))


def test_dropout_follows_eager_in_any_memory_layout():
    assert_like_eager(lambda x: F.dropout(x.permute(2, 0, 1), 0.3), lambda: [randn(3, 4, 5)])


@pytest.mark.parametrize(
    "draw",
    [
        torch.randn_like,
        lambda x: torch.randint_like(x, 1000),
        lambda x: torch.empty_like(x).uniform_(),
        lambda x: torch.empty_like(x).exponential_(),
    ],
)
def test_two_like_draws_stay_independent(draw):
    assert_like_eager(lambda x: x * draw(x) - draw(x), lambda: [randn(8, 8)])


@pytest.mark.parametrize(
    ("shape", "dim"), [((2**22,), 0), ((1_000_003, 2), 0), ((2000, 999), None)]
)
def test_long_sums_keep_their_accuracy(shape, dim):
    mean = ort(lambda x: x.mean(dim))(torch.full(shape, 0.1))
    assert_close(mean, torch.full_like(mean, 0.1), rtol=3e-5, atol=0)


def test_graph_breaks_and_no_grad():
    def function(x):
        y = x @ x
        torch._dynamo.graph_break()
        with torch.no_grad():
            scale = y.abs().max()
        return y.t() / scale if y.sum() > 0 else y * scale

    assert_like_eager(function, lambda: [randn(4, 4)], ort(function))


def test_autocast_gives_eagers_types_and_keeps_matmuls_in_the_runtime(device):
    def function(x, w):
        with torch.autocast(device, torch.bfloat16):
            return F.linear(F.gelu(F.linear(x, w)), w).softmax(-1)

    inputs = lambda: [randn(4, 8, device=device), randn(8, 8, device=device)]  # noqa: E731
    assert_like_eager(
        function, inputs, ort(function, options={"strict": True}), rtol=0.05, atol=0.02
    )


def test_a_fully_masked_attention_row_gives_zeros_not_nan():
    mask = torch.tensor([[False] * 3, [True, False, True], [True] * 3])
    assert_like_eager(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, mask, enable_gqa=True),
        lambda: [randn(2, 4, 3, 8), randn(2, 2, 3, 8), randn(2, 2, 3, 8)],
    )


def test_repeated_tokens_lose_no_gradient():
    weight = randn(4, 256)
    ort(F.embedding)(torch.zeros(50_000, dtype=torch.int64), weight).sum().backward()
    assert weight.grad[0].eq(50_000).all()


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_an_error(index):
    with pytest.raises(Exception, match="out of"):
        ort(F.embedding)(torch.tensor([index]), torch.ones(3, 2))


def test_nan_infinity_and_extremes_spread_as_in_eager():
    def function(x):
        pointwise = "relu sigmoid tanh exp log log1p expm1 sqrt sign erf trunc".split()  # noqa: SIM905
        results = [getattr(torch, name)(x) for name in pointwise]
        results += [x.amax(1), x.argmin(1), x.softmax(1), x.log_softmax(1), x.clamp(-1, 1)]
        results += [F.silu(x[3:]), F.gelu(x[3:]), F.max_pool2d(x[None], 2), x[3:4].sigmoid().log()]
        return [*results, F.layer_norm(x[4:] + 1000, (4,))]

    inf, nan = float("inf"), float("nan")
    rows = [[1, nan, 3, 2], [-inf, -inf, 0, inf], [-inf] * 4, [-60, -20, 1e-9, 60], [1, 2, 3, 4]]
    x = torch.tensor(rows)
    assert_close(ort(function)(x), function(x), equal_nan=True, rtol=1e-4, atol=1e-6)


def test_a_backward_cut_into_pieces_is_the_same(monkeypatch):
    monkeypatch.setattr("benchbook._backend.plan.PIECE_BYTES", 1)
    assert_like_eager(
        lambda x: torch.mul(*F.layer_norm(x @ x, (6,)).split(3)).max(0).values,
        lambda: [randn(6, 6)],
    )


STEPS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.mT,
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.flatten(0, 1)[None],
    lambda x: x[:1].expand(2, -1, -1),
    lambda x: x[..., ::2],
    lambda x: x.contiguous(),
    lambda x: x.sum(1, keepdim=True).expand_as(x),
    lambda x: (x @ x.mT).tanh(),
    lambda x: x * x[:, :1],
    lambda x: torch.cat([x, x.flip(0)], 1),
    lambda x: x.double().sin().float(),
    lambda x: x.cummax(0).values,
]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6))
def test_any_chain_of_views_and_arithmetic_equals_eager(steps):
    def function(x):
        for step in steps:
            x = step(x)
        return x * 2

    torch.compiler.reset()
    assert_like_eager(function, lambda: [randn(2, 3, 4)], rtol=1e-3, atol=1e-3)


def test_the_report_says_what_stays_in_pytorch_and_why():
    compiled, x = ort(lambda x: torch.lgamma(x @ x) @ x), randn(64, 64)
    table = bb.ort_operators(lambda: compiled(x).sum().backward()).set_index(["pass", "operator"])
    assert list(table.loc[("forward", "lgamma"), ["engine", "reason"]]) == [
        "PyTorch",
        "no lowering",
    ]
    assert list(table.loc[("backward", "mm"), ["engine", "count"]]) == ["ONNX Runtime", 4]
    assert table["share"].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="ran no graph"):
        bb.ort_operators(lambda: x @ x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"strict": True}}, r"stay in PyTorch: lgamma \(no lowering\)"),
        ({"options": {"stric": True}}, "no option 'stric'"),
        ({"options": {"threads": 0}}, "threads must be"),
        ({"mode": "max-autotune"}, "no modes"),
    ],
)
def test_options_are_enforced(options, message):
    with pytest.raises(RuntimeError, match=message):
        ort(lambda x: x.lgamma(), **options)(torch.ones(2))


def test_cuda_tensors_without_the_provider_get_a_clear_error():
    import onnxruntime
    from torch._subclasses import FakeTensorMode

    from benchbook._backend import compile_graph

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this runtime has the CUDA provider")
    with FakeTensorMode():
        x = torch.empty(2, device="cuda")
    with pytest.raises(bb.Unavailable, match="install onnxruntime-gpu"):
        compile_graph(torch.fx.symbolic_trace(lambda x: x + 1), [x])


def test_work_on_a_side_stream_is_ordered(device):
    if device == "cpu":
        pytest.skip("streams are for CUDA")
    compiled, x = ort(lambda x: x * 2), torch.zeros(1024, device=device)
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert compiled(x.fill_(3)).sum().item() == 6 * 1024
