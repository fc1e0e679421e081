"""The math functions at f64 arguments, to twice the precision of f64."""

import random

import mpmath as mp

POINTS_PER_SCALE = 200
mp.mp.prec = 130


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


SELU_SCALE = mp.mpf("1.0507009873554804934193349852946")
SELU_ALPHA = mp.mpf("1.6732632423543772848170429916717")

# Each function, the greatest magnitude of its arguments, and their least value.
FUNCTIONS = {
    "exp(x)": (mp.exp, 745, None),
    "exp2(x)": (lambda x: 2**x, 1074, None),
    "expm1(x)": (mp.expm1, 709, None),
    "log(x)": (mp.log, 1e308, 0),
    "log2(x)": (lambda x: mp.log(x, 2), 1e308, 0),
    "log10(x)": (mp.log10, 1e308, 0),
    "log1p(x)": (mp.log1p, 1e308, -1),
    "sin(x)": (mp.sin, 1e30, None),
    "cos(x)": (mp.cos, 1e30, None),
    "tanh(x)": (mp.tanh, 30, None),
    "erf(x)": (mp.erf, 8, None),
    "tan(x)": (mp.tan, 1e30, None),
    "asin(x)": (mp.asin, 1, None),
    "acos(x)": (mp.acos, 1, None),
    "atan(x)": (mp.atan, 1e30, None),
    "atan2(x, full_like(x, -3))": (lambda x: mp.atan2(x, -3), 1e30, None),
    "sinh(x)": (mp.sinh, 710, None),
    "cosh(x)": (mp.cosh, 710, None),
    "asinh(x)": (mp.asinh, 1e308, None),
    "acosh(x)": (mp.acosh, 1e308, 1),
    "atanh(x)": (mp.atanh, 1, None),
    "erfc(x)": (mp.erfc, 27, None),
    "erfinv(x)": (mp.erfinv, 1, None),
    "lgamma(abs(x))": (mp.loggamma, 30, 0),
    "sqrt(x)": (mp.sqrt, 1e308, 0),
    "rsqrt(x)": (lambda x: 1 / mp.sqrt(x), 1e308, 0),
    "reciprocal(x)": (lambda x: 1 / x, 1e308, None),
    "pow(x, 2.75)": (lambda x: x**2.75, 1e110, 0),
    "pow(1.5, x)": (lambda x: 1.5**x, 1700, None),
    "sigmoid(x)": (sigmoid, 745, None),
    "logsigmoid(x)": (lambda x: -softplus(-x), 745, None),
    "elu(x)": (lambda x: x if x > 0 else mp.expm1(x), 50, None),
    "selu(x)": (lambda x: SELU_SCALE * (x if x > 0 else SELU_ALPHA * mp.expm1(x)), 50, None),
    "softplus(x)": (lambda x: x if x > 20 else softplus(x), 745, None),
    "silu(x)": (lambda x: x * sigmoid(x), 745, None),
    "mish(x)": (lambda x: x * mp.tanh(softplus(x)), 745, None),
    "gelu(x)": (lambda x: x * mp.ncdf(x), 40, None),
    "gelu(x, approximate='tanh')": (
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        40,
        None,
    ),
}


def arguments(rng, greatest, least):
    while True:
        magnitude = rng.choice([4 * rng.random(), greatest * rng.random(), greatest ** rng.uniform(-1, 1)])
        # A function that ends at 1 is at its steepest there.
        magnitude = magnitude if magnitude < 1 or greatest > 1 else 1 - 2 ** rng.uniform(-53, 0)
        x = rng.choice([magnitude, -magnitude])
        if least is None or x > least:
            yield x


def cases(scale):
    for call, (function, greatest, least) in FUNCTIONS.items():
        points = []
        for x in arguments(random.Random(call), greatest, least):
            truth = function(mp.mpf(x))
            if abs(truth) < 1e308:
                points.append([repr(x), repr(float(truth)), repr(float(truth - float(truth)))])
            if len(points) == POINTS_PER_SCALE * scale:
                break
        yield {"call": call, "points": points}
