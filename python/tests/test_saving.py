"""Hooks on the tensors that autograd saves give the gradients that they give in eager."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compare import gradients
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="hotfuse")


def lossy():
    return saved_tensors_hooks(lambda x: x.round(), lambda x: x)


def leaf(device="cpu"):
    return torch.randn(4, 6, device=device, requires_grad=True)


def is_fused(y):
    return y.grad_fn.name() == "_CallBackward"


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(square := x * x)
        return square * x

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0]


def updating(x, rate):
    y = x * rate
    y[0] = rate
    return y.sigmoid_()


BODIES = {
    "saves_results": lambda x, rate: (x * rate).exp().tanh(),
    "saves_statistics": lambda x, rate: F.layer_norm(x * 2, [6]).softmax(-1),
    "function": lambda x, rate: Cube.apply(x),
    "numbers": lambda x, rate: (x * float(abs(rate) + 1)).sin() * math.sqrt(rate),
    "update": updating,
}


@pytest.mark.parametrize("wrap", [hf.fuse, compiled], ids=["decorated", "compiled"])
@pytest.mark.parametrize("name", BODIES)
def test_lossy_hooks_give_eager_s_gradient_and_only_while_they_are_on(wrap, name, device):
    body, x = BODIES[name], leaf(device)
    ours, exact = wrap(body), gradients([body(x, 0.75)], [x])
    for _ in range(2):
        with lossy():
            results = [each(x, 0.75) for each in (ours, body)]
        found, expected = (gradients([y], [x]) for y in results)
        assert_close(found, expected)
        assert not torch.allclose(expected[0], exact[0])
        assert_close(gradients([ours(x, 0.75)], [x]), exact)


def test_hooks_that_the_body_turns_on_count_and_see_only_real_tensors():
    def body(x):
        with saved_tensors_hooks(lambda y: np.round(y.detach().numpy()), torch.from_numpy):
            y = (x * 2).exp().clone().sigmoid_()
        return y.sin()

    x, fused = leaf(), hf.fuse(body)
    for _ in range(2):
        assert_close(*(gradients([each(x)], [x]) for each in (fused, body)))


def test_effects_and_updates_happen_once_under_hooks():
    class Counting(nn.Module):
        steps = 0

        @hf.fuse
        def forward(self, x, total):
            self.steps += 1
            total += self.steps
            self.last = x.exp()
            return self.last * 2

    layer, x, total = Counting(), leaf(), torch.zeros(())
    with lossy():
        for _ in range(3):
            layer(x, total)
    assert (layer.steps, total.item()) == (3, 6)
    assert_close(torch.autograd.grad(layer.last.sum(), x)[0], x.detach().exp().round())


def test_an_iterator_that_would_be_read_twice_is_refused_under_hooks():
    scales = iter([1, 2])
    with lossy(), pytest.raises(hf.Error, match="saved_tensors_hooks.*changes unseen"):
        hf.fuse(lambda x: x.exp() * next(scales))(leaf())


@pytest.mark.parametrize("own", [hf.exp, lambda x: x.cast(hf.f32).exp(), lambda x: x.to(hf.f32).exp()])
def test_a_body_that_eager_cannot_run_stays_fused_and_its_inputs_are_what_is_saved(own):
    inner, x = hf.fuse(own), leaf()
    with lossy():
        y, z = inner(x), hf.fuse(lambda x: inner(x * 2).sin())(x)
    assert is_fused(y)
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.detach().round().exp())
    twice = x.detach() * 2
    assert_close(torch.autograd.grad(z.sum(), x)[0], twice.exp().round().cos() * twice.round().exp() * 2)


def test_hooks_around_our_own_operations_inside_a_body_are_refused():
    def body(x):
        with lossy():
            return hf.exp(x)

    with pytest.raises(hf.Error, match="`saved_tensors_hooks` inside"):
        hf.fuse(body)(leaf())


def test_hooks_that_lose_nothing_leave_a_call_fused(device):
    fused, x = hf.fuse(BODIES["saves_results"]), leaf(device)
    with save_on_cpu():
        results = [fused(x, 0.5)]
    results.append(checkpoint(fused, x, 0.5, use_reentrant=False))
    for y in results:
        assert is_fused(y)
        assert_close(gradients([y], [x]), gradients([fused.__wrapped__(x, 0.5)], [x]))


def test_a_call_that_saves_nothing_stays_fused_under_hooks():
    seen = []
    fused = hf.fuse(lambda x: (seen.append(0), x.exp())[1])
    with lossy():
        for _ in range(3):
            fused(torch.ones(2))
    assert len(seen) == 1
