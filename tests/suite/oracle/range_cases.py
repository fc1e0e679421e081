"""Calls at the ends of the dtypes' ranges: each argument that is a number, and reductions of extreme data."""

import itertools
import random

import torch

from .answers import DTYPES, Call, answer, words

NUMBERS = words("-1 2.5 -0.5 128 -129 256 -256 70000 -1e6 2147483648 -3e9 1e19 3.4e38 -1e39 inf -inf nan")
WITH_A_NUMBER = """
    x + $; $ - x; x * $; x / $; x // $; x % $; fmod(x, $); x ** $; $ ** x; x < $; x == $; x & $
    add(x, x, alpha=$); sub(x, x, alpha=$); clamp(x, $); clamp(x, None, $); lerp(x, x.flip(0), $)
    where(x > 0, x, $); masked_fill(x, x > 0, $); nan_to_num(x / (x != 1), posinf=$); pad(x, [1, 1], value=$)
    full_like(x, $); full([2], $, dtype=x.dtype); threshold(x, $, 1); threshold(x, 1, $); leaky_relu(x, $)
    elu(x, $); hardtanh(x, $, 1); hardtanh(x, 0, $); hardshrink(x, $); softshrink(x, $); softplus(x, 1, $)
    softplus(x, $)
"""
MAGNITUDES = {"f32": [1e-36, 1e-25, 1e18, 1e30, 5e37], "bf16": [1e-17, 1e17], "f64": [1e-150, 1e150]}
OF_EXTREME_DATA = "var(x, $); std(x, $); var_mean(x, $); logsumexp(x, $); softmax(x, $); log_softmax(x, $)"
CALLS_PER_SCALE = 300


def calls_in(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def operation_of(text):
    signs = {" // ": "floor_divide", " / ": "div", " % ": "remainder", " ** ": "pow"}
    name = text.split("(")[0]
    return name if name.isidentifier() else next((signs[sign] for sign in signs if sign in text), "operator")


def differs_by_design(text, dtype, number):
    """A divisor that wraps to 0 gives 0 here, and `clamp` passes on a bound that is NaN."""
    divides = operation_of(text) in ("floor_divide", "remainder", "fmod")
    wraps = dtype in ("u8", "i8") and number in ("256", "-256", "2147483648")
    return (divides and wraps) or (text.startswith("clamp") and number == "nan")


def with_a_number(text, dtype, number):
    x = torch.tensor([1, 2, 3, 100] + [-1, -3] * DTYPES[dtype].is_signed).to(DTYPES[dtype])
    return Call(operation_of(text), text.replace("$", f"({number})"), {"x": x}, frozen=("x",))


def of_extreme_data(text, dtype, magnitude, dim):
    x = (torch.randn(37, 21, dtype=torch.float64) * magnitude).to(DTYPES[dtype])
    return Call(operation_of(text), text.replace("$", str(dim)), {"x": x}, frozen=("x",))


def cases(scale):
    torch.manual_seed(0)
    every = itertools.product(calls_in(WITH_A_NUMBER), DTYPES, NUMBERS)
    every = [choice for choice in every if not differs_by_design(*choice)]
    random.Random(0).shuffle(every)
    calls = [with_a_number(*choice) for choice in every[: CALLS_PER_SCALE * scale]]
    for text, dtype, dim in itertools.product(calls_in(OF_EXTREME_DATA), MAGNITUDES, [0, 1]):
        calls += [of_extreme_data(text, dtype, magnitude, dim) for magnitude in MAGNITUDES[dtype]]
    answers = (answer(call, f"{call.operation}/{number}") for number, call in enumerate(calls))
    return filter(None, answers)
