"""Fused functions on PyTorch's tensors, and in its autograd."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import hotfuse as hf
from hotfuse import _native
from hotfuse._torch import host


def block(x, weight, scale):
    y = F.gelu(F.layer_norm(x, x.shape[-1:], weight)) * scale
    return y, torch.softmax(y, -1).amax(0), y.argmax(-1)


def leaves(device, *shapes):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]


def test_pytorch_s_own_functions_trace_and_gradients_match_eager(device):
    inputs = leaves(device, (5, 7), (7,))
    ours, theirs = hf.fuse(block)(*inputs, 1.5), block(*inputs, 1.5)
    assert_close(ours, theirs)
    assert not ours[2].requires_grad
    for used in [[0], [1], [0, 1]]:
        seeds = [torch.randn_like(ours[index]) for index in used]
        gradients = [
            torch.autograd.grad([outputs[index] for index in used], inputs, seeds, retain_graph=True)
            for outputs in (ours, theirs)
        ]
        assert_close(*gradients)


def test_a_gradient_can_be_differentiated_again(device):
    f = hf.fuse(lambda x, y: (x * y).tanh().sum(0) * x)
    assert torch.autograd.gradgradcheck(f, leaves(device, (3, 2), (2,)), fast_mode=True)


def test_only_the_required_gradients_are_computed():
    f, (x, scale) = hf.fuse(lambda x, scale: x * scale), leaves("cpu", (1 << 20,), ())

    def launches(*inputs):
        y, before = f(*inputs), _native.counters("cpu")[2]
        y.backward(torch.ones_like(y))
        return _native.counters("cpu")[2] - before

    # The scale's gradient is a long sum, which takes a second launch.
    assert launches(x, scale.detach()) < launches(x, scale)


def test_evaluate_takes_part_in_autograd():
    (x,) = leaves("cpu", (4,))
    hf.evaluate("y = sum(x * x * n)", x=x, n=3)["y"].backward()
    assert_close(x.grad, 6 * x)


def test_out_bumps_the_version_so_that_autograd_sees_the_change():
    (x,), kept = leaves("cpu", (4,)), torch.ones(4, dtype=torch.float64)
    loss = (x * kept).sum()
    hf.fuse(lambda x: x + 1)(kept, out=kept)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_is_refused_under_autograd_and_taken_under_no_grad():
    parameter, step = torch.nn.Parameter(torch.ones(4)), hf.fuse(lambda p: p - 1)
    with pytest.raises(hf.Error, match="no_grad"):
        step(parameter, out=parameter)
    with torch.no_grad():
        step(parameter, out=parameter)
    assert_close(parameter.data, torch.zeros(4))


def test_bf16_and_channels_last_are_kept(device):
    x = torch.randn(2, 8, 6, 6, device=device).bfloat16().to(memory_format=torch.channels_last)
    y = hf.fuse(lambda x: hf.max_pool2d(x * 3, 2).to(torch.bfloat16) if x.dtype == torch.bfloat16 else x)(x)
    assert_close(y, F.max_pool2d(x * 3, 2), rtol=0, atol=0, check_stride=True)


def test_shards_of_the_batch_give_the_unsplit_result(device):
    f, x, weight = (
        hf.fuse(lambda x, w: block(x, w, 2)[0]),
        *(torch.randn(s, device=device) for s in [(9, 50), 50]),
    )
    assert_close(torch.cat([f(shard, weight) for shard in x.split(4)]), f(x, weight))


def test_a_tensor_that_is_not_its_memory_is_refused():
    f = hf.fuse(lambda x: x + 1)
    with pytest.raises(hf.Error, match="resolve_neg"):
        f(torch.randn(3, dtype=torch.complex64).conj().imag)
    with pytest.raises(hf.Error, match="sparse_coo tensor"):
        f(torch.eye(3).to_sparse())


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no `torch.jit.trace`")
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_tracer_that_cannot_see_into_a_fused_function_is_refused():
    f = hf.fuse(torch.relu)
    with pytest.raises(hf.Error, match="a fused function"):
        torch.jit.trace(lambda x: (f(x) * x).sum(), torch.ones(2, 3))


@pytest.mark.parametrize("wrap", [hf.fuse, lambda f: torch.compile(f, backend="hotfuse")])
def test_a_gradient_that_is_only_marked_as_zero_or_as_negated_is_read_rightly(wrap):
    f, (x,) = wrap(lambda x: x * x), leaves("cpu", (4,))
    assert_close(torch.autograd.grad(f(x).sgn().sum(), x)[0], torch.zeros_like(x))
    assert_close(torch.autograd.grad(f(x), x, torch._neg_view(torch.ones_like(x)))[0], -2 * x)


def test_a_pytorch_without_the_exchange_table_goes_through_capsules(monkeypatch):
    monkeypatch.setattr(host.TORCH, "library", _native.Library(torch._C._to_dlpack, None, None))
    x = torch.nn.Parameter(torch.randn(3, 4))
    assert_close(hf.fuse(lambda x: x * 2)(x.T), x.T * 2)


def test_a_fused_function_works_inside_a_compiled_one():
    f, (x,) = hf.fuse(lambda x: x * x), leaves("cpu", (4,))
    torch.compile(lambda x: f(x + 1).sum(), backend="hotfuse")(x).backward()
    assert_close(x.grad, 2 * (x + 1))


def embedded(tokens, table, positions, weight):
    """The table is used three times: as it is, through an operation, and as an output layer ties it."""
    x = F.embedding(tokens, table, padding_idx=1) + torch.embedding(table.sin(), tokens.flip(0), -1, True)
    x = x + F.embedding(torch.arange(tokens.shape[1], device=tokens.device), positions)
    return F.layer_norm(x, x.shape[-1:], weight) * table[0]


@pytest.mark.parametrize("way", ["fuse", "compile"])
def test_embeddings_are_fused_with_their_gradients(way, device, reports):
    ours = hf.fuse(embedded) if way == "fuse" else torch.compile(embedded, backend="hotfuse", fullgraph=True)
    for _ in range(2):
        tokens, inputs = torch.randint(6, (3, 5), device=device), leaves(device, (6, 8), (7, 8), (8,))
        results = [function(tokens, *inputs) for function in (ours, embedded)]
        seed = torch.randn_like(results[0])
        assert_close(*results)
        assert_close(*[torch.autograd.grad(y, inputs, seed) for y in results])
    assert not reports.left_needlessly(), reports.lines


def test_what_an_embedding_lacks_is_refused(device):
    tokens, (table,) = torch.tensor([0, 2], device=device), leaves(device, (3, 4))
    with pytest.raises(hf.Error, match="`embedding_renorm_` is not supported"):
        hf.fuse(lambda t, w: F.embedding(t, w, max_norm=1.0))(tokens, table)
    with pytest.raises(hf.Error, match="is not supported"):
        hf.fuse(lambda t, w: F.embedding(t, w, sparse=True))(tokens, table).sum().backward()


def looked_up(x, rows, tokens):
    chosen = x.log_softmax(-1).gather(-1, tokens[:, :1])
    return chosen * x.gather(1, tokens) + x[rows - 3, 1:10] + x.index_select(0, rows)[:, :9] * x.take(tokens)


@pytest.mark.parametrize("way", ["fuse", "compile"])
def test_lookups_are_fused_and_only_a_gpu_s_sums_of_single_elements_are_pytorch_s(way, device, reports):
    ours = (
        hf.fuse(looked_up) if way == "fuse" else torch.compile(looked_up, backend="hotfuse", fullgraph=True)
    )
    (x,), indices = (
        leaves(device, (6, 11)),
        [torch.randint(6, shape, device=device) for shape in ([6], [6, 9])],
    )
    results = [function(x, *indices) for function in (ours, looked_up)]
    assert_close(*results)
    assert_close(*[torch.autograd.grad(y, x, results[1]) for y in results])
    assert way == "fuse" or reports.left == ({"put": 1} if device == "cuda" else {})


def routed(x, cache, gates, tokens):
    cache[tokens[:2], 1] = x[:2].detach()
    cache.index_fill_(1, tokens[:1] % 2 * 2, 0.5)
    rows = x.index_select(0, tokens) * gates.scatter(1, tokens[:, None] % 3, 1.0).sum(1, keepdim=True)
    sums = torch.zeros_like(x).index_add(0, tokens.flip(0), rows, alpha=2)
    return sums * x.scatter_reduce(0, tokens[:, None].expand_as(rows), rows, "amax")


@pytest.mark.parametrize("way", ["fuse", "compile"])
def test_writes_by_index_are_fused_with_their_gradients(way, device, reports):
    ours = hf.fuse(routed) if way == "fuse" else torch.compile(routed, backend="hotfuse", fullgraph=True)
    (x, gates), tokens = leaves(device, (50, 64), (200, 3)), torch.arange(200, device=device) ** 2 % 50
    caches = [torch.ones(100, 3, 64, device=device, dtype=x.dtype) for _ in range(2)]
    results = [
        function(x, cache, gates, tokens) for function, cache in zip((ours, routed), caches, strict=True)
    ]
    assert_close(*caches)
    assert_close(*results)
    assert_close(*[torch.autograd.grad(y.sum(), (x, gates)) for y in results])
    assert not reports.left, reports.lines
