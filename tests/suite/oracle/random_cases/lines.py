"""Calls of what works along axes: reductions, scans, sorts, norms, resampling and pools."""

import torch

from ..answers import DTYPES, words
from .draw import FLAG, FLOATS, generates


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
