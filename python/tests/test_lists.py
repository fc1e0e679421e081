"""Functions over lists of tensors."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import hotfuse as hf


def tensors(count, device):
    return [torch.rand([2 + n, 3] if n % 2 else [2 + n], device=device) + 0.5 for n in range(count)]


def with_a_loop(params, grads, means, squares, rate, step):
    norm = sum((g * g).sum() for g in grads).sqrt()
    clip = (1 / (norm + 1e-6)).clamp(max=1)
    for p, g, m, v in zip(params, grads, means, squares, strict=True):
        g = g * clip
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p *= 1 - rate * 0.01
        p -= rate / (1 - 0.9**step) * m / ((v / (1 - 0.999**step)).sqrt() + 1e-8)
    return norm


def with_foreach(params, grads, means, squares, rate, step):
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    grads = torch._foreach_mul(grads, (1 / (norm + 1e-6)).clamp(max=1))
    torch._foreach_lerp_(means, grads, 0.1)
    torch._foreach_mul_(squares, 0.999)
    torch._foreach_addcmul_(squares, grads, grads, 0.001)
    roots = torch._foreach_sqrt(torch._foreach_div(squares, 1 - 0.999**step))
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_mul_(params, 1 - rate * 0.01)
    torch._foreach_addcdiv_(params, means, roots, -rate / (1 - 0.9**step))
    return norm


@pytest.mark.parametrize("body", [with_a_loop, with_foreach])
def test_clipped_adamw_is_pytorchs_in_four_launches(body, device):
    params, grads = tensors(12, device), tensors(12, device)
    means, squares = ([torch.zeros_like(p) for p in params] for _ in range(2))
    theirs = [torch.nn.Parameter(p.clone()) for p in params]
    optimizer, fused = torch.optim.AdamW(theirs, lr=0.1), hf.fuse(body)
    for step in [1.0, 2.0, 3.0]:
        for p, g in zip(theirs, grads, strict=True):
            p.grad = g.clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        optimizer.step()
        assert_close(fused(params, grads, means, squares, 0.1, step), norm)
    assert_close(params, [p.detach() for p in theirs])
    launches = fused.explain(params, grads, means, squares, 0.1, 1.0, arch=90).split()[0]
    assert int(launches) <= 4


@pytest.mark.parametrize(
    "body",
    [
        lambda xs, ys: torch._foreach_add(xs, ys, alpha=2),
        lambda xs, ys: torch._foreach_sub_(xs, [1, 2.5, 3]),
        lambda xs, ys: torch._foreach_maximum(xs, 1.0) + torch._foreach_minimum(xs, ys),
        lambda xs, ys: torch._foreach_pow(2, xs) + torch._foreach_pow(xs, ys),
        lambda xs, ys: torch._foreach_norm(xs, 1, dtype=torch.float64) + torch._foreach_max(ys),
        lambda xs, ys: torch._foreach_addcdiv(xs, ys, xs, [1, 2, 3]),
        lambda xs, ys: torch._foreach_addcmul(xs, ys, xs, value=2) + torch._foreach_mul(xs, scalar=3),
        lambda xs, ys: (torch._foreach_copy_(xs, ys), torch._foreach_zero_(ys)),
    ],
)
def test_a_foreach_function_does_what_it_does_in_eager(body):
    ours = tensors(3, "cpu"), tensors(3, "cpu")
    theirs = [[x.clone() for x in xs] for xs in ours]
    got, expected = hf.fuse(body)(*ours), body(*theirs)
    assert type(got) is type(expected)
    assert_close((got, ours), (expected, theirs))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda xs: torch._foreach_add(xs, xs[1:]), "of one length"),
        (lambda xs: torch._foreach_mul(xs, xs[0]), "no axes"),
        (lambda xs: torch._foreach_addcmul(xs, xs, xs, torch.ones(3)), "not supported"),
    ],
)
def test_a_foreach_function_that_is_no_plain_loop_is_refused(body, words):
    with pytest.raises(hf.Error, match=words):
        hf.fuse(body)(tensors(3, "cpu"))


def test_a_list_of_arrays_is_updated_unless_two_share_memory():
    @hf.fuse
    def normalise(arrays):
        total = sum(x.sum() for x in arrays)
        for x in arrays:
            x /= total

    whole = np.ones(64, "float32")
    normalise(np.split(whole, [2, 5, 9, 14, 20, 27, 35]))
    assert (whole == 1 / 64).all()
    with pytest.raises(hf.Error, match="input 2 in place, which shares memory with its input 8"):
        normalise([*np.split(whole, 8), whole[17:20]])
