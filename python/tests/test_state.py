"""The state that real models keep between calls, and what a body does to it."""

import collections
import configparser
import dataclasses
import functools
import gc
import operator
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from idioms import Config, ScaleGradient, X, after, leaf, refused, second, works
from torch import nn

import hotfuse as hf


@pytest.fixture
def traces(monkeypatch):
    made, trace_call = [], hf._cache.trace_call
    monkeypatch.setattr(hf._cache, "trace_call", lambda *args: made.append(1) or trace_call(*args))
    return made


# State that changes between calls.


@works
def test_optional_attribute_among_as_many_others(wrap):
    f = wrap(lambda x, config: x * getattr(config, "scale", 1))
    return second(f, types.SimpleNamespace(bias=1), types.SimpleNamespace(scale=5))


@works
def test_match_statement(wrap):
    def f(x, config):
        match config:
            case Config(s):
                return x * s

    return second(wrap(f), Config(2), Config(3))


@works
def test_learning_rate_of_a_scheduler(wrap):
    optimizer = torch.optim.SGD([leaf()], lr=1.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    return after(lambda: (optimizer.step(), schedule.step()), wrap(lambda x: x * schedule.get_last_lr()[0]))


@works
def test_configparser(wrap):
    parser = configparser.ConfigParser(defaults={"s": "2"})
    return after(lambda: parser.set("DEFAULT", "s", "3"), wrap(lambda x: x * parser.getint("DEFAULT", "s")))


@works
def test_event(wrap):
    event = threading.Event()
    return after(event.set, wrap(lambda x: x * (2 if event.is_set() else 3)))


@works
def test_attrgetter(wrap):
    get = operator.attrgetter("scale")
    return second(wrap(lambda x, config: x * get(config)), Config(2), Config(3))


@works
def test_items_of_another_dict(wrap):
    f = wrap(lambda x, items: sum(x * k for _, k in items))
    return second(f, {"a": 1}.items(), {"a": 7}.items())


@works
def test_mapping_proxy(wrap):
    f = wrap(lambda x, config: x * config["s"])
    return second(f, types.MappingProxyType({"s": 2}), types.MappingProxyType({"s": 3}))


@works
def test_members_of_a_set(wrap):
    layers = {layer := nn.ReLU()}
    return after(layer.eval, wrap(lambda x: x * sum(each.training for each in layers)))


def test_relative_import_in_the_body(tmp_path, monkeypatch):
    (package := tmp_path / "found_package").mkdir()
    (package / "settings.py").write_text("SCALE = 2")
    (package / "__init__.py").write_text("def f(x):\n    from .settings import SCALE\n    return x * SCALE")
    monkeypatch.syspath_prepend(tmp_path)
    import found_package.settings

    result = after(lambda: setattr(found_package.settings, "SCALE", 3), hf.fuse(found_package.f))
    assert result.tolist() == [3, 6, 9]


@works
def test_computed_attribute_of_a_returned_object(wrap):
    config, name = Config(2), "scale"

    def current():
        return config

    return after(lambda: setattr(config, "scale", 3), wrap(lambda x: x * getattr(current(), name)))


@works
def test_attribute_of_the_fused_function(wrap):
    @wrap
    def f(x):
        return x * f.scale

    f.scale = 2
    return after(lambda: setattr(f, "scale", 3), f)


@works
def test_users_package_with_a_standard_name(wrap):
    module = types.ModuleType("code.model")
    exec("K = 2\ndef f(x): return x * K", vars(module))
    return after(lambda: setattr(module, "K", 3), wrap(module.f))


@works
def test_zero_division_after_a_first_call(wrap):
    def f(x, s):
        try:
            return x * (1 / s)
        except ZeroDivisionError:
            return x * 0

    return second(wrap(f), 2.0, 0.0)


# Effects and results.


@works
def test_append_in_a_wrapped_module(wrap):
    class Layer(nn.Module):
        def forward(self, x):
            self.losses.append(x.sum())
            return x * 2

    layer = Layer()
    layer.losses, f = [], wrap(layer)
    f(X()), f(X())
    return layer.losses


@works
def test_count_in_a_wrapped_module(wrap):
    class Layer(nn.Module):
        def forward(self, x):
            self.steps += 1
            return x * 2

    layer = Layer()
    layer.steps, f = 0, wrap(layer)
    f(X()), f(X())
    return layer.steps


@works
def test_lru_cache_of_a_mask(wrap):
    mask = functools.lru_cache(lambda n: torch.arange(n) > 0)
    f = wrap(lambda x: x * mask(3))
    return f(X()), f(torch.ones(2, 3)), mask(3)


@works
def test_result_that_is_a_dict_with_attributes(wrap):
    @dataclasses.dataclass
    class Output(collections.OrderedDict):
        logits: object = None

        def __post_init__(self):
            self["logits"] = self.logits

    return wrap(lambda x: Output(x * 2))(X()).logits


@works
def test_result_with_slots(wrap):
    class Output:
        __slots__ = ("y",)

        def __init__(self, y):
            self.y = y

    return wrap(lambda x: Output(x * 2))(X()).y


@works
def test_result_is_not_shared_between_calls(wrap):
    f = wrap(lambda x: (x * 2, Config(1)))
    f(X())[1].scale = 9
    return f(X())[1].scale


@works
def test_new_attribute_with_a_computed_name(wrap):
    def f(layer, x, k):
        setattr(layer, f"cache_{k}", x * 2)
        return x + 1

    wrap(f)(layer := nn.ReLU(), X(), 1)
    return layer.cache_1


@works
def test_attribute_of_a_dict_argument(wrap):
    class State(dict):
        pass

    def f(x, state):
        state.last = x * 2
        return x + 1

    wrap(f)(X(), state := State())
    return getattr(state, "last", None)


@works
def test_order_of_a_dict_argument(wrap):
    wrap(lambda x, d: (d.move_to_end("a"), x * 2))(X(), d := collections.OrderedDict(a=1, b=2))
    return list(d)


@refused("another library")
def test_update_through_from_numpy(wrap):
    a = np.ones(3, "f4")
    wrap(lambda x: (torch.from_numpy(a).add_(x), x * 2)[1])(X())
    return a


@works
def test_seed_set_in_the_body(wrap):
    f = wrap(lambda x: (torch.manual_seed(1), x * 2)[1])
    after(lambda: torch.rand(1), f)
    return torch.rand(1)


# What costs no trace, and keeps nothing alive.


def test_attribute_set_to_an_equal_value(traces):
    class Layer(nn.Module):
        @hf.fuse
        def forward(self, x):
            self.size = x.shape
            return x * 2

    layer = Layer()
    for _ in range(6):
        layer(X())
    assert len(traces) <= 2


def test_new_batch_of_a_plain_class(traces):
    class Batch:
        def __init__(self, x):
            self.x = x

    f = hf.fuse(lambda batch: batch.x * 2)
    for _ in range(6):
        f(Batch(X()))
    assert len(traces) <= 2


def test_tensor_from_an_lru_cache(traces):
    mask = functools.lru_cache(lambda n: torch.arange(n) > 0)
    mask(3)
    f = hf.fuse(lambda x: x * mask(3))
    for _ in range(6):
        f(X())
    assert len(traces) <= 2


def test_object_on_ctx_is_let_go():
    class Layer(nn.Module):
        scale = 2

        @hf.fuse
        def forward(self, x):
            return ScaleGradient.apply(x, self)

    layer = Layer()
    layer(leaf()).sum().backward()
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None
