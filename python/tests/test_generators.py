"""A body that reads or sets a generator repeats just those draws that eager repeats."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf


def get_state(x):
    return torch.cuda.get_rng_state(x.device) if x.is_cuda else torch.get_rng_state()


def set_state(x, state):
    torch.cuda.set_rng_state(state, x.device) if x.is_cuda else torch.set_rng_state(state)


def generator_of(x):
    return torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator


def two(x):
    return [F.dropout(x), torch.rand_like(x)]


def restored(x):
    first, state = two(x), get_state(x)
    second = two(x)
    set_state(x, state)
    return first + second + two(x) + two(x)


def forked(x):
    with torch.random.fork_rng([x.device] * x.is_cuda):
        inside = two(x)
    return inside + two(x)


def only_forked(x):
    first = two(x)
    with torch.random.fork_rng([x.device] * x.is_cuda):
        return [*first, F.dropout(x)]


def seeded(x):
    return [y for seed in (3, 4, 3) for y in (torch.manual_seed(seed), two(x))[1]]


def seeded_by_a_helper(x):
    def seed():
        generator_of(x).manual_seed(3)

    return two(x) + (seed(), two(x))[1] + (seed(), two(x))[1]


def restored_by_methods(x):
    state = generator_of(x).get_state()
    return two(x) + (generator_of(x).set_state(state), two(x))[1]


OUTSIDE = {}


def restored_from_outside(x):
    return two(x) + (set_state(x, OUTSIDE["state"]), two(x))[1]


@pytest.mark.parametrize(
    "body",
    [restored, forked, only_forked, seeded, seeded_by_a_helper, restored_by_methods, restored_from_outside],
)
def test_the_same_draws_are_equal_as_in_eager_within_a_call_and_across_calls(body, device):
    x, patterns = torch.ones(256, device=device), []
    for function in (hf.fuse(body), body):
        torch.manual_seed(1)
        OUTSIDE["state"] = get_state(x)
        drawn = torch.stack(function(x) + function(x))
        patterns.append((drawn[:, None] == drawn).all(-1))
    assert torch.equal(*patterns)


def test_numpy_s_seed_can_be_set_in_a_body_that_is_the_first_to_use_its_generator():
    script = """
import numpy as np, hotfuse as hf
a, b, c = hf.fuse(lambda x: [(np.random.seed(n), hf.dropout(x))[1] for n in (3, 4, 3)])(np.ones(256, "f4"))
assert (a == c).all() and (a != b).any()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_state_that_has_become_an_expression_is_refused():
    with pytest.raises(hf.Error, match="generator's state"):
        hf.fuse(lambda x, state: (torch.set_rng_state(state), x * 2))(torch.ones(2), torch.get_rng_state())


def dropped(x):
    return F.dropout(x.exp(), 0.5) + F.dropout(x.exp(), 0.25)


class Redrawn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, saves):
        ctx.state = None if saves else get_state(x)
        ctx.save_for_backward(x, get_state(x) if saves else None)
        return dropped(x)

    @staticmethod
    def backward(ctx, g):
        x, state = ctx.saved_tensors
        set_state(x, ctx.state if state is None else state)
        return g * dropped(x), None


def checkpointed(x):
    return dropped(x) + checkpoint(dropped, x, use_reentrant=False) + dropped(x)


RECOMPUTED = {
    "checkpoint": checkpointed,
    "nested": lambda x: checkpoint(checkpointed, x, use_reentrant=False),
    "own": lambda x: hf.dropout(x.exp()) + checkpoint(lambda x: hf.dropout(x.exp()), x, use_reentrant=False),
    "after_a_gradient": lambda x: hf.grad(hf.dropout(x.exp()), [x], torch.ones_like(x))[0] + checkpointed(x),
    "attribute": lambda x: Redrawn.apply(x, False),
    "saved": lambda x: Redrawn.apply(x, True),
}


@pytest.mark.parametrize("name", RECOMPUTED)
def test_a_backward_pass_that_draws_again_gets_the_masks_of_its_own_call(name, device):
    function, x = hf.fuse(RECOMPUTED[name]), torch.randn(256, device=device, requires_grad=True)
    first, second = function(x), function(x)
    assert not torch.equal(first, second)
    for y in (first, second):
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_reentrant_checkpoint_has_eager_s_numbers_and_reaches_a_captured_leaf(device):
    def body(x):
        return F.dropout(x) + checkpoint(lambda x: dropped(x) * weight, x, use_reentrant=True)

    found = []
    for function in (hf.fuse(body), body):
        torch.manual_seed(1)
        x, weight = (torch.ones(64, device=device, requires_grad=True) for _ in range(2))
        (y := function(x)).sum().backward()
        found.append((y, x.grad, weight.grad))
    assert_close(*found)
    with pytest.raises(hf.Error, match="use_reentrant=False"):
        hf.fuse(lambda x: checkpoint(hf.exp, x, use_reentrant=True))(x)


@pytest.mark.needs_gpu
def test_each_replay_of_a_checkpoint_has_new_masks_and_their_gradient():
    def step():
        y = function(x)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    function, graph, stream = hf.fuse(checkpointed), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.zeros(999, device="cuda", requires_grad=True)
        step()
    with torch.cuda.graph(graph, stream=stream):
        y, gradient = step()
    replays = []
    for _ in range(2):
        graph.replay()
        assert_close(gradient, y)
        replays.append(y.clone())
    assert not torch.equal(*replays)
