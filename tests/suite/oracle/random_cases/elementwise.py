"""Calls of the elementwise operations."""

from ..answers import DTYPES, words
from .draw import FLOATS, generates


@generates("""
    neg abs sign square reciprocal sqrt rsqrt floor ceil trunc exp exp2 expm1 log log2 log10 log1p sin cos
    tanh erf logical_not bitwise_not isnan isinf isfinite relu relu6 selu silu mish sigmoid logsigmoid
    hardsigmoid hardswish detach gelu round leaky_relu elu softplus hardtanh hardshrink softshrink
    nan_to_num zeros_like ones_like tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma
""")
def unary(d, name):
    options = {
        "gelu": {"approximate": ["'tanh'", "'tanh'", "'none'"]},
        "round": {"decimals": [1, -1]},
        "leaky_relu": {"negative_slope": lambda: d.number(0.25, -2.0, 0)},
        "elu": {"alpha": lambda: d.number(0.5, -2.0, 0)},
        "softplus": {"beta": lambda: d.number(2.0, 0.5, -1), "threshold": lambda: d.number(1.0, 5)},
        "hardtanh": {"min_val": lambda: d.number(-2.5, 0, -1), "max_val": lambda: d.number(0.5, 2, 7.0)},
        "hardshrink": {"lambd": lambda: d.number(0.25, 1.0, 0, -1.0)},
        "softshrink": {"lambd": lambda: d.number(0.25, 1.0, 0) if d.chance(0.9) else -1},
        "nan_to_num": {key: lambda: d.number(0.5, -7.0) for key in ("nan", "posinf", "neginf")},
        "zeros_like": {"dtype": list(DTYPES)},
        "ones_like": {"dtype": list(DTYPES)},
    }.get(name, {})
    positive = name in words("sqrt rsqrt log log2 log10 log1p") and d.values == "normal" or name == "lgamma"
    if name == "hardtanh" and d.dtype == "u8":
        options.pop("min_val")
    return f"{name}({d.tensor(d.shape(), positive=positive)}{d.options(**options)})"


@generates("bitwise_left_shift bitwise_right_shift")
def shift(d, name):
    d.dtype = d.choice(["u8", "i8", "i16", "i32", "i64"] * 4 + ["bool", "f32"])
    shape = d.shape()
    x = d.tensor(shape)
    amount = d.number(0, 1, 4, 7, 8, 31, 40, 64, -1) if d.chance(0.5) else d.tensor(d.broadcastable(shape))
    return f"{x} {'<<' if 'left' in name else '>>'} {amount}" if d.chance(0.5) else f"{name}({x}, {amount})"


@generates("bitcast")
def bitcast(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1)
    # The bits of a NaN are unspecified, and so is what becomes of a bool that is neither 0 nor 1.
    d.values, d.dtype = d.choice(["normal", "infinite"]), d.any_dtype()
    x = d.tensor([*shape[:-1], 8 * shape[-1]] if shape and d.chance(0.7) else shape)
    return f"bitcast({x}, {d.choice([dtype for dtype in DTYPES if dtype != 'bool'])})"


@generates("add sub mul div floor_divide remainder fmod eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor")
def binary(d, name):
    if name.startswith("bitwise") and d.chance(0.8):
        d.dtype = d.choice(["bool", "u8", "i8", "i16", "i32", "i64"])
    shape = d.shape()
    x, y = d.tensor(d.broadcastable(shape) if d.chance(0.3) else shape), d.operand(shape, nonzero=True)
    if name in ("add", "sub", "mul", "eq", "lt") and d.chance(0.3):
        symbol = {"add": "+", "sub": "-", "mul": "*", "eq": "==", "lt": "<"}[name]
        return f"{d.number(0.1, 1e-3, 300, -7)} {symbol} {x}"
    options = {"alpha": lambda: d.number(2, -0.5)} if name in ("add", "sub") and d.chance(0.5) else {}
    options = {"rounding_mode": ["'trunc'", "'floor'"]} if name == "div" and d.chance(0.5) else options
    return f"{name}({x}, {y}{d.options(**options)})"


@generates("maximum minimum logical_and logical_or xlogy atan2")
def of_two_tensors(d, name):
    shape = d.shape()
    return f"{name}({d.tensor(shape)}, {d.tensor(d.broadcastable(shape), d.other_dtype())})"


@generates("pow")
def power(d, name):
    shape = d.shape()
    x = d.tensor(shape, positive=d.chance(0.5))
    if d.chance(0.5):
        return f"pow({x}, {d.choice([2, 3, 0, 1, -1, -2, 0.5, -0.5, 2.0, 1.5, 7, -2.25])})"
    return (
        f"pow(1.5, {x})"
        if d.chance(0.2)
        else f"pow({x}, {d.tensor(d.broadcastable(shape), d.other_dtype())})"
    )


@generates("clamp lerp where masked_fill threshold full_like cast")
def of_several(d, name):
    shape = d.shape()
    x = d.tensor(shape)

    def beside(dtype=None):
        return d.tensor(d.broadcastable(shape), dtype or d.other_dtype())

    if name == "clamp":
        bound = d.choice([beside, lambda: d.number(-1.0, 0.5, 0, 2)])
        return f"clamp({x}{d.options(min=bound, max=bound)})"
    if name == "lerp":
        weight = beside(d.dtype) if d.chance(0.5) else d.number(0.25, 1.0, 0, 1.5)
        return f"lerp({x}, {beside(d.dtype)}, {weight})"
    if name == "where":
        return f"where({beside('bool' if d.chance(0.9) else 'f32')}, {x}, {d.operand(shape)})"
    if name == "masked_fill":
        return f"masked_fill({x}, {beside('bool')}, {d.number(0, 2.5, 3) if d.chance(0.7) else '-inf'})"
    if name == "threshold":
        return f"threshold({x}, {d.number(0.5, 0, 1)}, {d.number(0, 2.5, 7)})"
    if name == "full_like":
        return f"full_like({x}, {d.number(2.5, 3, True)}{d.options(dtype=list(DTYPES))})"
    # A float beyond an integer's range saturates here, and is undefined in PyTorch.
    saturates = d.inputs[x].is_floating_point() and not d.inputs[x].isfinite().all()
    return f"cast({x}, {d.choice(FLOATS + ['bool'] + ['i32', 'i64'] * (not saturates))})"


@generates("prelu")
def prelu(d, name):
    shape = d.shape()
    slopes = d.choice([[], [1], shape[1:2], shape[1:2], shape[1:2], shape[-1:]])
    return f"prelu({d.tensor(shape)}, {d.tensor(slopes, d.dtype if d.chance(0.95) else 'f64')})"
