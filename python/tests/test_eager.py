"""A decorated function, and a compiled one, do what the plain one does on PyTorch's tensors."""

import pytest
import torch
import torch.nn.functional as F
from compare import both_ways, check, gradients, leaf
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf
from hotfuse import _native


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.is_cuda,
        lambda x: x.device,
        lambda x: (x.requires_grad, x.is_leaf, x.grad_fn is None, (x > 0).requires_grad, (x * 2).is_leaf),
        lambda x: (torch.is_tensor(x), isinstance(x, torch.Tensor), isinstance(x, nn.Parameter)),
        lambda x: (x.dtype in {torch.float32}, x.dtype is torch.float32, x.dtype.is_floating_point),
        lambda x: (x.is_contiguous(), x.stride(), (x + 1).stride(), x.softmax(0).stride(), x.numel()),
        lambda x: (
            hasattr(x, "nothing"),
            getattr(x, "is_sparse", None),
            x.element_size(),
            torch.finfo(x.dtype).eps,
        ),
        lambda x: (torch.is_grad_enabled(), x.grad),
    ],
)
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_a_question_about_a_tensor_has_eager_s_answer(question, device):
    fused, x = hf.fuse(lambda x: (x + 0, question(x))), torch.randn(20, 30, device=device)
    for each in [x, x.T, x.double(), nn.Parameter(x), nn.Parameter(x) * 1]:
        for mode in [torch.enable_grad, torch.no_grad]:
            with mode():
                assert fused(each)[1] == question(each)


def test_our_operations_and_dtypes_work_on_its_tensors():
    def body(x):
        assert isinstance(x, hf.Expr) and x.dtype == hf.f32
        return x.gelu().cast(hf.f64) + hf.silu(x).to(hf.f64) + torch.ones(3, dtype=hf.f64)

    check(
        lambda _: hf.fuse(body),
        lambda x: F.gelu(x).double() + F.silu(x).double() + 1,
        leaf(3),
        rtol=0,
        atol=1e-6,
    )


def test_our_gradient_sees_through_its_operations_and_stops_where_autograd_does():
    def energy(x):
        with torch.no_grad():
            scale = x.abs().amax()
        y = x.clone()
        y[1:] *= x[:-1].detach()
        return (y.sin() / scale).sum()

    def theirs(x):
        return torch.autograd.grad(energy(x), x, create_graph=True)[0]

    fused, x = hf.fuse(lambda x: hf.grad(energy(x), x)), leaf(4)
    check(lambda _: fused, theirs, x)
    check(hf.fuse, theirs, x)
    with torch.no_grad():
        without = fused(x)
    assert_close(without, theirs(x))


def test_the_backward_pass_is_that_of_the_forward_pass_that_ran():
    factor = None
    scaled = hf.fuse(lambda v: v * factor)
    y = x = leaf(1)
    for factor in [2, 3, torch.tensor(5.0), torch.tensor(7.0)]:  # noqa: B007
        y = scaled(y)
    factor = 0
    y.backward()
    assert x.grad == 210


class Reverse(torch.autograd.Function):
    strength = 1

    @staticmethod
    def forward(x):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g):
        return -g * Reverse.strength


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step, slope):
        ctx.save_for_backward(x)
        ctx.step, ctx.slope = step, slope
        return (x / step).round() * step

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * ctx.slope * x, (g * ctx.step).sum(0), None


def test_a_function_s_own_backward_is_used_with_what_it_reads_then(monkeypatch):
    fused, x = hf.fuse(Reverse.apply), leaf(2)
    for strength in [1, 3]:
        y = fused(x)
        monkeypatch.setattr(Reverse, "strength", strength)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [-strength] * 2


def test_a_function_may_be_given_a_parameter_and_a_float(device):
    layer = nn.Module()

    def body(x, slope):
        return Rounded.apply(x, layer.step, slope) * layer.step

    fused, x = hf.fuse(body), leaf(4, 3, device=device)
    for slope in [2.0, 3.0]:
        layer.step = nn.Parameter(torch.full([3], slope / 4, device=device))
        assert_close(*(gradients([each(x, slope)], [x, layer.step]) for each in (fused, body)))
    with pytest.raises(hf.Error, match="does not see the `backward`"):
        hf.fuse(lambda x: hf.grad(Reverse.apply(x).sum(), x))(x)


def test_a_second_gradient_goes_through_views_updates_and_functions():
    def body(x, y):
        z = (x * y).tanh().clone()
        z[0].mul_(2)
        return Reverse.apply(Reverse.apply(z)).T.softmax(0) * x.T.exp()

    assert torch.autograd.gradgradcheck(
        hf.fuse(body), [leaf(3, 2, dtype=torch.float64) for _ in range(2)], fast_mode=True
    )


def test_what_autograd_tracks():
    x, unused = leaf(2), leaf(2)
    y, statistic, other = hf.fuse(lambda x, unused: (x * 2, x.detach() + 1, unused * 2))(x, unused)
    y.sum().backward()
    assert not statistic.requires_grad and other.requires_grad and unused.grad is None


def test_checkpointing_saves_nothing_of_a_trace():
    x = leaf(5)
    fused = hf.fuse(lambda x: x.clone().sigmoid_() * x)
    assert_close(
        *(gradients([checkpoint(f, x, use_reentrant=False)], [x]) for f in (fused, fused.__wrapped__))
    )


def channels_last(*shape, device):
    return torch.randn(shape, device=device).to(memory_format=torch.channels_last).requires_grad_()


@both_ways
def test_results_have_eager_s_strides(wrap, device):
    def body(x, plain):
        results = [x.softmax(1), F.layer_norm(x, [10]), F.group_norm(x, 4), F.logsigmoid(x), x.roll(1, 2)]
        results += [(x * 2).contiguous(), (x // (plain.abs() + 1)).detach(), plain + x, x.sum(2), x.flip(1)]
        results += [
            F.max_pool2d(x, 2),
            F.pad(x, [1, 1]),
            F.pad(x, [1, 1, 1, 1], "reflect"),
            F.pad(x, [1, 1, 1, 1], "circular"),
            torch.cat([x, x]),
            x.tril(),
            F.batch_norm(x, None, None, training=True),
        ]
        return results + [
            F.logsigmoid(x).transpose(1, 2) * 2,
            (x + 1)[:, ::2],
            (x.sum(0) + 1).expand(3, -1, -1, -1),
        ]

    x = channels_last(2, 12, 9, 10, device=device)
    check(wrap, body, x, torch.randn(x.shape, device=device), rtol=1e-4, atol=1e-4)


@both_ways
@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_the_default_dtype_decides(wrap, default):
    def body(n):
        return (
            n > 16777216.5,
            n / 3,
            n * 0.5,
            n.sqrt(),
            torch.ones(2),
            torch.where(n > 1, 0.1, 0.2),
            torch.arange(2.0),
        )

    wrapped, n = wrap(body), torch.tensor([16777217, 1])
    wrapped(n)
    torch.set_default_dtype(default)
    try:
        check(lambda _: wrapped, body, n)
    finally:
        torch.set_default_dtype(torch.float32)


def test_autocast_reaches_into_a_fused_function(device):
    def body(x, target):
        return F.mse_loss(x, target), x.softmax(-1), F.layer_norm(x, [4]), x.sum(), x * 2

    fused, inputs = hf.fuse(body), [leaf(3, 4, device=device, dtype=torch.bfloat16) for _ in range(2)]
    for is_on in [False, True, False]:
        with torch.autocast(device, torch.bfloat16, enabled=is_on):
            assert_close(fused(*inputs), body(*inputs), rtol=2e-2, atol=2e-2)


def test_an_argument_that_pytorch_forgets_to_pass_on_is_not_lost():
    def body(a, b, w):
        return F.l1_loss(a, b, weight=w)

    arguments = torch.tensor([1.0, 5.0]), torch.zeros(2), torch.tensor([3.0, 1.0])
    check(hf.fuse, body, *arguments)
    assert hf.fuse(body)(*(x.numpy() for x in arguments)) == 2


def test_a_float_in_pytorch_s_functions_compiles_nothing():
    def body(x, s):
        y = F.layer_norm(F.leaky_relu(x, s), [3], eps=s) + torch.full([3], s) + (s - x) ** 2 / s
        y[0] = s
        return F.pad(y.clamp_(max=s).add_(x, alpha=s), [1, 0], value=s)

    fused, x = hf.fuse(body), torch.randn(2, 3)
    fused(x, 0.5)
    before = _native.counters("cpu")[:2]
    assert_close(fused(x, 0.25), body(x, 0.25))
    assert _native.counters("cpu")[:2] == before


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x * x.sum().item(), "not known while tracing"),
        (lambda x: x if x.sum() > 0 else -x, "not known while tracing"),
        (lambda x: x.tolist(), "not known while tracing"),
        (lambda x: x * x.data_ptr(), "data_ptr"),
        (lambda x: x @ x.T, "matrix products"),
        (lambda x: torch.poisson(x), "`poisson` is not supported"),
        (lambda x: x.i0(), "`i0` is not supported"),
        (lambda x: x.unsqueeze_(0), "not its shape"),
        (lambda x: x.requires_grad_() * 2, "requires_grad"),
        (lambda x: x.clone().requires_grad_().register_hook(print), "register_hook"),
        (lambda x: x.as_strided([2, 3], [3, 1], 0), "offset"),
        (lambda x: x.to("meta"), "meta"),
        (lambda x: x + x.T, "must match"),
        (lambda x: x.sum(5), "out of range"),
    ],
)
def test_what_a_call_cannot_repeat_is_an_error_that_names_it(body, message):
    with pytest.raises(hf.Error, match=message):
        hf.fuse(body)(torch.ones(2, 3))


def freed():
    x = torch.ones(8)
    view = x[2:]
    x.untyped_storage().resize_(0)
    return view


@pytest.mark.parametrize(
    "make",
    [
        freed,
        lambda: torch._efficientzerotensor(8)[2:],
        lambda: torch._to_functional_tensor(torch.ones(8))[2:],
    ],
)
def test_a_tensor_with_no_memory_is_refused_even_after_a_hit(make):
    fused = hf.fuse(lambda x: x + 1)
    fused(torch.ones(6))
    with pytest.raises(hf.Error, match="no memory"):
        fused(make())


@pytest.mark.parametrize(
    "transform", [torch.func.functionalize, lambda f: make_fx(f, pre_dispatch=True), make_fx]
)
def test_a_tracer_sees_the_body_even_after_a_hit(transform):
    fused = hf.fuse(lambda x: x + 1)
    fused(torch.ones(7))
    found = transform(lambda x: fused(x[1:]))(torch.ones(8))
    assert (found(torch.zeros(8)) if callable(found) else found - 1).tolist() == [1] * 7


@both_ways
def test_a_buffer_that_is_read_and_then_updated_gives_its_old_value_to_the_gradient(wrap, device):
    def body(x, b):
        y = x * (b * 2) + x * b.T.exp()
        b.add_(1)
        return y

    check(wrap, body, leaf(3, 3, device=device), torch.randn(3, 3, device=device))


@both_ways
@pytest.mark.parametrize("make", [nn.BatchNorm1d, nn.LayerNorm, lambda n: nn.GroupNorm(1, n)])
def test_half_data_with_single_weights_has_exact_statistics(wrap, make):
    norm, x = make(2), torch.tensor([[20, 20.125], [20.125, 20]], dtype=torch.bfloat16)
    seen = [gradients([each(x)], [norm.weight, norm.bias]) for each in (wrap(lambda x: norm(x)), norm)]
    assert_close(*seen, rtol=0, atol=1e-2)


@both_ways
def test_promotion_takes_all_operands_at_once(wrap):
    byte, half = torch.full([2], 200, dtype=torch.uint8), torch.full([2], 300.0, dtype=torch.float16)
    check(
        wrap,
        lambda a, b, c: (a.addcmul(b, b), a.addcdiv(b, c, value=2), a.addcmul(c, c)),
        torch.zeros(2),
        byte,
        half,
    )


@both_ways
@pytest.mark.parametrize(
    "body",
    [
        lambda x: F.layer_norm(x, [2], x[0].half()),
        lambda x: F.group_norm(x, 1, x[0].double()),
        lambda x: F.prelu(x.long(), x[0].long()),
    ],
)
def test_what_eager_refuses_is_refused(wrap, body):
    for each in [body, wrap(body)]:
        with pytest.raises(RuntimeError):
            each(torch.rand(3, 2))


@both_ways
def test_an_inference_tensor_is_not_updated(wrap):
    with torch.inference_mode():
        x = torch.ones(2)
    with pytest.raises(RuntimeError, match="inference"):
        wrap(lambda x: x.mul_(2) + 1)(x)
    assert x.tolist() == [1, 1]
