"""Idioms of real models: their gradients, their questions about arrays, and their unusual arguments."""

import enum

import jax.numpy as jnp
import numpy as np
import torch
from idioms import A, Config, ScaleGradient, X, compiles, leaf, refused, works
from torch import nn
from torch.autograd import Function

import hotfuse as hf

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
