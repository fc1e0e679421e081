"""Seeded random calls of every operation: shapes, dtypes, values and arguments, some of them refused."""

import math
import random

import torch

from .answers import DTYPES, Call, answer, words

FLOATS = ["f32", "f32", "f64", "f16", "bf16"]
SPECIAL = [0.0, -0.0, 1.0, -1.0]
CALLS_PER_SCALE = 6


class Draw(random.Random):
    """The random choices of one call, and the inputs that it has made."""

    def __init__(self, operation, number):
        super().__init__(f"{operation} {number}")
        torch.manual_seed(self.getrandbits(32))
        self.inputs = {}
        self.frozen = ()
        # The first calls of an operation go through the float dtypes and the kinds of values in turn.
        self.dtype = (["f32", "f16", "bf16", "f64", "f32", self.any_dtype()] * 2 + list(DTYPES))[number % 22]
        self.values = ["normal", "normal", "ties", "normal", "nan", "ties", "infinite"][number % 7]
        # In these, whether an infinity comes out as NaN depends on the order of PyTorch's arithmetic.
        self.finite = operation in words("var_mean binary_cross_entropy_with_logits")
        if operation in ("prod", "cumprod", "logcumsumexp") and self.values == "infinite":
            self.values = "ties"

    def chance(self, probability):
        return self.random() < probability

    def any_dtype(self):
        return self.choice(list(DTYPES))

    def other_dtype(self):
        return self.any_dtype() if self.chance(0.25) else self.dtype

    def shape(self, least=0, most=4):
        while True:
            extents = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 33, 64, 130]
            shape = [
                0 if self.chance(0.025) else self.choice(extents) for _ in range(self.randint(least, most))
            ]
            if math.prod(max(extent, 1) for extent in shape) <= 400:
                return shape

    def broadcastable(self, shape):
        kept = shape[self.randint(0, len(shape)) :] if self.chance(0.4) else shape
        return [extent + 1 if self.chance(0.01) else 1 if self.chance(0.3) else extent for extent in kept]

    def dim(self, rank):
        return self.randint(-max(rank, 1), max(rank, 1) - 1) + (rank + 1) * self.chance(0.04)

    def dims(self, rank):
        return self.dim(rank) if self.chance(0.5) else [d - rank * self.chance(0.3) for d in self.axes(rank)]

    def axes(self, rank):
        return self.sample(range(rank), self.randint(0, rank))

    def given(self, value, name=None):
        name = name or "xzuvwpq"[len(self.inputs)]
        self.inputs[name] = value
        return name

    def tensor(self, shape, dtype=None, positive=False, nonzero=False):
        dtype = DTYPES[dtype or self.dtype]
        values = torch.randn(shape, dtype=torch.float64) * self.choice([0.5, 1, 3])
        if not dtype.is_floating_point:
            values = (values * self.choice([1, 4, 40])).long().clamp(-120, 120)
            values = values > 0 if dtype == torch.bool else values.abs() if positive else values
            return self.given((values.masked_fill(values == 0, 1) if nonzero else values).to(dtype))
        # Beside a half tensor, PyTorch's rounding of a 0-d one depends on which side it stands.
        if self.values == "ties" or not shape:
            values = (values * 2).round().clamp(-16, 16) / 2
        if self.values in ("nan", "infinite"):
            special = (
                SPECIAL + [math.inf, -math.inf] * (not self.finite) + [math.nan] * (self.values == "nan")
            )
            special = torch.tensor(special, dtype=torch.float64)
            values = values.where(torch.rand(shape) < 0.75, special[torch.randint(len(special), shape)])
        if shape and shape[-1] and self.chance(0.1):
            values = values.narrow(self.choice([i for i, n in enumerate(shape) if n]), 0, 1).expand(shape)
        return self.given((values.abs() + 0.25 if positive else values).to(dtype).contiguous())

    def number(self, *choices, constant=False):
        """A literal or a run-time scalar."""
        value = self.choice(choices or [0.5, -1.5, 2.0, 0.0, 3, -2, 1, True])
        return self.given(value) if not constant and self.chance(0.3) else f"({value})"

    def operand(self, shape, **options):
        if self.chance(0.3):
            return self.number(0.5, -1.5, 2.0, 3, -2, True)
        return self.tensor(self.broadcastable(shape), self.other_dtype(), **options)

    def options(self, **makers):
        """Some of these keyword arguments. A list holds the choices of a constant."""
        chosen = [(name, maker) for name, maker in makers.items() if self.chance(0.55)]
        return "".join(
            f", {name}={maker() if callable(maker) else self.choice(maker)}" for name, maker in chosen
        )


GENERATORS = {}
FLAG = [True, False]


def generates(names):
    def register(generator):
        GENERATORS.update(dict.fromkeys(words(names), generator))
        return generator

    return register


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


@generates("sum mean prod amax amin max min argmax argmin any all var std var_mean logsumexp")
def reduction(d, name):
    shape = d.shape()
    x = d.tensor(shape)
    if name != "logsumexp" and d.chance(0.2):
        return f"{name}({x})"
    dim = d.dim(len(shape)) if name in words("prod max min argmax argmin") else d.dims(len(shape))
    # For these PyTorch takes no empty list, or gets the gradient wrong.
    if name in words("logsumexp var std var_mean") and dim == []:
        dim = 0
    options = {"keepdim": FLAG}
    if name in ("var", "std", "var_mean"):
        options |= d.choice([{"correction": lambda: d.number(0, 2, 0.5)}, {"unbiased": FLAG}])
    if name in ("sum", "mean", "prod") and d.chance(0.3):
        options |= {"dtype": ["f32", "f64"]}
    return f"{name}({x}, dim={dim}{d.options(**options)})"


@generates("cumsum cumprod cummax cummin logcumsumexp")
def scan(d, name):
    shape = d.shape()
    options = {"dtype": ["f32", "f64"]} if d.chance(0.3) and name in ("cumsum", "cumprod") else {}
    return f"{name}({d.tensor(shape)}, {d.dim(len(shape))}{d.options(**options)})"


@generates("linear_recurrence")
def recurrence(d, name):
    shape, d.values = d.shape(1), d.choice(["normal", "ties"])
    x = d.tensor(shape)
    factors = (torch.rand(d.broadcastable(shape)) * 2 - 1).to(DTYPES[d.dtype])
    factor = d.number(0.5, -1.0, 0) if d.chance(0.3) else d.given(factors * (torch.rand(factors.shape) < 0.9))
    return f"{name}({x}, {factor}, {d.dim(len(shape))}{d.options(reverse=FLAG)})"


@generates("topk sort argsort")
def selection(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1, 3)
    x, dim = d.tensor(shape), d.dim(len(shape))
    if name == "topk":
        k = d.randint(0, min(shape[dim % len(shape)], 20) + 1) if shape else 1
        return f"topk({x}, {k}, {dim}{d.options(largest=FLAG)})"
    return f"{name}({x}, dim={dim}{d.options(descending=FLAG)})"


@generates("interpolate")
def interpolate(d, name):
    dims, d.values = d.randint(1, 3), d.choice(["normal", "ties"])
    x = d.tensor(
        [d.randint(1, 2), d.randint(1, 3)] + [d.randint(1, [40, 9, 4][dims - 1]) for _ in range(dims)]
    )
    mode = d.choice(["nearest", "nearest-exact"] + [["linear", "bilinear", "trilinear"][dims - 1]] * 2)
    # PyTorch's cubic weights lose several bits, so its f64 is the truth only for narrower dtypes.
    mode = "bicubic" if dims == 2 and d.chance(0.4) and d.dtype != "f64" else mode
    options = {"align_corners": FLAG} if "nearest" not in mode or d.chance(0.05) else {}
    if d.chance(0.5):
        target = f"size={[d.randint(1, [90, 20, 7][dims - 1]) for _ in range(dims)]}"
    else:
        target, options["recompute_scale_factor"] = f"scale_factor={d.choice([2, 3, 0.6, 1.7, 2.5])}", FLAG
    # PyTorch resizes bytes smoothly in fixed point.
    return (
        None
        if d.dtype == "u8" and "nearest" not in mode
        else f"{name}({x}, {target}, mode='{mode}'{d.options(**options)})"
    )


@generates("vector_norm")
def vector_norm(d, name):
    shape = d.shape()
    options = d.options(
        ord=[1, 2, 3, 0, "inf", "-inf", 0.5, -2], dim=lambda: d.dims(len(shape)), keepdim=FLAG
    )
    return f"{name}({d.tensor(shape)}{options}{d.options(dtype=FLOATS) if d.chance(0.3) else ''})"


@generates("softmax log_softmax glu normalize")
def along_a_dim(d, name):
    shape = d.shape(1) if d.chance(0.9) else []
    # PyTorch does not check the dtype of an empty input.
    if 0 in shape and d.dtype not in FLOATS:
        return None
    dim = d.dim(len(shape))
    if name == "glu" and shape and d.chance(0.9):
        shape[dim % len(shape)] *= 2
    options = {"dtype": ["f32", "f64"]} if "softmax" in name and d.chance(0.3) else {}
    if name == "normalize":
        options = {"p": [1, 2.0, 3, "inf", 0.5], "eps": lambda: d.number(0.75, 2.0**-10)}
    return f"{name}({d.tensor(shape)}, dim={dim}{d.options(**options)})"


@generates("layer_norm rms_norm group_norm batch_norm")
def norm(d, name):
    shape = d.shape(2 if name in ("group_norm", "batch_norm") else 1)
    # PyTorch checks nothing of an empty input to `batch_norm`, and fails on no channels.
    if name == "batch_norm" and 0 in shape and (d.dtype not in FLOATS or shape[1] == 0):
        return None
    x = d.tensor(shape)
    size = shape[1:2] if name in ("group_norm", "batch_norm") else shape[d.randrange(len(shape)) :]
    d.finite = True
    mixed = d.dtype in ("f16", "bf16") and d.chance(0.3)

    def parameter(positive=False):
        return d.tensor(size if d.chance(0.97) else [*size, 2], "f32" if mixed else d.dtype, positive)

    options = {"weight": parameter, "eps": lambda: d.number(0.25, 2.0**-10)}
    options |= {} if name == "rms_norm" else {"bias": parameter}
    if name == "group_norm":
        groups = d.choice([n for n in range(1, 17) if shape[1] % n == 0] * 5 + [3])
        return f"group_norm({x}, {groups}{d.options(**options)})"
    if name == "batch_norm" and d.chance(0.5):
        return f"batch_norm({x}, None, None, training={d.chance(0.95)}{d.options(**options)})"
    if name == "batch_norm":
        d.frozen = (parameter(), parameter(positive=True))
        return f"batch_norm({x}, {', '.join(d.frozen)}{d.options(**options)})"
    return f"{name}({x}, {size}{d.options(**options)})"


REDUCTIONS = ["'none'", "'sum'", "'mean'"]


@generates("mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits")
def pointwise_loss(d, name):
    shape = d.shape()
    x = d.tensor(shape)

    def weight():
        d.frozen += (d.tensor(d.broadcastable(shape) if "binary" in name else shape, positive=True),)
        return d.frozen[-1]

    if "binary" in name:
        target = d.given(torch.rand(shape).to(DTYPES[d.dtype]))
        return f"{name}({x}, {target}{d.options(weight=weight, pos_weight=weight, reduction=REDUCTIONS)})"
    options = {"beta": lambda: d.number(0.5, 2.0, 0.0)} if "smooth" in name else {"weight": weight}
    target = d.tensor(shape if d.chance(0.8) else d.broadcastable(shape))
    # PyTorch has integer kernels for some of these and not for others. We take floats alone.
    return f"{name}({x}, {target}{d.options(reduction=REDUCTIONS, **options)})" if d.dtype in FLOATS else None


@generates("binary_cross_entropy")
def probability_loss(d, name):
    shape = d.shape()
    # Some predictions are certain, and in a few calls some are no probabilities.
    predicted = (torch.rand(shape) * 1.2 - 0.1).clamp(0, 1 if d.chance(0.9) else 2)
    x, target = (d.given(each.to(DTYPES[d.dtype])) for each in (predicted, torch.rand(shape)))

    def weight():
        d.frozen += (d.tensor(d.broadcastable(shape), positive=True),)
        return d.frozen[-1]

    return (
        f"{name}({x}, {target}{d.options(weight=weight, reduction=REDUCTIONS)})"
        if d.dtype in FLOATS
        else None
    )


@generates("huber_loss kl_div")
def loss_with_a_tail(d, name):
    shape = d.shape()
    x, other = d.tensor(shape), shape if d.chance(0.8) else d.broadcastable(shape)
    if name == "kl_div":
        options = d.options(reduction=[*REDUCTIONS, "'batchmean'"], log_target=FLAG)
        return f"{name}({x}, {d.tensor(other, positive=True)}{options})"
    options = d.options(reduction=REDUCTIONS, delta=lambda: d.number(0.5, 2.0, 0.25, 0.0))
    weight = d.options(weight=lambda: d.tensor(shape, positive=True))
    return f"{name}({x}, {d.tensor(other)}{options}{weight})" if d.dtype in FLOATS else None


@generates("nll_loss cross_entropy")
def class_loss(d, name):
    shape = d.shape(1)
    axis = min(len(shape) - 1, 1)
    shape[axis] = 0 if d.chance(0.1) else shape[axis]
    x = d.tensor(shape)

    def weight():
        d.frozen = (d.tensor([shape[axis]], positive=True),)
        return d.frozen[0]

    options = {"weight": weight, "reduction": REDUCTIONS}
    if name == "cross_entropy":
        options["label_smoothing"] = lambda: d.number(0.125, 1.0, 0.0)
    if name == "cross_entropy" and d.chance(0.2):
        return f"{name}({x}, {d.given(torch.rand(shape).to(DTYPES[d.dtype]))}{d.options(**options)})"
    rows, ignored = shape[:axis] + shape[axis + 1 :], d.choice([-100, -100, 0, 1, 999])
    skipped = torch.rand(rows) < (0.2 if shape[axis] else 1.0)
    target = torch.randint(max(shape[axis], 1), rows).masked_fill(skipped, ignored)
    if d.chance(0.1):
        target = target.to(torch.uint8 if 0 <= ignored < 256 and d.chance(0.7) else torch.int32)
    # Under `Terms`, PyTorch smooths a weighted loss by a gather that fails on these.
    if name == "cross_entropy" and (target.dtype == torch.uint8 or not shape[axis]):
        del options[d.choice(["weight", "label_smoothing"])]
    return f"{name}({x}, {d.given(target)}, ignore_index={ignored}{d.options(**options)})"


@generates("embedding")
def embedding(d, name):
    rows = d.choice([1, 2, 5, 33])
    indices = torch.randint(rows, d.shape(0, 2)).to(
        d.choice([torch.int64] * 5 + [torch.int32] * 4 + [torch.uint8])
    )
    given, weight = d.given(indices), d.tensor([rows, *d.shape(1, 1)][: 1 if d.chance(0.05) else 2])
    options = d.options(padding_idx=[0, -1, -rows, rows - 1, rows], scale_grad_by_freq=FLAG)
    return f"{name}({given}, {weight}{options})"


def index_tensor(d, shape, extent, from_end=False, dtypes=(torch.int64,) * 8 + (torch.int32, torch.float32)):
    """Good indices, apart from some of another dtype."""
    return d.given(torch.randint(-extent * from_end, max(extent, 1), shape).to(d.choice(dtypes)))


@generates("embedding_bag")
def embedding_bag(d, name):
    rows, shape, d.values = d.choice([1, 2, 5, 33]), [d.randint(1, 9), d.randint(1, 9)], "normal"
    given, weight = index_tensor(d, shape, rows), d.tensor([rows, d.choice([1, 3, 16, 33])])
    mode = d.choice(["sum", "sum", "mean", "max"])
    factors = d.options(per_sample_weights=lambda: d.tensor(shape)) if mode == "sum" or d.chance(0.1) else ""
    return (
        f"{name}({given}, {weight}, mode='{mode}'{factors}{d.options(padding_idx=[0, -1, rows - 1, rows])})"
    )


@generates("gather take_along_dim take index_select one_hot")
def lookup(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1, 3)
    if name == "one_hot":
        classes = d.choice([1, 2, 7, 33])
        return f"one_hot({index_tensor(d, shape, classes)}, {classes})"
    x, dim = d.tensor(shape), d.dim(len(shape))
    extent = shape[dim % len(shape)] if shape else 1
    if name == "take":
        return f"take({x}, {index_tensor(d, d.shape(0, 2), math.prod(shape), from_end=True)})"
    if name == "index_select":
        return f"index_select({x}, {dim}, {index_tensor(d, d.shape(0, 1), extent)})"
    wanted = [n if d.chance(0.7) else d.randint(1, n + 1) if name == "gather" else 1 for n in shape]
    if shape:
        wanted[dim % len(shape)] = d.choice([1, 1, 2, 5, 40])
    if name == "gather":
        return f"gather({x}, {dim}, {index_tensor(d, wanted, extent)})"
    if d.chance(0.2):
        return f"{name}({x}, {index_tensor(d, wanted, math.prod(shape))})"
    return f"{name}({x}, {index_tensor(d, wanted, extent, from_end=True)}, {dim})"


def places(d, shape, dim, extent, repeats):
    """Indices that differ along each line unless they may repeat. PyTorch leaves open which write wins."""
    if repeats or not shape or not extent:
        return index_tensor(d, shape, extent)
    lines = [extent if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    order = torch.rand(lines).argsort(dim % len(shape))
    return d.given(order[tuple(slice(n) for n in shape)].contiguous())


@generates("scatter scatter_add scatter_reduce index_add index_reduce index_copy index_fill")
def write(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1, 3)
    how = d.choice(["sum", "prod", "mean", "amax", "amin"]) if "reduce" in name else None
    if how in ("prod", "amax", "amin") and d.values == "infinite":
        d.values = "ties"
    x, dim = d.tensor(shape), d.dim(len(shape))
    extent, repeats = shape[dim % len(shape)] if shape else 1, name not in ("scatter", "index_copy")
    count = d.choice([1, 1, 2, 5, 12] if how == "prod" else [1, 2, 5, 40]) if shape else 1
    count = count if repeats else min(count, extent)
    options = f", '{how}'{d.options(include_self=FLAG)}" if how else ""
    wanted = [count if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    if name == "index_fill":
        return f"{name}({x}, {dim}, {index_tensor(d, [count], extent, True)}, {d.number()})"
    if name.startswith("index"):
        options += d.options(alpha=[2, -1]) if name == "index_add" else ""
        return f"{name}({x}, {dim}, {places(d, [count], 0, extent, repeats)}, {d.tensor(wanted)}{options})"
    wanted = [d.randint(1, n + 1) if d.chance(0.15) and repeats else n for n in wanted]
    index = places(d, wanted, dim, extent, repeats)
    source = d.number() if name == "scatter" and d.chance(0.3) else d.tensor(wanted, d.other_dtype())
    return f"{name}({x}, {dim}, {index}, {source}{options})"


@generates("index_put")
def index_put(d, name):
    shape, accumulate = d.shape(1), d.chance(0.6)
    x, named = d.tensor(shape), d.randint(1, len(shape))
    if d.chance(0.15):
        return f"{name}({x}, [{d.tensor(shape[:named], 'bool')}], {d.tensor(shape[named:])}, {accumulate})"
    common = [d.randint(1, 4) for _ in range(d.randint(1, 2))] if accumulate else [min(shape[0], 3)]
    indices = [places(d, common, 0, shape[0], accumulate)]
    indices += [index_tensor(d, d.broadcastable(common), extent, True) for extent in shape[1:named]]
    values = d.tensor(d.broadcastable(common + shape[named:]))
    return f"{name}({x}, [{', '.join(indices)}], {values}, {accumulate})"


@generates("index_by_tensors")
def index_by_tensors(d, name):
    shape, common = d.shape(1), [d.randint(1, 4) for _ in range(d.randint(1, 2))]
    x = d.tensor(shape)

    def index(extent):
        if d.chance(0.55):
            return index_tensor(d, d.broadcastable(common), extent, True, [torch.int64, torch.int32])
        return d.choice([":", ":", "1:", "0", "None, :"])

    return f"{x}[{', '.join(index(extent) for extent in shape[: d.randint(1, len(shape))])},]"


@generates(" ".join(f"{kind}_pool{n}d" for kind in ("avg", "max", "adaptive_avg") for n in (1, 2, 3)))
def pool(d, name):
    dims = int(name[-2])
    leading = [d.choice([1, 2, 2, 3] * 5 + [0]) for _ in range(d.choice([1, 2] * 15 + [3]))]
    x = d.tensor(leading + [d.randint(1, [70, 13, 6][dims - 1]) + 1 for _ in range(dims)])

    def sizes(*choices):
        return d.choice(choices) if d.chance(0.4) else [d.choice(choices) for _ in range(dims)]

    if name.startswith("adaptive"):
        # PyTorch takes any rank and dtype for an output of one element, but for no other.
        return (
            f"{name}({x}, {sizes(1, 2, 3, 4, 5, 7, 9)})" if len(leading) < 3 and d.dtype in FLOATS else None
        )
    options = {"stride": lambda: sizes(1, 1, 2, 2, 3, 4), "ceil_mode": FLAG}
    options["padding"] = lambda: sizes(*[1] * 6, 0, 0, 2)
    if name.startswith("max"):
        options |= {"dilation": lambda: sizes(1, 1, 2), "return_indices": FLAG}
        # Its max_pool1d takes integers only with `return_indices`, and no empty channels only without.
        if dims == 1 and d.dtype not in FLOATS:
            return None
    else:
        options |= {"count_include_pad": FLAG} | ({"divisor_override": [None, 1, 5, -2]} if dims > 1 else {})
    return f"{name}({x}, {sizes(1, 2, 2, 2, 3, 3, 3, 4, 5)}{d.options(**options)})"


@generates("tril triu")
def triangle(d, name):
    diagonal = d.choice([d.randint(-6, 6)] * 8 + [200, -200])
    return f"{name}({d.tensor(d.shape(2 if d.chance(0.95) else 0))}{d.options(diagonal=[diagonal])})"


@generates("arange zeros ones full")
def source(d, name):
    if name == "arange":
        bounds = d.choice(
            [[7], [0], [3, 40], [5, -20, -3], [0.5, 9.25, 0.75], [1, 2, 0.125], [3, 1], [0, 5, 0]]
        )
        whole = all(isinstance(bound, int) for bound in bounds)
        return f"arange({', '.join(map(str, bounds))}{d.options(dtype=FLOATS + ['i32', 'i8'] * whole)})"
    fill = f", {d.number(2.5, 3, True)}" if name == "full" else ""
    return f"{name}({d.shape()}{fill}{d.options(dtype=list(DTYPES))})"


@generates(
    "reshape permute transpose squeeze unsqueeze flatten flip narrow expand chunk split pad roll repeat index"
)
def view(d, name):
    shape = d.shape(0 if d.chance(0.1) else 1)
    x, rank = d.tensor(shape), len(shape)
    dim = d.dim(rank)
    extent = shape[dim % rank] if rank else 1
    if name == "index":
        return f"{x}[{', '.join(indices(d, shape))},]"
    cut = d.randint(0, extent)
    arguments = {
        "reshape": [d.choice([d.sample(shape, rank), [-1], [1, -1, *shape[:1]], [2, -1]])],
        "permute": [d.sample(range(rank), rank)],
        "transpose": [dim, d.dim(rank)],
        "squeeze": [d.dims(rank)] * d.randint(0, 1),
        "unsqueeze": [d.dim(rank + 1)],
        "flatten": [dim, d.dim(rank)][: d.randint(0, 2)],
        "flip": [d.axes(rank)],
        "narrow": [dim, d.randint(-extent, extent), d.randint(0, extent // 2 + 1)],
        "expand": [[2] * d.randint(0, 1) + [d.choice([-1, n, 3 if n == 1 else n]) for n in shape]],
        "chunk": [d.randint(1, 4), dim],
        "split": [d.choice([extent // 3 + 1, [cut, extent - cut], [cut, 0, 1]]), dim],
        "roll": d.choice([[d.randint(-9, 9)], [d.randint(-9, 9), dim], [[1, -3], [dim, d.dim(rank)]]]),
        "repeat": [[d.choice([1, 1, 2, 3, 0]) for _ in range(rank + d.choice([0, 0, 0, 1, 1, -1]))]],
        "pad": [[d.choice([0, 1, 2, 5, -1]) for _ in range(2 * d.randint(0, min(rank, 2)))]],
    }[name]
    options = d.options(value=lambda: d.number(2.0, 7)) if name == "pad" else ""
    return f"{name}({', '.join(map(str, [x, *arguments]))}{options})"


@generates("pad_with_elements")
def pad_with_elements(d, name):
    count = d.randint(1, 3)
    shape = [d.randint(1, 3) for _ in range(d.choice([1, 2] * 9 + [0]))] + [
        d.randint(2, 6) for _ in range(count)
    ]
    amounts = [d.choice([0, 1, 1, 1, 1, 2, 2, 3, -1]) for _ in range(2 * count)]
    return f"pad({d.tensor(shape)}, {amounts}, '{d.choice(['reflect', 'replicate', 'circular'])}')"


def indices(d, shape):
    def bound(extent):
        return "" if d.chance(0.4) else d.randint(-extent - 1, extent + 1)

    def index(extent):
        if d.chance(0.3):
            return str(d.randint(-extent, extent))
        return f"{bound(extent)}:{bound(extent)}:{d.choice(['', '', 1, 2, 3, 7])}"

    skipped = d.randint(0, len(shape))
    chosen = [index(n) for n in shape[:skipped]] + ["..."] + [index(n) for n in shape[skipped + 1 :]]
    chosen.insert(d.randint(0, len(chosen)), "None")
    return chosen


@generates("cat stack")
def joined(d, name):
    shape = d.shape(1, 3)
    dim = d.dim(len(shape))
    parts = []
    for _ in range(d.randint(1, 4)):
        if name == "cat" or d.chance(0.03):
            shape[dim % len(shape)] = d.choice([0, 1, 2, 3, 8])
        parts.append(d.tensor(shape, d.other_dtype()))
    return f"{name}([{', '.join(parts)}], dim={dim})"


# These are what the benchmarks measure, and they have the most arguments to combine.
FAVOURED = words(
    "prelu hardshrink div avg_pool1d avg_pool2d avg_pool3d tril triu index_by_tensors pad_with_elements "
    "interpolate"
)


def cases(scale):
    for operation, generator in GENERATORS.items():
        for number in range(CALLS_PER_SCALE * scale * (3 if operation in FAVOURED else 1)):
            d = Draw(operation, number)
            text = generator(d, operation)
            case = text and answer(Call(operation, text, d.inputs, d.frozen), f"{operation}/{number}")
            if case:
                yield case
