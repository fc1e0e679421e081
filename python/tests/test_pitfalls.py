"""Views, updates and histories that PyTorch's own tracers would get wrong, and that must be as in eager."""

import operator

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, both_ways, check, compiled, gradients, leaf
from programs import Reversed
from torch.autograd import forward_ad
from torch.testing import assert_close

import hotfuse as hf


def test_a_compiled_function_keeps_forward_mode_tangents():
    function = compiled(lambda x: x.sin() * 2)
    function(torch.zeros(2))
    with forward_ad.dual_level():
        y = function(forward_ad.make_dual(torch.zeros(2), torch.ones(2)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [2, 2]


def test_an_explicit_offset_counts_from_the_memory_of_each_call_s_input():
    def body(x):
        return x.as_strided([2, 2], [1, 2], 0) * 2

    function, memory = compiled(body), torch.arange(8.0)
    for x in [memory[:4], memory[3:7]]:
        assert_close(function(x), body(x))


def updates_a_scalar(x, y):
    x.add_(y)
    return y * 2


def returns_an_input_updated_without_gradient(x, y):
    with torch.no_grad():
        y /= 3
    x -= 2 * y
    return y


def uses_a_view_taken_without_gradient(x, y):
    with torch.no_grad():
        view = y[1:]
    return view[1:], view.sin()


def returns_a_piece_of_an_updated_input(x, y):
    x.copy_(y)
    return x.chunk(2)[-1].reshape(-1), x.unbind()[0]


def broadcasts_along_an_axis_of_one(x, y):
    return F.l1_loss(*torch.broadcast_tensors(x[:, :, :1], y.T[:1]), reduction="none")


def gives_a_detached_input_a_gradient(x, y):
    detached = y.detach()
    detached.copy_(x * 2)
    return detached, detached[1:]


def gives_a_detached_result_a_gradient(x, y):
    result = y * 3
    detached = result.detach()
    detached -= x
    return detached, result


def returns_a_view_of_a_detached_result(x, y):
    result = x * y
    return result.detach()[1:], result.detach().unbind()[0], result


def returns_a_view_and_its_detached_twin(x, y):
    result = x * y
    return result.detach().t(), result.t(), result[1:], result[1:].detach()


def fills_an_expanded_input(x, y):
    x.expand_as(y).fill_(1)
    return x + y


def clears_a_transposed_input(x, y):
    return x.zero_() + 1


@both_ways
@pytest.mark.parametrize(
    ("body", "x", "y"),
    [
        (updates_a_scalar, torch.tensor(1.0, dtype=torch.float64), torch.tensor(2.0)),
        (returns_an_input_updated_without_gradient, torch.arange(3.0), leaf(1)),
        (uses_a_view_taken_without_gradient, torch.ones(1), leaf(4)),
        (returns_a_piece_of_an_updated_input, torch.ones(4), leaf(4)),
        (broadcasts_along_an_axis_of_one, torch.ones(1, 3, 1), torch.ones(5, 2)),
        (gives_a_detached_input_a_gradient, leaf(3), leaf(3)),
        (gives_a_detached_result_a_gradient, leaf(3), leaf(3)),
        (returns_a_view_of_a_detached_result, leaf(3), leaf(3)),
        (returns_a_view_and_its_detached_twin, leaf(2, 2), leaf(2, 2)),
        (fills_an_expanded_input, torch.tensor([torch.inf, 1e10]), torch.ones(1, 2)),
        (fills_an_expanded_input, torch.tensor([True, False]), torch.ones(2)),
        (clears_a_transposed_input, torch.ones(2, 3, 4).permute(2, 0, 1), torch.ones(1)),
    ],
)
def test_what_pytorch_s_tracers_would_get_wrong(wrap, body, x, y):
    check(wrap, body, x, y)


def test_a_view_that_is_left_to_pytorch_stays_detached():
    check(compiled, lambda x: (y := x * 2, y.detach().unfold(0, 2, 2)), leaf(4))


@both_ways
def test_a_result_requires_a_gradient_though_it_passes_none_on(wrap):
    class Blocked(Reversed):
        @staticmethod
        def backward(ctx, g):
            return None

    x = leaf(3)
    y = wrap(lambda x: Blocked.apply(x) * 2 + 1)(x * 1)
    assert_same([y], [x * 2 + 1])
    assert gradients([y], [x]) == [None]


@both_ways
@pytest.mark.filterwarnings("ignore:Error detected in")
def test_an_update_of_a_saved_value_leaves_the_results_and_the_other_gradients(wrap):
    def body(x):
        return x * 3, x.tanh().mul_(2)

    ours, theirs = wrap(body)(x := leaf(3)), body(x)
    assert_same(ours, theirs)
    assert_close(gradients(ours[:1], [x]), gradients(theirs[:1], [x]))


def updates_the_base_of_a_row(x):
    row = x.unbind()[0]
    x.mul_(2)
    return row, x


def updates_the_base_of_an_untracked_view(x):
    with torch.no_grad():
        view = x[1:]
    x.mul_(2)
    return view, x


def updates_the_base_of_a_view_beside_a_function(x):
    view, x = updates_the_base_of_an_untracked_view(x)
    return view, x, Reversed.apply(x)


@both_ways
@pytest.mark.parametrize(
    "body",
    [
        updates_the_base_of_a_row,
        updates_the_base_of_an_untracked_view,
        updates_the_base_of_a_view_beside_a_function,
    ],
)
def test_a_view_that_autograd_cannot_follow_has_values_and_refuses_a_gradient(wrap, body):
    x = leaf(3, 2)
    ours, theirs = wrap(body)(x * 1), body(x * 1)
    assert_same(ours, theirs)
    for results in [ours, theirs]:
        with pytest.raises(RuntimeError, match="modified inplace"):
            gradients(results[:1], [x])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool])
@pytest.mark.parametrize(
    "part",
    [lambda x: x[1], lambda x: x.diagonal(), lambda x: x[0, 1:].expand(2, 2, 4)[1, :, ::2]],
    ids=["row", "diagonal", "expanded_again"],
)
def test_a_part_of_an_expanded_tensor_can_be_updated(part, dtype):
    def body(x, y):
        expanded = (copy := x.clone()).expand(2, 3, 4)
        part(expanded).mul_(y)
        return copy, expanded.clone()

    x, y = (each.to(dtype) for each in (torch.arange(12).view(3, 4), torch.tensor(2)))
    check(hf.fuse, body, *(each.requires_grad_(dtype.is_floating_point) for each in (x, y)))


@pytest.mark.parametrize(
    "fill",
    [
        lambda counts, x: operator.setitem(counts, (..., -1), x.sum()),
        lambda counts, x: counts[:, -1].fill_(x.sum()),
        lambda counts, x: counts.masked_fill_(torch.arange(2) > 0, x.sum()),
    ],
    ids=["setitem", "fill_", "masked_fill_"],
)
def test_integers_that_are_filled_from_a_tracked_tensor_have_no_gradient(fill):
    hf.fuse(fill)(counts := torch.zeros(2, 2, dtype=torch.uint8), torch.ones(3, requires_grad=True))
    assert counts.tolist() == [[0, 3], [0, 3]] and not counts.requires_grad


@both_ways
def test_a_batch_norm_s_gradient_does_not_depend_on_the_stride_of_an_axis_of_one(wrap):
    def norm(x):
        return F.batch_norm(x, None, None, training=True)

    # Eager's own gradient is wrong in this layout.
    odd = torch.randn(108).as_strided([1, 4, 3, 9], [4, 1, 36, 4]).requires_grad_()
    assert_close(gradients([wrap(norm)(odd)], [odd]), gradients([norm(odd.contiguous())], [odd]))


@pytest.mark.parametrize("block", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_an_error_in_a_graph_that_runs_in_eager_leaves_its_block(block):
    def body(x):
        with block():
            return x.long().mul_(0.5)

    with pytest.raises(RuntimeError, match="can't be cast") as caught:
        compiled(body)(torch.ones(2))
    assert caught.traceback and torch.is_grad_enabled()
    assert not torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")


@both_ways
def test_a_refusal_is_eager_s_even_where_the_result_is_not_used(wrap):
    def body(x):
        x.long().mul_(0.5)
        return x + 1

    with pytest.raises(RuntimeError, match="can't be cast"):
        wrap(body)(torch.ones(2))


@both_ways
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "trilinear"])
def test_a_resized_image_of_few_channels_stays_channels_last(wrap, mode, device):
    image = leaf(2, *[4] * (3 if mode == "trilinear" else 2), 3, device=device).movedim(-1, 1)
    check(wrap, lambda x: F.interpolate(x, 5, mode=mode), image)


@pytest.mark.parametrize(
    ("mode", "shape", "factor"),
    [("linear", [7], 1.05), ("bilinear", [7, 30], 1.13), ("nearest", [7, 7], 2.13)],
)
def test_a_compiled_resize_is_eager_s_where_a_length_stays_or_doubles(mode, shape, factor, device):
    image = leaf(1, 2, *shape, device=device)
    check(compiled, lambda x: F.interpolate(x, scale_factor=factor, mode=mode) * 2, image)


def test_a_compiled_resize_works_under_vmap_and_on_an_image_that_later_changes_shape():
    def reshaped_later(x):
        image = x * 1
        resized = F.interpolate(image, scale_factor=2.0)
        return resized, image.unsqueeze_(0).transpose_(1, 3).transpose_(2, 3).sum()

    check(compiled, reshaped_later, torch.randn(3, 4, 6))
    batch, mapped = torch.randn(2, 2, 4, 6, 3).movedim(-1, 2), torch.vmap(lambda x: F.interpolate(x, 8))
    assert_close(compiled(mapped)(batch), mapped(batch))
