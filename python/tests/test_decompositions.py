"""The operations that the back end takes apart: biases, products of odd sizes, and loops over lists."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from hotfuse._compile import decompositions


@pytest.fixture(autouse=True)
def on_any_device_and_at_any_size(monkeypatch):
    monkeypatch.setattr(decompositions, "_GPUS", ("cpu", "cuda"))
    monkeypatch.setattr(decompositions, "_LEAST_EXTENT", 1)
    monkeypatch.setattr(decompositions, "_LEAST_PRODUCTS", 1)


def ours_and_eager_s(function, *inputs, **options):
    found = []
    for run in (torch.compile(function, backend="hotfuse", fullgraph=True, **options), function):
        y = run(*inputs)
        seed = torch.linspace(-1, 1, y.numel(), device=y.device).view(y.shape).to(y.dtype)
        found.append([y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], seed)])
    return found


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("convolve", "only_bias"), [(F.conv2d, False), (F.conv_transpose2d, False), (F.conv2d, True)]
)
def test_a_convolution_s_bias_and_its_gradient_are_ours(convolve, only_bias, layout, device, reports):
    x, weight = (
        torch.randn(shape, device=device).to(memory_format=layout) for shape in [(2, 4, 6, 5), (4, 4, 3, 3)]
    )
    bias = torch.randn(4, device=device, requires_grad=True)
    inputs = x.requires_grad_(not only_bias), weight.requires_grad_(not only_bias), bias
    assert_close(
        *ours_and_eager_s(lambda *each: convolve(*each).tanh(), *inputs),
        check_stride=True,
        atol=1e-4,
        rtol=1e-4,
    )
    assert reports.fused["add"] >= 1 and reports.fused["sum"] == 1


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("side", "stride", "is_product"), [(2, 1, True), (2, 2, False), (9, 1, False)])
def test_a_cpu_s_pointwise_convolution_with_a_large_weight_is_a_product(
    side, stride, is_product, has_bias, reports
):
    shapes = [(2, 12, side, 3), (8, 12, 1, 1)]
    inputs = [torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes] + [torch.randn(8)]
    inputs = [x.requires_grad_() for x in inputs[: 2 + has_bias]]

    def convolve(*inputs):
        return F.conv2d(*inputs, stride=stride)

    ours, theirs = ours_and_eager_s(convolve, *inputs)
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert ours[0].stride() == theirs[0].stride() and ours[0].relu_().requires_grad
    assert (reports.left["mm"], reports.left["convolution"]) == ((3, 0) if is_product else (0, 1))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(16, 8, 13), (5, 11, 16), (7, 3, 2050)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_product_of_odd_sizes_is_padded(rows, depth, columns, dynamic, device, reports):
    # These sums are exact, so any stray term would show.
    x, weight, bias = (
        torch.randint(-1, 2, shape, device=device).half().requires_grad_()
        for shape in [(rows, depth), (columns, depth), (columns,)]
    )
    for each in (weight, bias):
        torch._dynamo.mark_static(each)
    ours, eager = ours_and_eager_s(lambda *each: F.linear(*each) * 2, x, weight, bias, dynamic=dynamic)
    assert_close(ours[0], eager[0], rtol=0, atol=0, check_stride=True)
    assert_close(ours, eager, rtol=2e-3, atol=2e-2, check_stride=True)
    assert reports.fused["constant_pad_nd"] and not reports.left_needlessly()


def test_the_two_products_of_a_gradient_share_one_padded_seed(reports):
    x, weight = (torch.randn(shape).half().requires_grad_() for shape in [(16, 8), (13, 8)])
    ours_and_eager_s(F.linear, x, weight)
    assert reports.fused["constant_pad_nd"] <= 3 and "2 constant_pad_nd" not in reports.lines[0]


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_a_compiled_optimizer_is_fused_whole(kind, device, reports):
    model = nn.Sequential(*(nn.Linear(3 + n, 4 + n) for n in range(3))).to(device)
    twin = copy.deepcopy(model)
    options = {"momentum": 0.9} if kind is torch.optim.SGD else {}
    ours, theirs = (kind(each.parameters(), 0.01, foreach=True, **options) for each in (model, twin))

    def step(optimizer):
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0, foreach=True)
        optimizer.step()

    run = torch.compile(step, backend="hotfuse")
    for _ in range(3):
        for mine, other in zip(model.parameters(), twin.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        run(ours)
        step(theirs)
        assert_close(list(model.parameters()), list(twin.parameters()))
    assert reports.regions and not [name for name in reports.left if "foreach" in name], reports.lines


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loss_that_picks_by_arange_is_fused_whole(dynamic, device, reports):
    def loss(x, t):
        return -x.log_softmax(-1)[torch.arange(len(t), device=t.device), t].mean()

    x, t = torch.randn(300, 50, device=device, requires_grad=True), torch.randint(50, [300], device=device)
    results = [run(x, t) for run in (torch.compile(loss, backend="hotfuse", dynamic=dynamic), loss)]
    assert_close(*[(y, *torch.autograd.grad(y, x)) for y in results])
    assert not reports.left, reports.lines
