"""Indices and masks whose values eager would read, and writes that share memory with their operands."""

import pytest
import torch
from torch.testing import assert_close

import hotfuse as hf


def assigned(x, index, value):
    y = x * 2
    y[index] = value
    return y


def through_a_view(x, i, v):
    y = x * 2
    row, other = y[:, i[0]], y[1]
    row.mul_(v)
    other.add_(1)
    return y * 1, row * 1


def at_an_index_that_changes(x, i, v):
    at = i[0].clone()
    y = x * 2
    row = y[at]
    at += 1
    row[1:] += v
    return y


def masked_in_a_view(x, i, v):
    y = x * 2
    y[1][x[0] > 0] = v
    return y


BODIES = {
    "first_axis": lambda x, i, v: x[i[0]] * v,
    "two_axes": lambda x, i, v: x[None, i[0], ..., i[1].short()] * v,
    "beside_a_tensor": lambda x, i, v: x[i[0], :, i] * v,
    "beside_a_list": lambda x, i, v: x[[1, 0], None, i[1]] * v,
    "select": lambda x, i, v: x.select(-1, i[1]) * v,
    "assigned": lambda x, i, v: assigned(x, i[0], v),
    "assigned_in_part": lambda x, i, v: assigned(x, (slice(1, None), i[1]), x[0, 0] * v),
    "through_a_view": through_a_view,
    "at_an_index_that_changes": at_an_index_that_changes,
    "index_fill": lambda x, i, v: x.index_fill(-2, i[[0, 1, 0]] % 4, v),
    "index_fill_": lambda x, i, v: (x * 2).index_fill_(0, index=i[:1] % 3, value=v.double()),
    "repeat_interleave": lambda x, i, v: x[1:].repeat_interleave((i > 0) * 3, 0, output_size=3) * v,
    "mask": lambda x, i, v: assigned(x, x > 0, v),
    "mask_of_rows": lambda x, i, v: assigned(x, x[..., 0] > 0, x[0, 0] * v),
    "mask_of_columns": lambda x, i, v: assigned(x, (slice(None), x[0, :, 0] > 0), x[:, :1] * v),
    "masked_in_a_view": masked_in_a_view,
    "mask_that_accumulates": lambda x, i, v: x.index_put([x > 0], v, accumulate=True),
}


@pytest.mark.parametrize("name", BODIES)
def test_values_and_two_orders_of_gradient_are_eager_s_at_each_new_index(name, device):
    def outcome(function, i):
        results = function(x, i, v)
        loss = sum((y**3).sum() for y in (results if isinstance(results, tuple) else [results]))
        first = torch.autograd.grad(loss, [x, v], create_graph=True)
        return results, first, torch.autograd.grad(sum(g.sin().sum() for g in first), [x, v])

    x = torch.randn(3, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    v = torch.tensor(0.7, dtype=torch.float64, device=device, requires_grad=True)
    fused = hf.fuse(BODIES[name])
    for i in torch.tensor([[2, -1], [-3, 2]], device=device):
        assert_close(outcome(fused, i), outcome(BODIES[name], i))


def test_a_cache_is_written_at_a_position_and_a_result_there_is_a_view_of_it(device):
    def step(cache, position, new):
        cache[:, position] = new
        position += 1
        return cache[:, position - 1][1:]

    found = []
    for function in (hf.fuse(step), step):
        cache, position = torch.zeros(2, 4, 3, device=device), torch.tensor(1, device=device)
        rows = [function(cache, position, torch.full([2, 3], n, device=device)) for n in (1.0, 2.0)]
        rows[0].add_(10)
        found.append((cache, position, rows))
    assert_close(*found)


def test_a_position_in_a_result_shares_that_result_s_memory():
    whole, row = hf.fuse(lambda x, i: (y := x * 2, y[i]))(torch.ones(3, 2), torch.tensor(1))
    row.zero_()
    assert whole[:, 0].tolist() == [2, 0, 2]


def test_repeats_must_add_up_to_the_output_s_size():
    function = hf.fuse(lambda repeats: torch.repeat_interleave(repeats, output_size=4))
    assert function(torch.tensor([0, 3, 0, 1, 0])).tolist() == [1, 1, 1, 3]
    for bad in ([0, 3, 0, 0, 0], [0, 3, 0, 1, 1], [2, -1, 3, 0, 0]):
        with pytest.raises(hf.Error, match=r"add up to|not from 0"):
            function(torch.tensor(bad))


OVERLAPS = {
    "index_add_": (lambda x, i: x.index_add_(0, i, x[:3]), True),
    "index_copy_": (lambda x, i: x[:3].index_copy_(0, i, x[:3]), True),
    "scatter_": (lambda x, i: x.scatter_(0, i, x[1:]), True),
    "assigned": (lambda x, i: x.__setitem__(i, x[:3]), True),
    "shifted": (lambda x, i: x[1:].add_(x[:-1]), True),
    "transposed": (lambda x, i: x.view(10, 10).copy_(x.view(10, 10).T), True),
    "itself": (lambda x, i: x.mul_(x), False),
    "apart": (lambda x, i: x[3:].index_add_(0, i, x[:3]), False),
    "not_dense": (lambda x, i: x[::2].add_(x[1::2]), False),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_an_operand_may_overlap_what_is_written_just_where_eager_lets_it(name):
    body, is_refused = OVERLAPS[name]
    i = torch.tensor([2, 0, 1])
    if not is_refused:
        assert_close(hf.fuse(body)(torch.arange(100.0), i), body(torch.arange(100.0), i))
    for function in (hf.fuse(body), body) if is_refused else ():
        with pytest.raises(RuntimeError, match="single memory location"):
            function(torch.arange(100.0), i)
