"""What the back end saves for the backward pass, and which buffers it writes over."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

KEPT = []


@torch.library.custom_op("hotfuse_tests::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    """A copy, of which the library keeps a reference."""
    KEPT.append(x.clone())
    return KEPT[-1]


noted.register_fake(torch.empty_like)
noted.register_autograd(lambda context, g: g)


def compiled(function):
    return torch.compile(function, backend="hotfuse", fullgraph=True)


def allocations(call):
    """The sizes of all that a call allocates."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        call()
    events = profiler.profiler.kineto_results.events()
    return [event.nbytes() for event in events if event.name() == "[memory]" and event.nbytes() > 0]


CHAINS = {
    "in_the_same_shape": (lambda x, w: (x[0] @ w).tanh(), 1),
    "in_another_shape": (lambda x, w: F.softmax(x @ w + x[0], -1), 1),
    "read_elsewhere": (lambda x, w: (x[0] @ w).flip(0) * 2, 2),
    "read_later": (lambda x, w: (y := x[0] @ w).tanh() @ y.T.contiguous() @ y, 5),
    "returned": (lambda x, w: ((y := x[0] @ w).tanh(), y[1]), 2),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_result_goes_over_a_buffer_that_dies_where_that_costs_no_copy(name, device, reports):
    (function, count), x, w = CHAINS[name], *torch.randn(2, 1, 64, 64, device=device) / 8
    run = compiled(function)
    assert_close(run(x, w[0]), function(x, w[0]), check_stride=True)
    assert allocations(lambda: run(x, w[0])) == [64 * 64 * 4] * count


def test_a_result_over_a_reshaped_buffer_can_be_changed_in_place(reports):
    def function(x, w):
        return (x @ w) * 2

    x, w = torch.randn(3, 4, 5, requires_grad=True), torch.randn(5, 5)
    gradients = [torch.autograd.grad(run(x, w).relu_().sum(), x) for run in (compiled(function), function)]
    assert_close(*gradients)


def test_a_log_softmax_of_a_half_type_saves_the_logits_that_are_returned_anyway(device, reports):
    def loss_and_logits(x, w, target):
        return F.nll_loss((logits := x @ w).log_softmax(-1).float(), target), logits

    x, w = (torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in [(48, 4), (4, 256)])
    target, run = torch.randint(256, (48,), device=device), compiled(loss_and_logits)
    found = [torch.autograd.grad(each(x, w, target)[0], [x, w]) for each in (run, loss_and_logits)]
    assert_close(*found, rtol=2e-2, atol=1e-3)
    assert allocations(lambda: run(x, w, target)).count(48 * 256 * 2) == 1


def test_the_gradient_that_frees_a_saved_input_comes_before_the_one_that_allocates(device, reports):
    def layer(x, w):
        return (x * 2) @ w

    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(48, 256), (256, 4)])
    run = compiled(layer)
    assert_close(*(torch.autograd.grad(each(x, w).sum(), [x, w]) for each in (run, layer)))
    y, seed = run(x, w), torch.ones(48, 4, device=device)
    sizes = allocations(lambda: torch.autograd.grad(y, [x, w], seed))
    assert sizes.index(w.nbytes) < sizes.index(x.nbytes)


def test_cross_entropy_saves_the_narrow_logits_and_writes_their_gradient_over_them(device, reports):
    def loss(x, w, target):
        return F.cross_entropy((x @ w).float(), target)

    x, w = (torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in [(48, 4), (4, 256)])
    target, run = torch.randint(256, (48,), device=device), compiled(loss)
    expected = torch.autograd.grad(loss(x, w, target), [x, w])
    y = run(x, w, target)
    assert [each.dtype for each in y.grad_fn.saved_tensors if each.numel() == 48 * 256] == [torch.bfloat16]
    for retain in [True, True, False]:
        assert_close(torch.autograd.grad(y, [x, w], retain_graph=retain), expected)
    y = run(x, w, target)
    assert 48 * 256 * 2 not in allocations(y.backward)


NORMS = {
    "batch": lambda x, w, b, *statistics: F.batch_norm(x, *statistics, w, b, training=True),
    "untracked": lambda x, w, b, *_: F.batch_norm(x, None, None, w, b, training=True),
    "group": lambda x, w, b, *_: F.group_norm(x, 2, w.to(x.dtype), b.to(x.dtype)),
    "layer": lambda x, w, b, *_: F.layer_norm(x.permute(0, 2, 3, 1), [8], w, b),
}


@pytest.mark.parametrize(
    ("norm", "activation", "dtype"),
    [
        ("batch", F.silu, torch.float32),
        ("batch", torch.nn.Hardswish(inplace=True), torch.bfloat16),
        ("batch", F.relu6, torch.bfloat16),
        ("batch", F.relu_, torch.float32),
        ("batch", F.relu, torch.bfloat16),
        ("untracked", F.relu, torch.float32),
        ("group", F.silu, torch.float32),
        ("layer", F.gelu, torch.float32),
    ],
)
def test_a_norm_s_result_is_computed_again_for_its_activation_s_gradient(
    norm, activation, dtype, device, reports
):
    def block(*args):
        return activation(NORMS[norm](*args)).sum((2, 3))

    layout = torch.contiguous_format if norm == "group" else torch.channels_last
    x = torch.randn(4, 8, 6, 6, device=device).to(dtype, memory_format=layout).requires_grad_()
    w, b = (torch.randn(8, device=device, requires_grad=True) for _ in range(2))
    found = []
    for run in (compiled(block), block):
        y = run(x, w, b, *(statistics := [torch.ones(8, device=device) for _ in range(2)]))
        if run is not block:
            large = [each.data_ptr() for each in y.grad_fn.saved_tensors if each.numel() == x.numel()]
            assert large == [x.data_ptr()]
            # The forward pass has no use for the arithmetic.
            assert not reports.fused["sub"]
        found.append([y, statistics, torch.autograd.grad(y.square().sum(), [x, w, b])])
    tolerance = 1e-4 if dtype is torch.float32 else 2e-2
    assert_close(*found, rtol=tolerance, atol=10 * tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_result_that_takes_no_part_costs_no_tensor_of_zeros(mode, dynamic, device, reports):
    def loss_and_logits(x, w):
        logits = x @ w
        return logits.logsumexp(-1).sum(), logits, w * 2

    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(48, 4), (4, 256)])
    run = torch.compile(loss_and_logits, backend="hotfuse", mode=mode, dynamic=dynamic)
    for used in [[0], [0], [0], [0, 1], [2], [1], [0]]:
        found = []
        for each in (run, loss_and_logits):
            results = each(x, w)
            total = sum(results[number].square().sum() for number in used)
            found.append([g.clone() for g in torch.autograd.grad(total, [x, w], materialize_grads=True)])
        assert_close(*found, rtol=1e-4, atol=1e-2)
    if mode == "default":
        assert allocations(run(x, w)[0].backward).count(48 * 256 * 4) == 1


@pytest.mark.parametrize(("side", "dtype"), [(15, torch.uint8), (17, torch.int16), (182, torch.int32)])
def test_a_max_pool_saves_its_positions_in_the_narrowest_integers(side, dtype, device, reports):
    def pooled(x):
        return F.max_pool2d(x, 3, 2, 1)

    x = torch.arange(2.0 * side * side, device=device).view(1, 2, side, side).requires_grad_()
    y = compiled(pooled)(x)
    assert [each.dtype for each in y.grad_fn.saved_tensors] == [dtype]
    assert_close(*(torch.autograd.grad(each.sum(), x) for each in (y, pooled(x))))


def test_a_softmax_in_f32_saves_its_narrow_scores(device, reports):
    def attention(q, k, v):
        return F.softmax(q @ k * 0.5, -1, dtype=torch.float32).to(v.dtype) @ v

    inputs = [
        torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in [(48, 4), (4, 64), (64, 4)]
    ]
    y = compiled(attention)(*inputs)
    assert {each.dtype for each in y.grad_fn.saved_tensors} == {torch.bfloat16}
    assert_close(
        *(torch.autograd.grad(each.sum(), inputs) for each in (y, attention(*inputs))), rtol=2e-2, atol=5e-2
    )


def test_a_saved_tensor_that_another_owner_can_see_is_left_alone(reports):
    def function(x, w):
        y = x @ w
        return noted(x).sin() @ w + y.sin() @ w + y[:, :2].cos().sum() + (z := w @ x).sin() @ w, z

    x, w = (torch.randn(4, 4, requires_grad=True) for _ in range(2))
    found = []
    for run in (compiled(function), function):
        total, z = run(x, w)
        found.append([torch.autograd.grad(total.sum(), [x, w]), z, KEPT.pop()])
    assert_close(*found)


def test_a_cache_is_written_only_at_its_new_positions(device, reports):
    def step(cache, position, key, query):
        cache.index_copy_(1, position, key * 2)
        return cache @ query

    cache, key, query = (torch.randn(shape, device=device) for shape in [(2, 512, 16), (2, 1, 16), (16, 1)])
    twin, run = cache.clone(), compiled(step)
    for position in torch.tensor([[3], [511], [3]], device=device):
        assert_close([run(cache, position, key, query), cache], [step(twin, position, key, query), twin])
    assert max(allocations(lambda: run(cache, position, key, query))) < cache.nbytes
