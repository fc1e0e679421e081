"""Each lowering against eager, forward and backward. One graph holds a whole group, which compiles faster."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing import assert_close

import hotfuse as hf
from hotfuse import _compile


def arithmetic(x, y):
    positive = x.abs() + 0.5
    z = [torch.add(x, y, alpha=2), torch.sub(x, y, alpha=3), 1 - x, x * y, x / positive, -x, x.sign(), x**2]
    z += [positive**y, 2**x, x.square(), positive.reciprocal(), positive.sqrt(), positive.rsqrt()]
    z += [x % positive, x.fmod(positive), x.div(positive, rounding_mode="floor"), (x // positive).detach()]
    z += [(x * y).sgn()]
    z += [x.maximum(y), x.minimum(y), x.clamp(-0.5, 0.5), x.clamp_min(0), x.clamp_max(y), x.lerp(y, 0.3)]
    z += [
        x.floor(),
        x.ceil(),
        x.round(),
        x.trunc(),
        x.addcmul(x, y, value=2),
        x.addcdiv(y, positive, value=3),
    ]
    z += [x.exp(), x.exp2(), x.expm1(), x.sin(), x.cos(), x.tanh(), x.erf()]
    z += [
        torch.xlogy(x, positive),
        x.atan2(y),
        x.atan(),
        x.sinh(),
        x.cosh(),
        x.asinh(),
        (positive + 1).acosh(),
    ]
    unit = x / (positive + 1)
    z += [
        unit.tan(),
        unit.asin(),
        unit.acos(),
        unit.atanh(),
        unit.erfinv(),
        x.erfc(),
        positive.detach().lgamma(),
    ]
    return z + [positive.log(), positive.log2(), positive.log10(), positive.log1p()]


def logic(x, y):
    a, b, n = x > 0, y <= x, (x * 4).long()
    z = [x == y, x != 0, x < y, x >= 1, a & b, a | b, a ^ b, ~a, n & 3, n * n - 1, n.float(), x.half()]
    z += [a.logical_and(b), a.logical_or(x), a.logical_xor(n), a.logical_not(), x.isnan(), x.isinf()]
    z += [
        n << 2,
        n >> (n & 3),
        x.detach().view(torch.int64) >> 52,
        x.detach().contiguous().view(torch.uint8) + 1,
    ]
    return z + [torch.where(a, x, 2.0), x.masked_fill(b, -1), x.nan_to_num(), x.tril(), x.triu(1)]


def activations(x, y):
    x = x * 3
    z = [F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x)]
    z += [F.mish(x), x.sigmoid(), F.softplus(x, 2, 3), F.hardtanh(x, -2, 1), F.hardsigmoid(x), F.hardswish(x)]
    z += [F.hardshrink(x, 1), F.softshrink(x, 1), F.threshold(x, 1, 5), F.glu(x, 1), F.elu(x, 2), F.selu(x)]
    return z + [F.celu(x, 2), F.elu_(x + 1), F.logsigmoid(x), F.prelu(x, y[0, :, 0, 0])]


def reductions(x, y):
    z = [
        x.sum(),
        x.sum((0, 2), keepdim=True),
        x.mean(),
        x.mean(-1),
        x.amax(1),
        x.amin((2, 3)),
        x.max(),
        x.min(),
    ]
    z += [
        x.argmax(1),
        x.argmin(),
        (x > 2).any(),
        (x > 1).any(1),
        (x > -2).all((0, 1)),
        x.var(1),
        x.std((0, 3)),
    ]
    z += [*torch.var_mean(x, 2, correction=0), x.logsumexp(1), x.norm(dim=1), x.norm(1), F.normalize(x)]
    z += [x.softmax(1), x.log_softmax(-1), torch.ops.aten._safe_softmax(x, 2)]
    z += [
        x.logcumsumexp(2),
        x.detach().cumprod(1),
        *x.cummax(3),
        *x.cummin(1),
        x.gather(1, y.argmax(1, True)),
    ]
    z += [*x.detach().topk(2, 1), *x.detach().flatten(1).topk(20)]
    return z + [*x.detach().max(1), *x.detach().min(2, keepdim=True), x.detach().prod(1)]


def losses(x, y):
    classes, weight = y.argmax(1), y[0, :, 0, 0].detach().abs()
    z = [
        F.mse_loss(x, y),
        F.mse_loss(x, y, reduction="none"),
        F.l1_loss(x, y),
        F.smooth_l1_loss(x, y, beta=0.5),
        F.huber_loss(x, y, delta=0.5),
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), weight[:, None, None]),
        F.kl_div(x, y.softmax(1), reduction="batchmean"),
    ]
    for reduction in ["mean", "sum", "none"]:
        z += [F.cross_entropy(x, classes, weight, reduction=reduction, ignore_index=1)]
        z += [F.cross_entropy(x[0, :, 0].T, classes[0, 0], reduction=reduction, ignore_index=2)]
    return z + [F.binary_cross_entropy_with_logits(x, y.detach().sigmoid())]


def norms(x, y):
    weight, bias, row = y[0, :, 0, 0], y[1, :, 0, 0], y[0, 0, 0]
    mean, variance = bias.detach(), weight.detach().abs() + 0.5
    z = [F.layer_norm(x, (6,), row, -row), F.layer_norm(x, (4, 6, 6)), F.layer_norm(row, (6,), row, row)]
    z += [F.rms_norm(x, (6,), row, 1e-5), F.group_norm(x, 2, weight, bias), F.group_norm(x, 4)]
    z += [
        F.batch_norm(x, None, None, weight, bias, True),
        F.batch_norm(x[:, :, 0], None, None, training=True),
    ]
    z += [F.instance_norm(x, weight=weight, bias=bias)]
    return z + [F.batch_norm(x, mean.contiguous(), variance, weight, bias)]


def resizings(x):
    z = [F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 9), mode="bilinear", align_corners=True)]
    z += [F.interpolate(x[0], scale_factor=1.7, mode="linear"), F.interpolate(x, (5, 9), mode="bicubic")]
    return z + [F.interpolate(x[None], 5, mode="nearest-exact")]


def pools(x, y):
    volume = x[None]
    z = [
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool2d(x, 2),
        F.avg_pool1d(x[0], 3),
        F.avg_pool3d(volume, 2),
    ]
    z += [*F.max_pool2d(x, 3, 2, 1, return_indices=True), F.max_pool2d(x, (2, 3), 1, 0, 2, True)]
    z += [F.max_pool3d(volume, 2), F.adaptive_avg_pool2d(x, (4, 5)), F.adaptive_avg_pool2d(x, 1)]
    z += resizings(x.detach())
    return z + [F.adaptive_avg_pool3d(volume, (3, 2, 4))]


def shapes(x, y):
    written = x.clone()
    written[:, 1:3] = y[:, :2]
    written[-1] += 1
    z = [
        x.permute(3, 1, 0, 2).reshape(6, -1),
        x.transpose(1, 2),
        x[0, 0].t(),
        x[:, None, :1].squeeze(),
        x[1:, ::2],
    ]
    z += [x[:, :1].expand(-1, 5, -1, -1), *x.split(3, 1), *x.split([1, 5], -1), *x.unbind(0), x.flip(1, 2)]
    z += [torch.cat([x, y], 2), torch.stack([x, y], -1), F.pad(x, (1, 2, 0, -1), value=3), written]
    z += [torch.arange(1, 9, 2, device=x.device), x.new_zeros(3), x.new_ones(2), x.new_full((2,), 5)]
    z += [(x + y).permute(1, 0, 3, 2).as_strided((6, 12, 6), (1, 36, 6))]
    z += [x[0].repeat(2, 1, 3, 2), x.roll((1, -8), (1, 3)), x.roll(5)]
    z += [F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")]
    return [each * 2 for each in z + [torch.ones_like(x), torch.full((3,), 2.5, device=x.device)]]


def results_and_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    results = function(*inputs)
    tracked = [y for y in results if y.requires_grad]
    seeds = [torch.arange(y.numel(), device=y.device).cos().reshape(y.shape).to(y.dtype) for y in tracked]
    return results, torch.autograd.grad(tracked, inputs, seeds, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize(
    "group",
    [arithmetic, logic, activations, reductions, losses, norms, pools, shapes],
    ids=operator.attrgetter("__name__"),
)
def test_a_group_is_all_fused_and_matches_eager(group, device, reports):
    inputs = torch.randn(2, 3, 4, 6, 6, dtype=torch.float64, device=device)
    ours = results_and_gradients(torch.compile(group, backend="hotfuse", fullgraph=True), inputs)
    # PyTorch has some constants, such as hardsigmoid's sixth, only in f32.
    assert_close(ours, results_and_gradients(group, inputs), rtol=1e-6, atol=1e-6)
    assert not reports.left, reports.lines


def test_a_decorated_function_fuses_resizing_with_its_gradient(device):
    x, fused = torch.randn(1, 3, 4, 6, 6, dtype=torch.float64, device=device), hf.fuse(resizings)
    assert_close(results_and_gradients(fused, x), results_and_gradients(resizings, x))
    assert "interpolate" in str(fused.explain(x[0]))


@pytest.mark.parametrize("group", [activations, norms], ids=operator.attrgetter("__name__"))
def test_half_types_are_fused_and_no_less_exact_than_eager(group, device, reports):
    inputs = torch.randn(2, 3, 4, 6, 6, device=device).bfloat16()
    ours = results_and_gradients(torch.compile(group, backend="hotfuse", fullgraph=True), inputs)
    eager, exact = results_and_gradients(group, inputs), results_and_gradients(group, inputs.double())
    for mine, theirs, truth in zip(*([*each[0], *each[1]] for each in (ours, eager, exact)), strict=True):
        assert mine.dtype == theirs.dtype
        assert (mine - truth).norm() <= 2 * (theirs - truth).norm()
    assert not reports.left, reports.lines


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "shape, eps, weighted", [([6], 0.1, True), ([4, 6], None, False), ([3, 4, 6], 0, True)]
)
def test_the_rms_norm_that_only_a_gpu_s_graphs_have_matches_eager(dtype, shape, eps, weighted, reports):
    def both_ways(g, x, weight):
        weight = weight if weighted else None
        forward = torch.ops.aten._fused_rms_norm.default(x, shape, weight, eps)
        gradients = torch.ops.aten._fused_rms_norm_backward.default(
            g, x, shape, forward[1], weight, [True, weighted]
        )
        return [forward[0], gradients[0], *([gradients[1]] if weighted else [])]

    # The values are so small that the default `eps` matters.
    g, x, weight = torch.randn(3, 4, 6), torch.randn(3, 4, 6) * 1e-3, torch.randn(shape)
    inputs = [each.to(dtype) for each in (g, x, weight)]
    module = fx.symbolic_trace(both_ways)
    FakeTensorProp(module).propagate(*inputs)
    ours = _compile.passes.Compiler(_compile.Settings()).compile("inference", module)(list(inputs))

    g, *sources = (each.to(torch.promote_types(dtype, torch.float32)).requires_grad_() for each in inputs)
    y = F.rms_norm(sources[0], shape, sources[1] if weighted else None, eps)
    expected = [y, *torch.autograd.grad(y, sources[: 1 + weighted], g)]
    assert_close(list(ours), [each.to(dtype) for each in expected])
    assert not reports.left, reports.lines
