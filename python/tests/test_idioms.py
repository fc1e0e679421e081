"""Idioms of real models. Most tests are programs that take `wrap`, and run once plain and once wrapped."""

import collections
import configparser
import dataclasses
import enum
import functools
import gc
import operator
import threading
import types
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import Function

import hotfuse as hf


def X():
    return torch.tensor([1.0, 2.0, 3.0])


def leaf():
    return X().requires_grad_()


def A():
    return np.float32([[-2, -1, 0], [1, 2, 3]])


def compiled(f):
    torch._dynamo.reset()
    return torch.compile(f, backend="hotfuse")


def seen(value):
    if isinstance(value, hf.Expr):
        return "an expression that has left its trace"
    if isinstance(value, list | tuple):
        return [seen(each) for each in value]
    if hasattr(value, "tolist"):
        return str(value.dtype), np.round(np.array(value.tolist(), "f8"), 4).tolist()
    return value


def works(program, wrap=hf.fuse):
    def test():
        assert seen(program(wrap)) == seen(program(lambda f: f))

    return test


compiles = functools.partial(works, wrap=compiled)


def refused(message):
    def decorate(program):
        def test():
            program(lambda f: f)
            with pytest.raises(hf.Error, match=message):
                program(hf.fuse)

        return test

    return decorate


def after(change, f):
    """The result of a call that follows a first call and a change."""
    f(X())
    change()
    return f(X())


def second(f, first, other):
    f(X(), first)
    return f(X(), other)


@pytest.fixture
def traces(monkeypatch):
    made, trace_call = [], hf._cache.trace_call
    monkeypatch.setattr(hf._cache, "trace_call", lambda *args: made.append(1) or trace_call(*args))
    return made


@dataclasses.dataclass
class Config:
    scale: object


class ScaleGradient(Function):
    @staticmethod
    def forward(ctx, x, config):
        ctx.config = config
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return g * ctx.config.scale, None


# Gradients.


@works
def test_object_on_ctx_is_that_of_this_call(wrap):
    f = wrap(lambda x, config: ScaleGradient.apply(x, config))
    return [torch.autograd.grad(f(x := leaf(), Config(X() * k)).sum(), x) for k in (1, 2)]


@refused("new parameter")
def test_parameter_made_in_the_body(wrap):
    class Lazy(nn.Module):
        @wrap
        def forward(self, x):
            if not hasattr(self, "weight"):
                self.weight = nn.Parameter(torch.ones_like(x))
            return x * self.weight

    layer = Lazy()
    layer(leaf()).sum().backward()
    return type(layer.weight).__name__, layer.weight.is_leaf


@refused("computed from")
def test_autograd_grad_through_an_argument_s_history(wrap):
    x = leaf()
    return wrap(lambda x, h: torch.autograd.grad((h * x).sum(), x)[0])(x, x * 2)


# Identity, and questions about an array.


@refused("with `is`")
def test_argument_is_the_tensor_in_a_module(wrap):
    norm = nn.LayerNorm(3)
    return wrap(lambda skip, m: sum((p * p).sum() for p in m.parameters() if p is not skip))(
        norm.weight, norm
    )


@refused("stand-in")
def test_state_keyed_by_id(wrap):
    p = X()
    state = {id(p): 2}
    return wrap(lambda p: p * state.get(id(p), 1))(p)


@refused("may have read")
def test_numpy_array_updated_under_another_name(wrap):
    def f(x):
        total = same = np.zeros((2, 3), "f4")
        total += x
        return same * 2

    return wrap(f)(A())


@refused("may have read")
def test_numpy_state_updated_through_out(wrap):
    m = np.zeros((2, 3), "f4")

    def f(g):
        np.add(m, g, out=m)
        return m * 2

    return wrap(f)(A())


@refused("may have read")
def test_numpy_argument_that_is_also_a_closure(wrap):
    m = A()

    def f(x):
        x += 1
        return x + m * 2

    return wrap(f)(m)


@refused("changes it")
def test_list_argument_that_is_also_an_attribute(wrap):
    def f(items, owner):
        items.append(items[0] * 2)
        return owner.scale[-1] + 1

    owner = Config([X()])
    return wrap(f)(owner.scale, owner)


@refused("stand-in")
def test_type_of_a_tensor(wrap):
    return wrap(lambda x: x * 2 if type(x) is torch.Tensor else x * 3)(X())


@refused("stand-in")
def test_type_of_a_float(wrap):
    return wrap(lambda x, s: x * s if type(s) in (int, float) else x * 3)(X(), 2.0)


@works
def test_tensor_has_no_astype(wrap):
    return wrap(lambda x: x * (2 if hasattr(x, "astype") else 3))(X())


@works
def test_numpy_array_has_no_detach(wrap):
    return wrap(lambda x: x * (2 if hasattr(x, "detach") else 3))(A())


@works
def test_enum_of_floats(wrap):
    class Gain(float, enum.Enum):
        LOW = 0.5

    return wrap(lambda x, gain: x * 2 if gain is Gain.LOW else x * 3)(X(), Gain.LOW)


@works
def test_str_of_a_float(wrap):
    return list(wrap(lambda x, p: {"top" + str(p): x * p})(X(), 0.5))


@refused("inference")
def test_inference_mode_is_seen(wrap):
    with torch.inference_mode():
        return wrap(lambda x: x * (2 if torch.is_inference_mode_enabled() else 3))(X())


@refused(".values")
def test_numpy_max_along_an_axis(wrap):
    return wrap(lambda x: x.max(0)[0])(A())


@refused("swaps")
def test_numpy_transpose_in_the_same_order(wrap):
    return wrap(lambda x: x.transpose(0, 1))(A())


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


# The back end.


@compiles
def test_cond(wrap):
    return wrap(lambda x: torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x,)) + 1)(X())


@compiles
def test_flex_attention(wrap):
    from torch.nn.attention.flex_attention import flex_attention

    return wrap(lambda q: flex_attention(q, q, q) * 2)(torch.ones(1, 1, 8, 16))


@compiles
def test_tracked_input_read_and_then_updated(wrap):
    def f(x, b):
        y = x * (b * 2).sin()
        b.mul_(3)
        return y

    return torch.autograd.grad(wrap(f)(x := leaf(), leaf() * 1).sum(), x)


@compiles
def test_default_dtype_of_the_forward_pass(wrap):
    torch.set_default_dtype(torch.float64)
    try:
        y = wrap(lambda x, i: x * (i / 3))(x := leaf(), torch.tensor([16777217, 1, 2]))
    finally:
        torch.set_default_dtype(torch.float32)
    return torch.autograd.grad(y.sum(), x)


@compiles
def test_inputs_that_overlap_only_on_a_later_call(wrap):
    f = wrap(lambda x, y: (x.add_(1), y * 2)[1])
    f(X(), X())
    return f(b := X(), b.view(3))


# hotfuse's own dtypes and methods.


def test_dtype_in_a_set_of_hotfuse_s():
    y = hf.fuse(lambda x: x + 1 if x.dtype in {hf.f16, hf.f32} else x - 1)(X())
    assert y.tolist() == [2, 3, 4]


def test_type_takes_hotfuse_s_dtype():
    assert hf.fuse(lambda x: x.type(hf.f16))(X()).dtype == torch.float16


def test_var_as_a_method():
    assert hf.fuse(lambda x: x.var(dim=1))(A()).tolist() == [1, 1]


# Autograd's tools, and unusual arguments.


@works
def test_backward_that_updates_what_it_kept(wrap):
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = x * 2
            return x + 1

        @staticmethod
        def backward(ctx, g):
            return ctx.y.mul_(g)

    f = wrap(Twice.apply)
    return [torch.autograd.grad(f(x := leaf()), x, seed) for seed in (X(), leaf())]


@works
def test_backward_that_frees_what_it_kept(wrap):
    class Frees(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = x * 2
            return x + 1

        @staticmethod
        def backward(ctx, g):
            y = ctx.y
            del ctx.y
            return y * g

    f = wrap(Frees.apply)
    return [torch.autograd.grad(f(x := leaf()).sum(), x, create_graph=more) for more in (False, True)]


@works
def test_jax_weight_on_the_left(wrap):
    weight = jnp.ones(3)
    return wrap(lambda x: weight * x)(jnp.ones(3))


@refused("not known")
def test_tensor_of_tensors(wrap):
    return wrap(lambda x: torch.tensor([x[0], x[1]]))(X())


@works
def test_tuple_with_its_own_constructor(wrap):
    class Pair(tuple):
        def __new__(cls, a, b):
            return super().__new__(cls, (a, b))

    return wrap(lambda pair: pair[0] + pair[1])(Pair(X(), X()))


@refused("holds itself")
def test_dict_that_holds_itself(wrap):
    d = {"x": X()}
    d["root"] = d
    return wrap(lambda d: d["x"] * 2)(d)


@works
def test_anomaly_detection(wrap):
    with torch.autograd.set_detect_anomaly(True):
        return torch.autograd.grad(wrap(lambda x: x.sin())(x := leaf()).sum(), x)


@works
def test_profiler_label(wrap):
    def f(x):
        with torch.profiler.record_function("label"):
            return x * 2

    return wrap(f)(X())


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
