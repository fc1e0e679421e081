"""The many ways to write an operation that hotfuse has. `test_opinfo.py` has PyTorch's own samples."""

import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, gradients
from torch.testing import assert_close

import hotfuse as hf


def test_common_spellings_give_eager_s_results_and_gradients(device):
    def body(x, y):
        return [
            x.flatten().view_as(y) + y[0].expand_as(x) + torch.finfo(x.dtype).eps,
            sum(x.unbind()).repeat(2).clamp_min(0),
            x.norm() + torch.norm(y, 1, 0) + F.pairwise_distance(x, y).sum(),
            torch.special.erf(torch.addcmul(x, x, y, value=2)),
            *F.max_pool1d(x, 2, return_indices=True),
            torch.logaddexp(x, y).sigmoid().logit() + x.clone().frac_(),
            F.pixel_shuffle(x.view(4, 2, 3), 2) + torch.linspace(0, 1, 6, device=x.device),
        ]

    leaves = [torch.randn(4, 6, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = hf.fuse(body)(*leaves), body(*leaves)
    assert_same(ours, theirs)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operations_that_are_made_of_others_keep_their_special_values(dtype, device):
    def body(x, y):
        pairs = [
            torch.hypot,
            torch.logaddexp,
            torch.logaddexp2,
            torch.fmax,
            torch.fmin,
            torch.special.xlog1py,
        ]
        singles = [torch.frac, torch.logit, torch.special.entr, torch.isposinf, torch.isneginf]
        signs = [torch.copysign(x, y.nan_to_num()), y.nan_to_num().signbit(), torch.heaviside(x, y)]
        return [f(x, y) for f in pairs] + [f(y) for f in singles] + signs

    values = [0.0, -0.0, 0.5, 1, -1, -2.5, 1e30, 1e-30, math.inf, -math.inf, math.nan]
    y = torch.tensor(values, dtype=dtype, device=device)
    assert_same(hf.fuse(body)(y[:, None], y), body(y[:, None], y))


def test_windows_dot_products_and_reparametrisations_give_eager_s_results_and_gradients(device):
    def body(x, y):
        return [
            x.unfold(1, 3, 2) * 2,
            torch.einsum("ij,ij->i", x, y) + x[0] @ y[0],
            torch._weight_norm(x, y[:, :1], 0),
            F.adaptive_max_pool1d(x, 2),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            *torch.split_copy(x, 4),
            (x * y).T.fill_diagonal_(-9.0),
        ]

    leaves = [torch.randn(4, 6, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = hf.fuse(body)(*leaves), body(*leaves)
    assert_close(ours, theirs)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves))
    with pytest.raises(hf.Error, match="through `unfold` is not supported"):
        hf.fuse(lambda x: x.unfold(0, 2, 1).zero_())(torch.ones(3))


def test_special_functions_are_eager_s_over_their_whole_range(device):
    def body(x):
        return x.digamma(), torch.special.log_ndtr(x), torch.where(x == x.round(), 0, x.polygamma(1))

    edges = [0.0, -0.0, 1, -1, -3, 1e-30, 1e30, -29.9, -30.1, -1e9, math.inf, math.nan]
    x = torch.cat([torch.tensor(edges), torch.linspace(-40, 40, 998)]).to(device, torch.float64)
    # Eager's own series for `polygamma` is good to eight digits.
    for ours, theirs, bound in zip(hf.fuse(body)(x), body(x), [1e-12, 1e-12, 1e-8], strict=True):
        assert_close(ours, theirs, rtol=bound, atol=1e-13, equal_nan=True)


def test_functions_with_gradient_kernels_of_their_own_give_eager_s_results_and_gradients(device):
    def body(x, y, i):
        return [
            torch.cdist(x, y) + torch.cdist(x, x, 1),
            F.embedding_bag(i, x, i.new_tensor([0, 1, 1])),
            F.multi_margin_loss(x, i) + F.soft_margin_loss(x, y.detach().sign()),
            x.masked_scatter(y > 0, y.abs().lgamma()).addr(x[:, 0], y[0], beta=2),
            F.grid_sample(x[None, None], y.view(1, 4, 3, 2), align_corners=False),
            x.median(1).values,
            x.kthvalue(2, 1).values * x.kthvalue(3, 1).indices,
            (x * 2).masked_scatter_(y > 0, y.exp()),
        ]

    leaves = [torch.randn(4, 6, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = (f(*leaves, torch.tensor([3, 0, 2, 3], device=device)) for f in (hf.fuse(body), body))
    assert_close(ours, theirs)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("mode", "padding", "aligns"),
    [
        ("bilinear", "zeros", False),
        ("bilinear", "border", True),
        ("bilinear", "reflection", True),
        ("bicubic", "reflection", False),
        ("nearest", "zeros", False),
    ],
)
def test_grid_sample_is_eager_s_on_borders_and_beside_a_nan(mode, padding, aligns, device):
    def body(image, grid):
        return [F.grid_sample(image, grid, mode, padding, aligns)]

    steps = torch.tensor([-5, -1, -0.75, -0.3, 0, 0.25, 0.5, 1, 1.5], device=device)
    grid = torch.cartesian_prod(steps, steps).view(1, 9, 9, 2).requires_grad_(mode != "nearest")
    image = torch.randn(1, 2, 5, 4, device=device, requires_grad=True)
    leaves = [x for x in (image, grid) if x.requires_grad]
    ours, theirs = (f(image, grid) for f in (hf.fuse(body), body))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves), atol=1e-3, rtol=1e-4)
    image.data[..., 0, 0] = math.nan
    assert_close(*(f(image, grid) for f in (hf.fuse(body), body)), atol=1e-4, rtol=1e-4, equal_nan=True)


def test_a_search_is_eager_s_on_ties_and_nans(device):
    def body(line, x):
        lines, order = torch.stack([line, line.flip(0)]), torch.arange(7, device=line.device)
        return [
            torch.searchsorted(line, x),
            torch.bucketize(x, line, right=True, out_int32=True),
            torch.searchsorted(lines, x, side="right", sorter=torch.stack([order, 6 - order])),
            torch.searchsorted(line[:0], x[0, 0]),
        ]

    line = torch.tensor([-math.inf, 0, 1, 1, 2, math.inf, math.nan], device=device)
    x = torch.stack([line, line + 0.5])
    assert_close(hf.fuse(body)(line, x), body(line, x))


def test_each_of_the_widest_gaps_gets_the_gradient_of_a_distance(device):
    def body(x):
        return [torch.cdist(x, x[:3], math.inf)]

    x = torch.tensor([[0.0, 0], [1, 1], [1, 2], [3, -1]], device=device, requires_grad=True)
    ours, theirs = hf.fuse(body)(x), body(x)
    assert_close([ours, gradients(ours, [x])], [theirs, gradients(theirs, [x])])


def test_data_that_eager_refuses_in_those_functions_is_refused():
    x, i = torch.ones(3, 2), torch.tensor([1, 2])
    for body in [
        lambda x, i: F.embedding_bag(i, x, i),
        lambda x, i: F.embedding_bag(i, x, (i - 1) * 5),
        lambda x, i: F.embedding_bag(i, x, torch.tensor([0, 2, 1])),
        lambda x, i: x.masked_scatter(x > 0, x[0]),
        lambda x, i: F.multi_margin_loss(x[:2], i),
    ]:
        with pytest.raises(hf.Error, match="out of range"):
            hf.fuse(body)(x, i)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_fuses_operations_that_are_made_of_others(dynamic, device, reports):
    def body(x, y):
        z = torch.logaddexp(x, y).hypot(y).sigmoid().logit()
        return F.pixel_shuffle(z, 2), *torch.std_mean(torch._weight_norm(x, y[:, :1, :1, :1], 0), 1)

    leaves = [torch.randn(2, 4, 3, 5, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = torch.compile(body, backend="hotfuse", dynamic=dynamic)(*leaves), body(*leaves)
    assert_close(ours, theirs, check_stride=True, atol=1e-4, rtol=1e-4)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves), atol=1e-4, rtol=1e-4)
    assert not reports.left


def test_a_body_may_be_the_first_to_make_pytorch_import_sympy():
    script = """if True:
        import sys, torch, hotfuse as hf
        assert "sympy" not in sys.modules
        print(hf.fuse(lambda x: (torch._check(x.shape[0] == 2), x * 2)[1])(torch.ones(2)).tolist())
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout == "[2.0, 2.0]\n", result.stderr


def test_an_operation_that_is_lacking_is_named_with_its_line():
    def helper(x):
        return x.i0()

    line = helper.__code__.co_firstlineno + 1
    with pytest.raises(hf.Error, match=rf"`i0` is not .*\n.*test_spellings.py:{line}: return x.i0"):
        hf.fuse(lambda x: helper(x) + 1)(torch.ones(2))
    with pytest.raises(hf.Error, match="`polygamma` is not supported, and the gradient `PolygammaBackward0`"):
        hf.fuse(lambda x: x.polygamma(1))(torch.ones(2, requires_grad=True)).sum().backward()
