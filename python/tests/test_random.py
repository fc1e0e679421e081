"""Random draws under each array library: where their keys come from, and the masks of their gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf

WAYS = {"fuse": hf.fuse, "compile": lambda body: torch.compile(body, backend="hotfuse", fullgraph=True)}


@pytest.fixture(params=WAYS)
def way(request, reports):
    return WAYS[request.param]


def draws(x):
    return [
        F.dropout(x, 0.25) * 0.75,
        F.dropout(x, 0.25) * 0.75,
        torch.bernoulli(x * 0.75),
        torch.empty_like(x).bernoulli_(0.75),
        torch.rand_like(x) * 1.5,
        torch.rand(x.shape, device=x.device) * 1.5,
        torch.randn_like(x) * 0.4 + 0.75,
        torch.randint(4, x.shape, device=x.device) / 2,
    ]


def test_draws_follow_the_seed_from_the_first_call_and_are_independent(way, device, reports):
    function, x = way(draws), torch.ones(64, 256, device=device)
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append(torch.stack(function(x) + function(x)).flatten(1).cpu())
    assert torch.equal(*runs)
    # The standard error of each mean is below 0.005, and that of each correlation is 0.008.
    assert_close(runs[0].mean(1), torch.full([16], 0.75), atol=0.02, rtol=0)
    assert_close(torch.corrcoef(runs[0]), torch.eye(16), atol=0.036, rtol=0)
    assert not reports.left, reports.lines


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_distributions_have_eager_s_quantiles(dtype, way, device, reports):
    def drawn(x):
        return [
            torch.empty_like(x).uniform_(-1, 3),
            torch.empty_like(x).normal_(1, 2),
            torch.normal(x, 0.5),
            torch.empty_like(x).exponential_(2),
            torch.empty_like(x).log_normal_(0, 0.25),
            torch.empty_like(x).cauchy_(1, 0.1),
        ]

    x, levels = torch.ones(1 << 16, device=device, dtype=dtype), torch.linspace(0.1, 0.9, 9, device=device)
    ours, theirs = (torch.stack(each(x)).float() for each in (way(drawn), drawn))
    assert_close(ours.quantile(levels, 1), theirs.quantile(levels, 1), rtol=0, atol=0.08)
    assert ours[0].min() >= -1 and ours[0].max() < 3 and ours[3].min() > 0
    assert not reports.left, reports.lines


def dropped(x):
    return F.dropout(x.exp(), 0.5) + F.dropout(x.exp(), 0.25)


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=False)])
def test_a_gradient_has_the_masks_of_its_own_call(wrap, way, device):
    function, x = way(dropped), torch.randn(999, device=device, requires_grad=True)
    first, second = wrap(function, x), wrap(function, x)
    assert not torch.equal(first, second)
    for y in (first, second):
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_checkpoint_inside_a_compiled_graph_draws_the_same_again(device, reports):
    function = WAYS["compile"](lambda x: checkpoint(dropped, x, use_reentrant=False) + dropped(x))
    y = function(x := torch.randn(999, device=device, requires_grad=True))
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_fused_function_saves_a_key_and_no_mask(device):
    x = torch.randn(999, device=device, requires_grad=True)
    for body in [dropped, lambda x: hf.dropout(x.exp(), 0.5) + hf.dropout(x.exp(), 0.25)]:
        y = hf.fuse(body)(x)
        assert [tuple(each.shape) for each in y.grad_fn.saved_tensors] == [(999,), ()]
        assert len((y / x.exp()).round(decimals=2).unique()) == 4
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_backward_that_draws_does_so_anew_at_each_call(device):
    class Noisy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: g * torch.rand_like(g))

    function, x = hf.fuse(lambda x: Noisy.apply(x)), torch.ones(9, device=device, requires_grad=True)
    first, second = (torch.autograd.grad(function(x).sum(), x)[0] for _ in range(2))
    assert not torch.equal(first, second)


def test_a_generator_of_the_users_is_not_passed_over(reports):
    def body(x):
        return torch.bernoulli(x, generator=generator)

    generator = torch.Generator()
    for each in [body, lambda x: x + torch.randn(9, generator=generator)]:
        with pytest.raises(hf.Error, match="a `generator` is not supported"):
            hf.fuse(each)(torch.full([9], 0.5))


def test_a_compiled_graph_can_keep_the_numbers_of_eager(device, reports):
    def body(x):
        return torch.native_dropout(x, 0.5, True)[0] * 2

    results, x = [], torch.ones(999, device=device)
    with torch._inductor.config.patch(fallback_random=True):
        for function in (WAYS["compile"](body), body):
            torch.manual_seed(1)
            results.append(function(x))
    assert torch.equal(*results)
    assert reports.left == {"native_dropout": 1}


@pytest.mark.needs_gpu
def test_each_replay_of_a_graph_draws_anew(way):
    function, x, graph = way(dropped), torch.zeros(999, device="cuda"), torch.cuda.CUDAGraph()
    function(x)
    with torch.cuda.graph(graph):
        y = function(x)
    replays = []
    for _ in range(2):
        graph.replay()
        replays.append(y.clone())
    assert not torch.equal(*replays)


def test_numpy_s_seed_decides_its_draws_and_a_key_decides_any():
    x, results = np.ones(999, "float32"), []
    for _ in range(2):
        np.random.seed(5)
        results += [hf.evaluate("a = dropout(x); b = dropout(x)", x=x) for _ in range(2)]
    masks = [each[name].tobytes() for each in results for name in "ab"]
    assert masks[:4] == masks[4:] and len(set(masks)) == 4

    jnp = pytest.importorskip("jax.numpy")
    keyed = hf.fuse(lambda x, key: hf.dropout(x, key=key))
    assert np.array_equal(keyed(jnp.ones(999), jnp.int32(7)), keyed(x, 7))
    with pytest.raises(hf.Error, match="needs a `key`"):
        hf.fuse(lambda x: hf.dropout(x))(jnp.ones(9))


@pytest.mark.parametrize("draw", [F.gumbel_softmax, lambda x: x * torch.empty_like(x).uniform_()])
def test_two_draws_on_one_tensor_differ_in_a_graph_that_tracks_gradients(draw, device, reports):
    difference = torch.compile(lambda x: draw(x) - draw(x), backend="hotfuse")
    assert difference(torch.ones(99, device=device, requires_grad=True)).count_nonzero() > 90
