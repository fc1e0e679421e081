"""A body's effects on its arguments, and results that share memory."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from compare import both_ways, check, leaf
from test_arrays import LIBRARIES, MUTABLE, host
from torch.testing import assert_close

import hotfuse as hf

X = np.arange(24, dtype="float32").reshape(4, 6) - 7


def whole(p, g):
    p -= 0.5 * g
    return p


def in_parts(p, g):
    p[0] = g[1]
    p[1:, ::2] *= 2
    p[..., -1] = 3
    p[2, 3] += g.sum()
    return p + 0


def through_views(p, g):
    row, columns, flat = p[1], p.T, p.reshape(-1)
    columns[2] += 1
    flat[::5] -= g[0, 0]
    row *= row
    return row * 1, columns[1:3]


def through_a_second_name(p, g):
    y = p * 2
    z, part = y, y[:2]
    z += g
    return y, part


def swapping(p, g):
    first = p[0, 0]
    p[0, 0] = p[1, 1]
    p[1, 1] = first
    total = kept = p.sum()
    total += 1
    return total * 1, kept * 1


@pytest.mark.parametrize("library", MUTABLE)
@pytest.mark.parametrize("body", [whole, in_parts, through_views, through_a_second_name, swapping])
def test_an_update_in_place_is_the_library_s(library, body):
    fused, make = hf.fuse(body), LIBRARIES[library]()
    for _ in range(2):
        seen = []
        for function in [fused, body]:
            p, g = make(X), make(X[::-1].copy())
            results = function(p, g)
            results = [*results] if isinstance(results, tuple) else [results]
            assert (results[0] is p) == (body is whole)
            # A result that shares memory with the first, or with an argument, shows this too.
            p += 100
            results[0] += 1000
            seen.append(list(map(host, [p, g, *results])))
        np.testing.assert_equal(*seen)


@pytest.mark.parametrize("library", MUTABLE)
def test_an_update_keeps_the_dtype_and_refuses_a_float_for_an_integer(library):
    make, step = LIBRARIES[library](), hf.fuse(whole)
    p = make(X.astype("float16"))
    step(p, make(X))
    np.testing.assert_array_equal(host(p), (X / 2).astype("float16"), strict=True)
    with pytest.raises(hf.Error, match="cannot be written|can't be cast"):
        step(make(X.astype("int32")), make(X))


@pytest.mark.parametrize("library", MUTABLE)
def test_arguments_that_share_memory(library):
    @hf.fuse
    def step(p, g):
        p += 1
        return g * 1

    x = LIBRARIES[library]()(X)
    np.testing.assert_array_equal(host(step(x, x)), X + 1)
    np.testing.assert_array_equal(host(step(x[:, :3], x[:, 3:])), X[:, 3:] + 1)
    before = host(x).copy()
    with pytest.raises(hf.Error, match="shares memory"):
        step(x[:, :3], x[:, 2:5])
    np.testing.assert_array_equal(host(x), before)


def test_an_argument_that_is_updated_may_be_the_output_too():
    p = X.copy()
    assert hf.fuse(whole)(p, X, out=p) is p
    np.testing.assert_array_equal(p, X / 2)


def test_what_cannot_be_updated():
    with pytest.raises(hf.Error, match="read-only"):
        hf.fuse(whole)(np.broadcast_to(X * 1, X.shape), X)
    with pytest.raises(hf.Error, match="a view or a copy"):
        hf.fuse(through_views)(np.asfortranarray(X), X)
    p = LIBRARIES["jax"]()(X)
    np.testing.assert_array_equal(hf.fuse(whole)(p, p), X / 2)
    np.testing.assert_array_equal(p, X)
    with pytest.raises(hf.Error, match="cannot be changed"):
        hf.fuse(in_parts)(p, p)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_change_to_a_dict_or_a_list_is_made_at_each_call(make):
    traces = []

    @hf.fuse
    def step(state, history, g):
        traces.append(1)
        state["m"] = state["m"] + g
        state["parts"][0] = state.pop("extra", g) * 2
        state["rate"] *= 0.5
        history[:] = [history[-1], g]
        return state

    parts, history, g = [make(X)], [make(X), make(X)], make(X)
    state = collections.OrderedDict(m=make(X), parts=parts, rate=1.0, extra=make(X + 1))
    for count in [2, 3, 4]:
        assert step(state, history, g := g * 1) is state and history[1] is g
        np.testing.assert_array_equal(state["m"], X * count)
        np.testing.assert_array_equal(parts[0], (X + (count == 2)) * 2)
    assert list(state) == ["m", "parts", "rate"] and state["rate"] == 0.125 and len(traces) == 2


def test_nothing_changes_when_the_body_raises():
    @dataclasses.dataclass
    class State:
        m: torch.Tensor

    @hf.fuse
    def step(state, p):
        state.m = state.m + 1
        p += 1
        return p.mode()

    state, p = State(m := torch.zeros(2)), torch.zeros(2)
    with pytest.raises(hf.Error, match="mode"):
        step(state, p)
    assert state.m is m and not p.any()


def test_results_keep_their_classes():
    @dataclasses.dataclass(frozen=True)
    class Pair:
        y: torch.Tensor
        name: str

    pair, ordered, size, extreme = hf.fuse(
        lambda x: (Pair(x + 1, "one"), collections.OrderedDict(a=-x), x.shape, x.max(0))
    )(x := torch.tensor(X))
    assert_close([pair.y, ordered["a"], extreme.values], [x + 1, -x, x[-1]])
    assert (pair.name, type(ordered), type(size)) == ("one", collections.OrderedDict, torch.Size)


def test_an_optimizer_s_step_is_one_launch_whatever_its_rate(device):
    def adam(p, m, v, rate, beta):
        with torch.no_grad():
            m.lerp_(p.grad, 1 - beta)
            v.mul_(beta).addcmul_(p.grad, p.grad, value=1 - beta)
            p.data.addcdiv_(m, v.sqrt() + 1e-3, value=-rate)

    fused, where = hf.fuse(adam), device.replace("cuda", "cuda:0")
    ours, theirs = ([torch.nn.Parameter(x := torch.tensor(X, device=device)), x * 0, x * 0] for _ in range(2))
    for number, rate in enumerate([0.1, 0.2, 0.3]):
        ours[0].grad = theirs[0].grad = torch.randn_like(x)
        before = hf._native.counters(where)
        fused(*ours, rate, 1 - rate)
        plans, _, launches = np.subtract(hf._native.counters(where), before)
        assert launches == 1 and not (number and plans)
        adam(*theirs, rate, 1 - rate)
        assert_close(ours, theirs)
        assert [bool(x._version) for x in ours] == [bool(x._version) for x in theirs]


def test_autograd_s_rules_for_updates_hold():
    step, kept, leaf = hf.fuse(whole), torch.ones(2), torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        step(leaf, kept)
    loss = (leaf * kept).sum()
    step(kept, torch.ones(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        frozen = step(torch.ones(2), kept)
    with pytest.raises(hf.Error, match="inference"):
        step(frozen, kept)
    assert frozen.tolist() == [0.75, 0.75]


def test_a_value_for_each_element_of_a_mask_is_refused_for_that_reason():
    def scattered(x, values):
        x[x > 0] = values

    with pytest.raises(hf.Error, match="a value for each element of a mask is not supported"):
        hf.fuse(scattered)(torch.tensor([1.0, -1.0, 2.0]), torch.tensor([5.0, 6.0]))


def into_given_strides(x):
    y = x.new_empty_strided(x.shape, x.stride()).copy_(x)
    y.transpose(0, 1)[1].mul_(2)
    return y, torch.empty_strided(x.shape, x.stride(), device=x.device).copy_(x * 2) + 1


def through_a_merging_view(x):
    y = x.contiguous() * 2
    y.view(-1, y.shape[-1])[0] = 0
    y.flatten(1).relu_()
    return y


@both_ways
@pytest.mark.parametrize("body", [into_given_strides, through_a_merging_view])
@pytest.mark.parametrize("shape", [(2, 3, 4), (12, 12, 12), (7, 13, 16), (2, 128, 96)])
def test_strides_that_are_spelt_out_hold_at_any_size(wrap, body, shape):
    check(wrap, body, leaf(*shape))
    check(wrap, body, leaf(*shape).transpose(0, 2))


@both_ways
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_packed_data_in_a_half_type_keeps_its_bits(wrap, dtype, device):
    def body(packed, rows):
        packed.view(torch.uint8)[3, ::2] = 255
        return packed[rows], packed.view(torch.uint8).flip(1).view(dtype)

    bits = torch.arange(-(1 << 15), 1 << 15, device=device).short().view(256, 256)
    rows, seen = torch.tensor([127, 255, 3, 124], device=device), []
    for each in [wrap(body), body]:
        packed = bits.clone().view(dtype)
        seen.append([x.view(torch.int16) for x in (*each(packed, rows), packed)])
    assert_close(*seen)


def replaced_by_a_copy(x, z):
    y = x * 2
    x.copy_(z)
    return y


def updated_beside_its_bits(x, z):
    x[1] = z[0]
    z += 1
    return x.view(torch.int16) + 1


def rounded_by_its_bits(x, z):
    x.copy_(((x + z).view(torch.int16) & -16).view(x.dtype))
    return z * 1


def replaced_by_what_its_bits_give(x, z):
    x.copy_(z * (x.view(torch.int16) & 3))
    return z * 1


@both_ways
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    "body", [replaced_by_a_copy, updated_beside_its_bits, rounded_by_its_bits, replaced_by_what_its_bits_give]
)
def test_a_half_type_is_updated_in_place_whether_it_is_read_as_bits_or_numbers(
    wrap, dtype, count, body, device
):
    def of_all(*tensors):
        return [body(x, z) for x, z in zip(tensors[::2], tensors[1::2], strict=True)]

    shapes = [(2 + at // 2, 64) for at in range(2 * count)]
    check(wrap, of_all, *(torch.randn(shape, device=device).to(dtype) for shape in shapes))
