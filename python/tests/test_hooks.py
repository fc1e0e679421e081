"""A result that other results are computed from has its whole gradient, however that is looked at."""

import gc
import itertools
import weakref

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, seed_for
from torch.autograd.graph import get_gradient_edge
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf
from hotfuse import _program


class Clipped(torch.autograd.Function):
    """Its gradient is not linear, so it must get the sum of its seeds at once."""

    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return g.clamp(-0.5, 0.5) + 0.125


def residual(x, w):
    total = x + w
    return total, F.rms_norm(total, [4], w[0])


def chain(x, w):
    a = x * w
    b = a.sin() + x
    return b.exp() * a, a, w * 2, b


def shared_function(x, w):
    inner = Clipped.apply(x)
    a = Clipped.apply(inner * w)
    return a, a * inner


def views_of_an_argument(x, w):
    flat = x.flatten()
    part = flat[2:]
    return flat, part, part.sin() * flat[0] * x.sum(), part[1:]


def views_of_a_result(x, w):
    a = (x * w).tanh()
    left, right = a.chunk(2, 1)
    b = left * right + a.sum()
    row = b[0]
    return a, left, right, row, row.exp() * left


def views_alone(x, w):
    a = x * w
    return (transposed := a.T), transposed[1]


def nothing_computed(x, w):
    return (row := x[0]), row[1:], w.T


def view_given_twice(x, w):
    return (row := x[0]), row, w.exp()


def updated_argument(x, w):
    a = w.sin()
    x.mul_(a)
    return a, x, (row := x[0]), x.exp() * row


def detached_and_updated(x, w):
    a = (x * 2).detach()
    a.add_(w)
    return a, a.sin() * x


def siblings(x, w):
    variance, mean = torch.var_mean(x * w, 1)
    return variance, mean, mean.sin()


BODIES = pytest.mark.parametrize(
    "body",
    [
        residual,
        chain,
        shared_function,
        views_of_an_argument,
        views_of_a_result,
        views_alone,
        nothing_computed,
        view_given_twice,
        updated_argument,
        detached_and_updated,
        siblings,
    ],
)


def run(function, device="cpu"):
    """The leaves, the results, and a loss to which each result adds."""
    torch.manual_seed(0)
    leaves = [torch.randn(3, 4, dtype=torch.float64, device=device, requires_grad=True) for _ in range(2)]
    results = function(leaves[0] * 1, leaves[1])
    return leaves, results, sum((y * seed_for(y)).sum() for y in results)


def both(body, observe, device="cpu"):
    """Compares what `observe` finds, for each choice of one result, of two, and of all."""
    fused, count = hf.fuse(body), len(run(body)[1])
    assert_same(run(fused, device)[1], run(body, device)[1])
    for size in {0, 1, 2, count}:
        for chosen in itertools.combinations(range(count), size):
            found = []
            for each in (fused, body):
                leaves, results, loss = run(each, device)
                found.append(observe(leaves, [results[n] for n in chosen], loss))
            assert_close(*found, msg=lambda text, chosen=chosen: f"{chosen}: {text}")


@BODIES
def test_hooks_see_and_change_the_whole_gradient(body, device):
    def observe(leaves, chosen, loss):
        seen = [[] for _ in chosen]
        for y, log in zip(chosen, seen, strict=True):
            y.register_hook(lambda g, log=log: (log.append(g), g.tanh() + 1)[1])
        loss.backward()
        return seen, [x.grad for x in leaves]

    both(body, observe, device)


@BODIES
def test_retain_grad_keeps_the_whole_gradient(body, device):
    def observe(leaves, chosen, loss):
        for y in chosen:
            y.retain_grad()
        loss.backward(retain_graph=True)
        loss.backward()
        return [x.grad for x in (*chosen, *leaves)]

    both(body, observe, device)


@BODIES
def test_a_gradient_by_a_result_is_whole(body, device):
    def observe(leaves, chosen, loss):
        requests = [[*chosen, *leaves], [*map(get_gradient_edge, chosen), leaves[1]], chosen or leaves]
        return [torch.autograd.grad(loss, each, retain_graph=True, allow_unused=True) for each in requests]

    both(body, observe, device)


@pytest.mark.parametrize("body", [residual, chain, views_of_a_result])
def test_a_gradient_by_a_result_can_be_differentiated(body):
    def observe(leaves, chosen, loss):
        first = torch.autograd.grad(loss.sin(), [*chosen, *leaves], create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    both(body, observe)


def test_a_hook_outlives_its_tensor_and_works_in_a_checkpoint():
    def step(function, x, w):
        total, y = function(x, w)
        total.register_hook(torch.neg)
        return y.sin()

    found = []
    for each in (hf.fuse(residual), residual):
        for call in (step, lambda *args: checkpoint(step, *args, use_reentrant=False)):
            leaves, _, loss = run(lambda x, w, call=call, each=each: [call(each, x, w)])
            found.append(torch.autograd.grad(loss, leaves))
    assert_close(found[:2], found[2:])


def test_the_backward_pass_is_one_call_unless_a_result_is_looked_at(device, monkeypatch):
    def launches(prepare, backward):
        leaves, results, loss = run(fused, device)
        prepare(results)
        calls.clear()
        backward(loss, leaves)
        return len(calls)

    def counted(launch):
        return lambda *args: (calls.append(0), launch(*args))[1]

    fused, calls, dispatcher = hf.fuse(chain), [], _program.Program.dispatcher
    monkeypatch.setattr(_program.Program, "launch", counted(_program.Program.launch))
    monkeypatch.setattr(_program.Program, "dispatcher", lambda *args: counted(dispatcher(*args)))
    for backward in (lambda loss, leaves: loss.backward(), torch.autograd.grad):
        assert launches(lambda results: None, backward) == 1
        assert launches(lambda results: results[1].register_hook(print).remove(), backward) == 1
        assert launches(lambda results: results[0].retain_grad(), backward) == 1
        assert launches(lambda results: results[1].retain_grad(), backward) == 2


def test_a_graph_is_freed_without_the_collector():
    fused = hf.fuse(residual)
    gc.disable()
    try:
        # The first round traces the gradient too.
        for _ in range(2):
            leaves, results, loss = run(fused)
            torch.autograd.grad(loss, results[0], create_graph=True)
        alive = [weakref.ref(x) for x in (*leaves, *results)]
        del leaves, results, loss
        assert [each() for each in alive] == [None] * 4
    finally:
        gc.enable()
