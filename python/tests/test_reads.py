"""What a body reads from outside its arguments: a change to it is seen, and nothing else costs a trace."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import logging
import os
import random
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hotfuse as hf

X = torch.tensor([1.0, -2.0, 3.0])
SCALE = 2


def helper(x):
    return x * SCALE


class Base:
    factor = 2


class Derived(Base):
    @property
    def twice(self):
        return self.factor * 2

    def __call__(self, x):
        return x * self.factor


class Slotted:
    __slots__ = ("factor",)


class Forwarding:
    def __init__(self):
        self._values = {"factor": 2}

    def __getattr__(self, name):
        return self._values[name]


def slotted():
    made = Slotted()
    made.factor = 2
    return made


def setting(name):
    return lambda holder, value: setattr(holder, name, value)


def item(key):
    return lambda holder, value: holder.__setitem__(key, value)


def computed(x, holder):
    return x * getattr(holder, "fac" + str(holder.__class__ and "tor"))


# A new holder, a body that reads it, and what changes it.
WAYS = {
    "attribute": (lambda: types.SimpleNamespace(factor=2), lambda x, h: x * h.factor, setting("factor")),
    "class attribute hidden": (Derived, lambda x, h: x * h.factor, setting("factor")),
    "property": (Derived, lambda x, h: x * h.twice, setting("factor")),
    "call": (Derived, lambda x, h: h(x), setting("factor")),
    "slot": (slotted, lambda x, h: x * h.factor, setting("factor")),
    "__getattr__": (Forwarding, lambda x, h: x * h.factor, lambda h, value: h._values.update(factor=value)),
    "getattr": (Derived, lambda x, h: x * getattr(h, "absent", 2), setting("absent")),
    "computed name": (slotted, computed, setting("factor")),
    "vars": (lambda: types.SimpleNamespace(a=2), lambda x, h: x * sum(vars(h).values()), setting("a")),
    "key": (lambda: {"a": 2}, lambda x, h: x * h["a"], item("a")),
    "new key": (dict, lambda x, h: x * h.get("a", 2), item("a")),
    "default key": (lambda: collections.defaultdict(int, b=1), lambda x, h: x * len(h), lambda h, v: h[v]),
    "list": (lambda: [[2]], lambda x, h: x * h[0][-1], lambda h, value: h[0].append(value)),
    "user dict": (lambda: collections.UserDict(a=2), lambda x, h: x * h["a"], item("a")),
    "partial": (
        lambda: functools.partial(torch.mul, other=2),
        lambda x, h: h(x),
        lambda h, v: h.keywords.update(other=v),
    ),
    "module": (
        lambda: nn.Sequential(nn.LeakyReLU(2)),
        lambda x, h: h(x),
        lambda h, v: setattr(h[0], "negative_slope", v),
    ),
    "new layer": (lambda: nn.Sequential(nn.Tanh()), lambda x, h: h(x), lambda h, v: h.append(nn.Sigmoid())),
    "hook": (nn.Tanh, lambda x, h: h(x), lambda h, v: h.register_forward_hook(lambda m, args, y: y * v)),
    "tensor": (lambda: torch.tensor(2.0), lambda x, h: x * (h + 1), lambda h, value: h.fill_(value)),
    "tensor's attribute": (lambda: X * 1, lambda x, h: x * getattr(h, "rate", 2), setting("rate")),
    "gradient": (
        lambda: X.clone().requires_grad_(),
        lambda x, h: x * 1 if h.grad is None else x * h.grad,
        lambda h, value: setattr(h, "grad", X * value),
    ),
    "NumPy array": (lambda: np.full(2, 2.0), lambda x, h: x * float(h.sum()), lambda h, value: h.fill(value)),
}


@pytest.mark.parametrize("is_argument", [False, True], ids=["closure", "argument"])
@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen(way, is_argument):
    make, read, change = WAYS[way]
    holder, traces = make(), []
    if is_argument and isinstance(holder, np.ndarray):
        pytest.skip("an argument of another library is refused")
    if is_argument:
        fused = hf.fuse(lambda x, h: traces.append(1) or read(x, h))
    else:
        fused = hf.fuse(lambda x, _: traces.append(1) or read(x, holder))
    seen = []
    for value in [3, 5, 7]:
        for _ in range(2):
            seen.append(fused(X, holder if is_argument else None))
            assert_close(seen[-1], read(X, holder))
        change(holder, value)
    assert not torch.equal(seen[0], seen[-1]) and len(traces) <= 3


def test_globals_defaults_classes_and_the_environment_are_guarded(monkeypatch):
    def shifted(x, by=1):
        return x + by

    def body(x):
        return shifted(helper(x)) * Base.factor + int(os.environ.get("HOTFUSE_TEST_SHIFT", 0))

    fused = hf.fuse(body)
    for change in [
        lambda: None,
        lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 2.5),
        lambda: monkeypatch.setattr(sys.modules[__name__], "helper", torch.sin),
        lambda: monkeypatch.setattr(shifted, "__defaults__", (4,)),
        lambda: monkeypatch.setattr(Base, "factor", 3),
        lambda: monkeypatch.setenv("HOTFUSE_TEST_SHIFT", "9"),
    ]:
        change()
        assert_close(fused(X), body(X))


def test_what_is_not_read_costs_no_trace():
    holder, table, traces = types.SimpleNamespace(factor=2, step=0), {"a": 1, "step": 0}, 0

    @hf.fuse
    def scaled(x):
        nonlocal traces
        traces += 1
        return x * holder.factor + table["a"]

    for step in range(3):
        holder.step = table["step"] = step
        for x in [X, X[:2]]:
            assert_close(scaled(x), x * 2 + 1)
    assert traces == 2


@dataclasses.dataclass
class Settings:
    scale: object


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


@pytest.mark.parametrize(
    "wrap", [Settings, lambda value: Settings((value,)), lambda value: Settings({"a": value})]
)
def test_equal_constants_that_are_not_the_same_have_their_own_traces(wrap):
    traces = []

    def body(x, settings):
        traces.append(1)
        value = settings.scale
        value = value[0] if isinstance(value, tuple) else value["a"] if isinstance(value, dict) else value
        return 1 / torch.full_like(x, value, dtype=torch.float32), x * value

    fused, x, values = hf.fuse(body), torch.tensor([True, False]), [1, 1.0, True, 0.0, -0.0, 0]
    results = [fused(x, wrap(value)) for value in values * 2]
    assert len(traces) == len(values)
    assert_close(results, [body(x, wrap(value)) for value in values * 2])


def test_objects_are_told_apart_by_identity():
    first, second = object(), object()
    fused = hf.fuse(lambda x, y, which, mode: x * (which is first) + mode.value + (x is y))
    assert_close(fused(X, X, first, Mode.PLAIN), X + 2)
    assert_close(fused(X, X * 1, first, Mode.PLAIN), X + 1)
    assert_close(fused(X, X, second, Mode.DOUBLE), X * 0 + 3)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.weight = nn.BatchNorm1d(3), nn.Parameter(torch.randn(3))
        self.register_buffer("mean", torch.zeros(3))

    def plain(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + x.detach().mean(0)
        return self.norm(x - self.mean) * (1 + self.weight.float())

    forward = hf.fuse(plain)


def test_a_module_s_parameters_and_buffers_are_inputs(device):
    ours, theirs = Scale().to(device), Scale().to(device)
    theirs.load_state_dict(ours.state_dict())
    for is_training in [True, True, False, True]:
        x = torch.randn(5, 3, device=device)
        results = [ours.train(is_training)(x), theirs.train(is_training).plain(x)]
        assert_close(*results)
        for layer, y in zip([ours, theirs], results, strict=True):
            (y * x).sum().backward()
            torch.optim.SGD(layer.parameters(), 0.1).step()
        assert_close(ours.state_dict(), theirs.state_dict())


def test_a_method_keeps_neither_its_object_nor_its_tensors_alive():
    layer = Scale()
    layer(torch.randn(5, 3)).sum().backward()
    references = [weakref.ref(each) for each in (layer, layer.norm, layer.weight, layer.mean)]
    del layer
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_method_with_no_tensor_among_its_arguments_finds_its_library():
    class Sgd:
        @hf.fuse
        def step(self, rate):
            self.weight -= rate * self.gradient

    for make in [torch.tensor, np.array]:
        sgd = Sgd()
        weight = sgd.weight = make([1.0, 2.0])
        sgd.gradient = make([4.0, 8.0])
        for rate in [0.25, 0.5]:
            assert sgd.step(rate) is None
        assert sgd.weight is weight and weight.tolist() == [-2, -4]


def test_numpy_s_arrays_from_outside_are_current_whoever_reads_them():
    weights, x = np.float32([1, 2, 3]), X.numpy()

    def body(x):
        total = np.zeros(3, "float32")
        total += x * weights
        return total + weights * 2 - weights[0] + np.float32([1, 0, 1])

    fused = hf.fuse(body)
    for _ in range(3):
        np.testing.assert_array_equal(fused(x), body(x))
        weights += 1


def test_a_counter_on_an_argument_counts_every_call():
    counted = types.SimpleNamespace(step=0)

    @hf.fuse
    def scaled(x, state):
        state.step += 1
        return x * state.step

    assert [scaled(X, counted)[0] for _ in range(3)] == [1, 2, 3] and counted.step == 3
    counted.step = 0
    assert scaled(X, counted)[0] == 1 and counted.step == 1


def test_what_no_guard_can_see_is_traced_each_time_and_reported():
    numbers, variable, lines = iter(range(100)), contextvars.ContextVar("scale"), []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("hotfuse").addHandler(handler)
    try:
        counted = hf.fuse(lambda x: x * 0 + (next(numbers) % 2))
        assert [counted(X)[0] for _ in range(20)] == [0, 1] * 10
    finally:
        logging.getLogger("hotfuse").removeHandler(handler)
    assert len(lines) == 1 and "range_iterator" in lines[0]
    for body in [lambda x: x + random.random(), lambda x: x + float(np.random.rand())]:
        fused = hf.fuse(body)
        assert not torch.equal(fused(X), fused(X))
    fused = hf.fuse(lambda x: x * variable.get())
    assert [variable.set(n) and fused(X)[0] for n in (2, 3)] == [2, 3]


def test_python_may_ask_what_a_float_is():
    traces = []

    @hf.fuse
    def body(x, rate):
        traces.append(1)
        return (x * rate if isinstance(rate, float) and rate > 0 else -x), rate * 2

    for rate in [1.0, 2.0, -1.0, 3.0, -2.0]:
        y, doubled = body(X, rate)
        assert_close(y, X * rate if rate > 0 else -X)
        assert type(doubled) is float and doubled == rate * 2
    assert len(traces) == 2
    root = hf.fuse(lambda x, rate: x * float(np.sqrt(float(rate))))
    assert [root(X, rate)[0] for rate in (4.0, 9.0, 4.0)] == [2, 3, 2]


def test_a_set_of_our_dtypes_is_refused_since_it_would_miss():
    halves = {hf.f16, hf.bf16}
    with pytest.raises(hf.Error, match="use a tuple"):
        hf.fuse(lambda x: x.float() if x.dtype in halves else x)(X.half())


def test_a_tracer_of_the_host_s_is_put_back():
    def tracer(frame, event, argument):
        return None

    outer = sys.gettrace()
    sys.settrace(tracer)
    try:
        hf.fuse(lambda x: x + 1)(X)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)
