"""The back end on what models do besides computing: mutation, aliasing, changing sizes, and what we lack."""

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch.testing import assert_close

from hotfuse import _native


def check(function, *inputs, **options):
    """Compares the results, and the inputs afterwards."""
    ours, theirs = ([x.clone() if torch.is_tensor(x) else x for x in inputs] for _ in range(2))
    assert_close(
        torch.compile(function, backend="hotfuse", **options)(*ours), function(*theirs), check_stride=True
    )
    assert_close(ours, theirs)


def test_an_update_in_place_is_one_region_with_no_copy(device, reports):
    def update(w, m, g):
        m.mul_(0.9).add_(g)
        return w.sub_(m, alpha=0.1).sum()

    check(update, *torch.randn(3, 5, 4, device=device))
    assert (reports.regions, reports.fused["copy_"], reports.left) == (1, 2, {})


def old_value_read_by_a_later_product(a, b):
    old = a.clone()
    a.add_(1)
    return (a @ b) @ old.T


def input_read_between_its_new_value_and_the_store(a, b):
    new = a * 2
    product = (new @ b) @ a
    a.copy_(new)
    return product


def swapped(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return a - b


def written_from_its_own_transpose(a, b):
    a.copy_(a.T * 2 + b)
    return a[1]


def written_in_part(a, b):
    a[1:3].mul_(b[0])
    a.diagonal().add_(1)
    return b + 1


def read_through_a_view_that_we_lack(a, b):
    diagonal = a.diagonal()
    product = ((a + 1) @ b) * diagonal
    a.add_(1)
    return product


@pytest.mark.parametrize(
    "function",
    [
        old_value_read_by_a_later_product,
        input_read_between_its_new_value_and_the_store,
        swapped,
        written_from_its_own_transpose,
        written_in_part,
        read_through_a_view_that_we_lack,
    ],
)
def test_an_input_changes_only_after_its_old_value_was_read(function, reports):
    check(function, *torch.randn(2, 4, 4))


def test_inputs_that_alias_each_other_see_each_other_s_changes(reports):
    def shift(a, b):
        a.add_(1)
        return a + b

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_close(torch.compile(shift, backend="hotfuse")(ours[1:], ours[:-1]), shift(theirs[1:], theirs[:-1]))
    assert_close(ours, theirs)


UPDATES = {
    "plain": lambda a: a.add_(1),
    "data": lambda a: a.data.add_(1),
    "list": lambda a: torch._foreach_add_([a], 1),
    "list_of_data": lambda a: torch._foreach_add_([a.data], 1),
    "batch_norm": lambda a: F.batch_norm(torch.eye(4), a, torch.ones(4), training=True),
    "built_in_batch_norm": lambda a: torch.batch_norm(
        torch.eye(4), None, None, torch.ones(4), a, True, 0.1, 1e-5, False
    ),
    "instance_norm": lambda a: F.instance_norm(torch.eye(4)[None], a, torch.ones(4)),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_counts_a_version_only_where_eager_does(name, reports):
    ours, theirs = torch.ones(4), torch.ones(4)
    torch.compile(lambda a: (UPDATES[name](a), a * 2), backend="hotfuse")(ours)
    UPDATES[name](theirs)
    assert ours._version == theirs._version
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["data", "batch_norm"])
@torch.inference_mode()
def test_an_inference_tensor_takes_an_update_that_counts_no_version(name):
    ours, theirs = torch.ones(4), torch.ones(4)
    torch.compile(lambda a: (UPDATES[name](a), a * 2), backend="hotfuse")(ours)
    UPDATES[name](theirs)
    assert_close(ours, theirs)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_a_compiled_batch_norm_leaves_an_earlier_eager_one_its_gradient(mode, device, reports):
    x, found = torch.randn(4, 3, 5, device=device, requires_grad=True), []
    for wrap in [lambda norm: norm, lambda norm: torch.compile(norm, backend="hotfuse", mode=mode)]:
        norm = torch.nn.BatchNorm1d(3, device=device)
        loss = (norm(x).sin() + wrap(norm)(x * x).cos()).sum()
        found.append([*torch.autograd.grad(loss, [x, *norm.parameters()]), *norm.buffers()])
    assert_close(*found)


@pytest.mark.parametrize("name", UPDATES)
def test_inputs_may_overlap_in_another_way_at_each_call(name, reports):
    def shift(a, b):
        UPDATES[name](a)
        return b * 2

    compiled = torch.compile(shift, backend="hotfuse")
    for start in [4, 2, 0, 4]:
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        assert_close(compiled(ours[:4], ours[start:][:4]), shift(theirs[:4], theirs[start:][:4]))
        assert_close(ours, theirs)


def test_outputs_alias_as_they_do_in_eager(reports):
    def outputs(x):
        y = x * 2
        return y, y.t().t(), y.detach(), y.clone(), x[0]

    x = torch.randn(3, 4, requires_grad=True)
    y, view, detached, copy, row = torch.compile(outputs, backend="hotfuse")(x)
    assert y.data_ptr() == view.data_ptr() == detached.data_ptr() != copy.data_ptr()
    assert row.data_ptr() == x.data_ptr() and view.requires_grad and not detached.requires_grad
    (view + copy).sum().backward()
    assert_close(x.grad, torch.full_like(x, 4))


def test_what_we_lack_stays_with_pytorch_and_the_log_says_so(device, reports):
    def mixed(x, index):
        y = (x * 2).kthvalue(2).values.index_fill(0, index, 1) + torch.tensor(3.0)
        return torch.fft.rfft(y).abs() + 1, (index.cfloat() * 2).abs().exp(), (y * 9).to(torch.int8)

    check(mixed, torch.randn(5, 8, device=device), torch.tensor([3, 0], device=device))
    assert {"kthvalue", "_fft_r2c"} <= reports.left.keys()
    assert "left to PyTorch" in reports.lines[0] and "mul (a dtype" in reports.lines[0]
    assert reports.fused["exp"] == 1


def test_a_region_with_no_input_runs_on_its_outputs_device(device, reports):
    check(
        lambda x: torch.searchsorted(torch.arange(3, device=x.device) * 2.0, x), torch.randn(6, device=device)
    )
    assert reports.fused == {"arange": 1, "mul": 1}


def test_symbolic_sizes_are_evaluated_for_each_call(device, reports):
    def pooled(x):
        flat = x.reshape(x.shape[0] * 2, -1)
        return (flat[1:] @ flat.T).sum(0) / x.shape[0] + torch.arange(flat.shape[0], device=x.device)

    for shape in [(3, 4), (5, 8), (3, 4), (2, 6)]:
        check(pooled, torch.randn(shape, device=device), dynamic=True)
    assert len(reports.lines) == 3 and not reports.left_needlessly()


def test_numbers_that_change_compile_no_kernel(reports):
    def scaled(x, count, rate):
        return x * count + rate * x

    check(scaled, torch.randn(8), 2, 0.5, dynamic=True)
    compiled = _native.counters("cpu")[1]
    check(scaled, torch.randn(8), 7, 0.25, dynamic=True)
    assert _native.counters("cpu")[1] == compiled


def test_sizes_that_depend_on_data_stay_with_pytorch(reports):
    def positives(x):
        return (x[x > 0] * 2).sum() + x * x.argmax().item()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        for _ in range(2):
            check(positives, torch.randn(9), fullgraph=True)


def test_a_condition_runs_its_branches_in_pytorch(reports):
    def branched(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    for sign in [1, -1]:
        check(branched, sign * torch.rand(4))


def test_a_result_that_is_not_laid_out_as_recorded_is_read_rightly(reports):
    @torch.library.custom_op("hotfuse_tests::transposed_copy", mutates_args=())
    def transposed_copy(x: torch.Tensor) -> torch.Tensor:
        return x.T.contiguous().T

    transposed_copy.register_fake(torch.empty_like)
    x = torch.randn(3, 4)
    assert_close(torch.compile(lambda x: transposed_copy(x) + x, backend="hotfuse")(x), x + x)
    check(lambda x: transposed_copy(x)[1:, 1:].T @ x.exp()[1:].unbind(1)[2][:, None], x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_tensor_whose_values_the_backward_pass_does_not_read_is_not_saved(dynamic, reports):
    def loss(x, weight, target):
        pooled = F.max_pool2d(F.avg_pool2d(x @ weight, 2), 2)
        return F.nll_loss(pooled * 2, target)

    x, weight = torch.randn(3, 5, 8, 7), torch.randn(7, 12, requires_grad=True)
    target = torch.randint(5, (3, 2, 3))
    ours = torch.compile(loss, backend="hotfuse", dynamic=dynamic)(x, weight, target)
    saved = [tensor.shape for tensor in ours.grad_fn.saved_tensors]
    assert_close(*(torch.autograd.grad(y, weight) for y in (ours, loss(x, weight, target))))
    # The product's left side, the pool's indices, the target, and the loss's divisor.
    assert sorted(shape.numel() for shape in saved) == [1, 18, 90, 840]
    assert not reports.left_needlessly(), reports.lines


def test_a_graph_can_be_retained_after_a_step_that_did_not_retain_it(reports):
    f, x = (
        torch.compile(lambda x: (x @ x).sin().sum(), backend="hotfuse"),
        torch.randn(3, 3, requires_grad=True),
    )
    (once,), y = torch.autograd.grad(f(x), x), f(x)
    y.backward(retain_graph=True)
    y.backward()
    assert_close(x.grad, 2 * once)


def test_a_long_chain_is_cut_into_regions(reports):
    def chain(x):
        for _ in range(150):
            x = x * 0.99 + 1
        return x

    check(chain, torch.randn(8))
    assert reports.regions == 2


def test_checkpointing_and_a_function_of_the_user_s_compile_whole(reports):
    class Halved(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            return g / 2

    def block(x):
        y = torch.utils.checkpoint.checkpoint(lambda x: F.logsigmoid(x.T).tanh(), x, use_reentrant=False)
        return Halved.apply(y).sum()

    x = torch.randn(3, 4, requires_grad=True)
    ours = torch.compile(block, backend="hotfuse", fullgraph=True)
    assert_close(*(torch.autograd.grad(each(x), x) for each in (ours, block)))
    assert not reports.left


class Product(torch.autograd.Function):
    """Its gradients are of three kinds: computed, of a shape to be summed down, and none."""

    @staticmethod
    def forward(ctx, a, b, scale, c):
        ctx.save_for_backward(a, b)
        return a * b * scale + c + (a is b)

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g * b, (3 * g * a).expand(2, *g.shape), None, None


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(a, b):
        return a + b

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g):
        return g, g


REPEATS = {
    "twice": lambda x, y: Product.apply(x, x, 2, y),
    "last_gets_none": lambda x, y: Product.apply(x, y, 2, x),
    "thrice": lambda x, y: Product.apply(z := x * y, z, 2, z),
    "one_gradient_for_both": lambda x, y: Sum.apply(x, x) * Sum.apply(y, y),
    "in_a_checkpoint": lambda x, y: torch.utils.checkpoint.checkpoint(
        lambda z: Product.apply(z, z, 2, y) * Sum.apply(y, y), x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", REPEATS)
def test_a_function_that_is_given_one_tensor_twice_gives_it_both_gradients(name, dynamic, reports):
    function, found = REPEATS[name], []
    x, y = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    # Later releases break the graph there.
    is_whole = torch.__version__.startswith("2.11.")
    for each in [torch.compile(function, backend="hotfuse", fullgraph=is_whole, dynamic=dynamic), function]:
        for inputs in [(x, y), (x, x)]:
            z = each(*inputs)
            found.append([z, *torch.autograd.grad(z.sum(), [x, y], materialize_grads=True)])
    assert_close(found[:2], found[2:])
    assert reports.regions or not is_whole


def test_a_growing_cache_soon_plans_nothing_and_keeps_the_rest_fused(device, reports):
    def step(x, cache, table):
        for _ in range(4):
            x = F.silu(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1)) + x
        length = cache.shape[1]
        x = x * table[length : length + 1] + torch.arange(length, length + 1, device=x.device) / length
        cache = torch.cat([cache, x], 1)
        return ((x @ cache.mT).softmax(-1) @ cache).tanh(), cache

    run, table = torch.compile(step, backend="hotfuse", dynamic=True), torch.randn(300, 8, device=device)
    engine, counts = "cpu" if device == "cpu" else "cuda:0", []
    for batch in [3, 5]:
        x, cache = (torch.randn(batch, length, 8, device=device) for length in (1, 9))
        for _ in range(140):
            assert_close(found := run(x, cache, table), step(x, cache, table), rtol=1e-4, atol=1e-4)
            x, cache = found
            counts.append((_native.counters(engine), len(reports.lines)))
    for (before, lines), (after, later_lines) in [(counts[8], counts[139]), (counts[141], counts[-1])]:
        assert after[:2] == before[:2] and after[2] > before[2] and later_lines == lines


def test_inference_with_more_sizes_than_are_kept_plans_only_for_those_that_stay(monkeypatch, reports):
    monkeypatch.setattr("hotfuse._compile.sizes._MOST_FUNCTIONS", 8)
    run = torch.compile(lambda x: (x * 2).softmax(-1), backend="hotfuse", dynamic=True)
    for size in [*range(10, 40)] * 3 + [50] * 63:
        assert_close(run(x := torch.randn(size)), (x * 2).softmax(-1))
    assert len(reports.lines) == 9 and "keeps changing" in reports.lines[-1]
    run(torch.randn(50))
    assert len(reports.lines) == 10 and reports.lines[-1].endswith("left to PyTorch: nothing")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_float_that_changes_is_a_scalar_of_the_region_that_reads_it(dtype, device, reports):
    def function(x, eps, rate):
        return (rate * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) - eps) / rate

    run = torch.compile(function, backend="hotfuse", dynamic=True)
    x = torch.randn(3, 8, device=device, dtype=dtype, requires_grad=True)
    for eps, rate in [(0.1, 3.0), (0.7, -1.5)]:
        found = [[y := each(x, eps, rate), *torch.autograd.grad(y.sum(), x)] for each in (run, function)]
        assert_close(*found, **({"rtol": 2e-2, "atol": 2e-2} if dtype is torch.bfloat16 else {}))
    # The floats that the backward pass reads are cast in a region on the host.
    on_host = device == "cuda" and dtype is not torch.float64
    assert reports.regions == 2 + on_host and not reports.left, reports.lines


def test_a_repeat_is_computed_once_unless_its_numbers_only_look_equal(reports):
    def function(x):
        zeros = 1 / (x.detach() * 0.0), 1 / (x.detach() * -0.0)
        return x.exp() + x.exp(), *zeros, x.sin(), x.sin(), x.sort()[0], x.sort()[0]

    results = torch.compile(function, backend="hotfuse")(x := torch.ones(3, requires_grad=True))
    assert_close(results, function(x))
    assert reports.fused["exp"] == 1 and len({y.data_ptr() for y in results}) == len(results)
