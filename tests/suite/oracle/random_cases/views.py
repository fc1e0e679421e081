"""Calls that make tensors, or only move their elements."""

from ..answers import DTYPES
from .draw import FLOATS, generates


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
    "reshape permute transpose squeeze unsqueeze flatten unflatten flip narrow expand chunk split pad roll "
    "repeat repeat_interleave index"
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
        "unflatten": [dim, d.choice([[-1, 2], [1, extent], [extent, -1, 1], [3, 2], []])],
        "repeat_interleave": [d.choice([1, 2, 3, 0, -1]), dim][: d.choice([1, 2, 2])],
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
