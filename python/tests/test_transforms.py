"""Fused functions under `torch.vmap` and `torch.func`, against the plain ones."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.func import functional_call, functionalize, grad, grad_and_value, jacrev, jvp, vjp, vmap
from torch.testing import assert_close

import hotfuse as hf
from hotfuse import _native
from hotfuse._interop.report import report


@pytest.fixture(autouse=True)
def nothing_reported_yet():
    report.cache_clear()


def layer(x, w, scale=0.5):
    return F.rms_norm(x, w.shape, w, 0.25).softmax(-1) * torch.hypot(x, w.detach()) * scale


def loss(f):
    return lambda x, w: f(x, w, 1.5).sin().sum()


def by_autograd(f, create_graph):
    def run(x, w):
        leaves = [each.clone().requires_grad_() for each in (x, w)]
        found = torch.autograd.grad(
            loss(vmap(f, (0, None, None)))(*leaves), leaves, create_graph=create_graph
        )
        return torch.autograd.grad(sum(g.square().sum() for g in found), leaves) if create_graph else found

    return run


def without_gradients(f):
    return lambda x, w: torch.no_grad()(vmap(f, (0, None)))(x, w.clone().requires_grad_())


TRANSFORMS = {
    "vmap": lambda f: vmap(f, (0, None)),
    "other_axes": lambda f: lambda x, w: vmap(vmap(f, (None, 1)), (1, None), 2)(x.T, torch.stack([w, -w], 1)),
    "grad": lambda f: grad_and_value(loss(f), (0, 1)),
    "vjp": lambda f: lambda x, w: vjp(f, x, w)[1](x),
    "jacrev": lambda f: jacrev(f, (0, 1)),
    "second_order": lambda f: grad(lambda x, w: grad(loss(f), 1)(x, w).square().sum(), (0, 1)),
    "by_each_in_turn": lambda f: grad(lambda x, w: grad(loss(f), 1)(x, w).square().sum()),
    "vmap_of_grad": lambda f: vmap(grad(loss(f), (0, 1)), (0, None)),
    "grad_of_vmap": lambda f: grad(loss(vmap(f, (0, None, None))), (0, 1)),
    "grad_of_vmap_of_grad": lambda f: grad(
        lambda x, w: vmap(grad(loss(f), 1), (0, None))(x, w).cos().sum(), 1
    ),
    "autograd_of_vmap": lambda f: by_autograd(f, False),
    "autograd_twice": lambda f: by_autograd(f, True),
    "no_grad": without_gradients,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_is_fused_and_gives_what_it_does_of_the_plain_function(name, device, reports):
    fused = hf.fuse(layer)
    for _ in range(2):
        x, w = torch.randn(3, 8, device=device), torch.randn(8, device=device)
        assert_close(TRANSFORMS[name](fused)(x, w), TRANSFORMS[name](layer)(x, w), atol=1e-4, rtol=1e-4)
        assert_close(fused(x, w), layer(x, w))
    assert not reports.lines


def with_dual_seed(back, seed):
    with forward_ad.dual_level():
        back(seed)
        return [tuple(forward_ad.unpack_dual(g)) for g in back(forward_ad.make_dual(seed, seed.cos()))]


def squared(back):
    return grad(lambda seed: sum(g.square().sum() for g in back(seed)))


def in_two_old_batches(back, seed):
    old = torch._vmap_internals._vmap
    return old(lambda a: old(lambda b: back(a * b))(torch.stack([seed, seed.sin()])))(seed.expand(3, -1, -1))


# Each begins after the forward call, and so meets only its backward pass.
LATER = {
    "vmap": lambda back, seed: vmap(back)(torch.stack([seed, seed.cos()])),
    "jvp": lambda back, seed: jvp(back, (seed,), (seed.cos(),)),
    "jvp_without_grad": lambda back, seed: torch.no_grad()(jvp)(back, (seed,), (seed.cos(),)),
    "jvp_of_grad": lambda back, seed: jvp(squared(back), (seed,), (seed.cos(),)),
    "dual_seed": with_dual_seed,
    "functionalize": lambda back, seed: functionalize(back)(seed),
    "two_old_batches": in_two_old_batches,
}


@pytest.mark.parametrize("name", LATER)
@pytest.mark.parametrize("start", ["vjp", "autograd"])
def test_a_transform_of_a_backward_pass_gives_what_it_does_of_the_plain_one(name, start, device):
    x, w, seed = (torch.randn(shape, device=device) for shape in [(3, 8), 8, (3, 8)])
    found = []
    for f in (hf.fuse(lambda x, w: (x * w).sin()), lambda x, w: (x * w).sin()):
        if start == "vjp":
            back = vjp(f, x, w)[1]
        else:
            y = f(*(leaves := [each.clone().requires_grad_() for each in (x, w)]))

            def back(seed, y=y, leaves=leaves):
                return torch.autograd.grad(y, leaves, seed, True, torch.is_grad_enabled())

        torch.no_grad()(back)(seed)
        found.append(LATER[name](back, seed))
    assert_close(*found)


@pytest.mark.parametrize("around", [lambda f: f, lambda f: vmap(f, (0, None))], ids=["plain", "vmap"])
def test_batched_gradients_are_pytorch_s_and_have_gradients(around, device):
    x, w, seeds = (torch.randn(shape, device=device) for shape in [(3, 8), 8, (5, 3, 8)])
    found = []
    for f in (hf.fuse(layer), layer):
        y = around(f)(*(leaves := [each.clone().requires_grad_() for each in (x, w)]))
        torch.autograd.grad(y, leaves, seeds[0], retain_graph=True)
        plain = torch.autograd.grad(y, leaves, seeds, retain_graph=True, is_grads_batched=True)
        first = torch.autograd.grad(y, leaves, seeds, create_graph=True, is_grads_batched=True)
        found.append([plain, first, torch.autograd.grad(sum(g.square().sum() for g in first), leaves)])
    assert_close(*found, atol=1e-4, rtol=1e-4)


def test_gradients_for_each_example_of_a_module_take_a_launch_each_way(device, reports):
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4, device=device))

        def forward(self, x):
            return (x * self.weight).tanh() * 2, x > 0

    def gradients(module, x):
        each = grad(lambda weights, x: functional_call(module, weights, x)[0].sum())
        return vmap(each, (None, 0))(dict(module.named_parameters()), x)

    module, x = Scale(), torch.randn(50, 4, device=device)
    expected = gradients(module, x)
    Scale.forward = hf.fuse(Scale.forward)
    gradients(module, -x)
    before = _native.counters(str(x.device))
    assert_close(gradients(module, x), expected)
    assert [now - then for now, then in zip(_native.counters(str(x.device)), before, strict=True)] == [
        0,
        0,
        2,
    ]
    assert not reports.lines


def test_lookups_views_and_hotfuse_s_own_operations_are_mapped(device, reports):
    def body(table, i, x):
        return table[i].softplus().T, x[1:], hf.grad((x * x).sum(), x), torch.ones(2, device=x.device)

    def plain(table, i, x):
        return F.softplus(table[i]).T, x[1:], x * 2, torch.ones(2, device=x.device)

    args = torch.randn(5, 3).to(device), torch.randint(5, (4, 2)).to(device), torch.randn(4, 6).to(device)
    assert_close(*(vmap(f, (None, 0, 0))(*args) for f in (hf.fuse(body), plain)))
    summed = [grad(lambda *args, f=f: f(*args)[0].sum()) for f in (hf.fuse(body), plain)]
    assert_close(*(vmap(f, (None, 0, 0))(*args) for f in summed))
    assert not reports.lines


def test_a_result_is_batched_only_if_it_is_computed_from_a_batch(reports):
    def body(x, w):
        return x * w, w.sin(), x.new_zeros(4), torch.ones_like(x)

    def total(f, x, w):
        def each(x):
            product, shared, zeros, ones = f(x, w)
            return zeros.add_(x) + ones.mul_(product), shared

        batch, shared = vmap(each, out_dims=(0, None))(x)
        return batch.sum() + shared.square().sum()

    x, w = torch.randn(3, 4), torch.randn(4)
    assert_close(*(grad_and_value(total, (1, 2))(f, x, w) for f in (hf.fuse(body), body)))
    assert not reports.lines


@pytest.mark.parametrize("count", [0, 2, 5])
def test_each_example_of_a_result_is_laid_out_as_in_eager(count, device):
    def body(x):
        return (x * 2).contiguous(), x.softmax(-1), x.exp(), x.sin()[::2, 1:]

    def flat(f, x):
        copy, soft, alike, gaps = f(x)
        return copy.view(12), soft.view(12), alike.T.view(12), gaps

    x = torch.randn(count, 2, 3, 4, device=device).mT
    assert_close(*(vmap(vmap(lambda x, f=f: flat(f, x)))(x) for f in (hf.fuse(body), body)))


class Doubled(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x + 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g):
        return g * 2


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda x: (x.mul_(2), x.sin()), "updates an argument"),
        (lambda x: (F.dropout(x, 0.5), x.sin()), "draws random numbers"),
        (lambda x: (Doubled.apply(x), x.sin()), "autograd.Function"),
        (lambda x: (y := x.exp(), y.sin()), "computed from another"),
        (lambda x: (x * x.requires_grad, x.sin()), "asks whether"),
    ],
)
def test_what_a_fused_call_would_not_repeat_runs_unfused_and_says_why(body, reason, reports):
    found, x = [], torch.randn(3, 4)
    for f in (hf.fuse(body), body):
        torch.manual_seed(0)
        each = grad_and_value(lambda x, f=f: sum(f(x * 1)).sum())
        found.append([vmap(each, randomness="same")(x) for _ in range(2)])
    assert_close(*found)
    assert len(reports.lines) == 1 and reason in reports.lines[0]


def test_batched_gradients_are_refused_where_the_user_s_own_backward_would_run():
    x = torch.ones(3, requires_grad=True)
    y = hf.fuse(lambda x: Doubled.apply(x).sin())(x)
    with pytest.raises(hf.Error, match=r"autograd\.Function.* no batched gradients"):
        torch.autograd.grad(y, x, torch.eye(3), is_grads_batched=True)


def test_a_body_s_effects_happen_once_and_no_argument_is_kept():
    state, x = {"calls": 0}, torch.ones(3, 2)

    @hf.fuse
    def counted(x):
        state["calls"] += 1
        return x.add_(state["calls"]) * 2

    assert vmap(counted)(x).tolist() == [[4, 4]] * 3 and state["calls"] == 1
    double, reference = hf.fuse(lambda x: x * 2), weakref.ref(x)
    vmap(double)(x)
    del x
    gc.collect()
    assert reference() is None
