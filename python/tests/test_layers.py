"""Layers at sizes at which the compiler takes another way than for small ones, beside eager."""

import pytest
import torch
import torch.nn.functional as F
from compare import check, leaf

import hotfuse as hf

LOOSE = {"rtol": 1e-4, "atol": 1e-4}


def with_ties_and_nans(*shape, device):
    x = torch.randint(-3, 4, shape).float()
    x[torch.rand(shape) < 0.004] = torch.nan
    x[..., :6, :6] = -torch.inf
    return x.to(device).requires_grad_()


@pytest.mark.parametrize(
    ("pool", "shape", "geometry"),
    [
        (F.max_pool2d, (2, 3, 21, 26), (5, 1, 2)),
        (F.max_pool2d, (2, 3, 40, 33), ((13, 9), (2, 1), (6, 3), 1, True)),
        (F.max_pool3d, (1, 2, 9, 11, 12), (5, 1, 2)),
    ],
)
def test_a_wide_max_pool_goes_axis_by_axis_and_finds_the_same_positions(device, pool, shape, geometry):
    check(
        hf.fuse, lambda x: pool(x, *geometry, return_indices=True), with_ties_and_nans(*shape, device=device)
    )


@pytest.mark.parametrize("count_include_pad", [True, False])
def test_a_wide_average_is_right_at_its_edges(device, count_include_pad):
    def pools(x):
        options = {"ceil_mode": True, "count_include_pad": count_include_pad}
        return F.avg_pool2d(x, (11, 9), 2, 4, **options), F.avg_pool1d(x[0], 71, 1, 30, **options)

    check(hf.fuse, pools, leaf(2, 3, 37, 90, device=device))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_the_gradient_of_a_resize_misses_no_reader(device, mode):
    corners = [None] if mode.startswith("nearest") else [False, True]
    targets = [{"size": (1, 2051)}, {"size": (23, 97)}, {"scale_factor": (3.0, 0.7)}]

    def resized(x):
        return [
            F.interpolate(x, mode=mode, align_corners=it, **target) for it in corners for target in targets
        ]

    check(hf.fuse, resized, leaf(1, 2, 7, 293, device=device), rtol=1e-3, atol=1e-3)


def test_a_short_sum_is_computed_inside_a_long_reduction(device):
    def nearest(x, z):
        distances = (x[:, None] - z).square().sum(-1)
        return distances.amin(0), (-distances).exp().sum(1)

    check(hf.fuse, nearest, leaf(150, 3, device=device), leaf(130, 3, device=device), **LOOSE)


def test_a_scan_and_sums_across_its_lines_agree(device):
    def weighted(x, w, c):
        return ((x[..., None] * w).cumsum(1) * c[:, :, None]).sum(-1)

    shapes = [(2, 300, 12), (12, 16), (2, 300, 16)]
    check(hf.fuse, weighted, *(leaf(*shape, device=device) for shape in shapes), rtol=1e-3, atol=1e-2)


def test_the_gates_of_a_cell_share_their_gradient(device):
    def cell(gates, state):
        keep, forget, new, out = gates.chunk(4, 1)
        return out.sigmoid() * (forget.sigmoid() * state + keep.sigmoid() * new.tanh()).tanh()

    check(hf.fuse, cell, leaf(50, 400, device=device), leaf(50, 100, device=device))


def test_uneven_parts_are_normalised_together(device):
    def block(x, z, w):
        joined = torch.cat([F.silu(x), z.tanh(), x[:, :1]], 1)
        return F.batch_norm(joined, None, None, w, None, training=True), joined

    inputs = [leaf(*shape, device=device) for shape in [(6, 20, 30, 30), (6, 7, 30, 30), (28,)]]
    check(hf.fuse, block, *inputs, rtol=1e-3, atol=1e-3)


def test_logsumexp_beside_a_softmax_keeps_its_infinities(device):
    x = torch.randn(5, 300)
    x[0], x[1, 7], x[2, 9], x[3, :100] = -torch.inf, torch.inf, torch.nan, -torch.inf
    check(hf.fuse, lambda x: (x.logsumexp(1), x.detach().softmax(1)), x.to(device).requires_grad_())
