"""Prints common layers at widths that are no power of two, as more workloads to fit the cost model on."""

import itertools
import math
from collections.abc import Iterator

from benches.make_sweep import LAYER_NORM_BACKWARD, SIZES, case, tensor

ROW_WIDTHS = (24, 50, 81, 112, 160, 224, 640, 1152, 1536, 2560)
# The channels and the side of an image.
IMAGES = ((24, 56), (40, 28), (88, 56), (120, 28), (168, 14), (480, 14), (1152, 7))
# Narrow rows, as in the first stages of a vision model, and the steps and channels of a sequence.
NARROW_WIDTHS = (48, 64, 80, 128, 144, 192, 320)
SEQUENCES = ((512, 768), (2048, 2560), (1000, 160), (4096, 1024))
# The classes and the side of a map of scores.
MAPS = ((19, 128), (5, 96), (40, 64))
MEGABYTES = (30, 70, 160)
DTYPES = ("bf16", "f32", "f16", "bf16")

ROWS = {
    "softmax": "y = softmax(x * 0.125 + w, dim=-1)",
    "add_layer_norm": "s = x + g; y = layer_norm(s, x.shape[1:], w, w)",
    "rms_norm_bwd": "dx, dw = grad(rms_norm(x, x.shape[1:], w, 1e-6), [x, w], g)",
    "layer_norm_bwd": LAYER_NORM_BACKWARD,
}
CHANNELS_LAST = {
    "batch_norm_and_mean": "y = relu(batch_norm(x, None, None, w, w, True)); m = mean(y, [2, 3])",
    "gate_bwd": "dx = g * s; ds = sum(g * x, [2, 3])",
}
# Under autocast a norm reads f32, and its gradient comes and goes in a half type.
MIXED = {
    "mixed_layer_norm_bwd": LAYER_NORM_BACKWARD.format("bf16"),
    "mixed_add_norm": "s = x + g; y = cast(layer_norm(s, x.shape[1:], w, w), bf16)",
}
ALONG_STEPS = {
    "running_mean": "y = cumsum(x, 1) / (arange(x.shape[1]) + 1)[:, None]",
    "gated_scan": "_a = sigmoid(g.float()); y = cast(linear_recurrence(x * (1 - _a), _a, 1), bf16)",
    "decaying_scan": "_a = exp(-softplus(g.float())); y = linear_recurrence(x * sqrt(1 - _a * _a), _a, 1)",
    "normalise_steps": "y = (x - mean(x, 1, True)) * rsqrt(var(x, 1, keepdim=True) + 1e-5)",
}
PLANES = {
    "class_softmax_bwd": "dx = grad(softmax(x, 1), x, g)",
    "class_entropy": "y = sum(softmax(x, 1) * log_softmax(g, 1), 1)",
    "smooth": "y = avg_pool2d(x * x, 3, 1, 1) - avg_pool2d(x, 3, 1, 1) * g",
}


def with_used(name: str, program: str, inputs: dict[str, str]) -> str:
    words = set("".join(c if c.isalnum() else " " for c in program.partition("=")[2]).split())
    made = {statement.partition("=")[0].strip() for statement in program.split(";")}
    return case(name, program, {key: spec for key, spec in inputs.items() if key in words - made})


def cases() -> Iterator[str]:
    sizes, dtypes = itertools.cycle(MEGABYTES), itertools.cycle(DTYPES)
    for (name, program), width in itertools.product(ROWS.items(), ROW_WIDTHS):
        dtype = next(dtypes)
        rows = math.ceil(next(sizes) * 1e6 / (2 * SIZES[dtype] * width))
        x, column = tensor(dtype, rows, width), tensor("f32", rows, 1)
        inputs = {"x": x, "g": x, "w": tensor(dtype, width), "mu": column, "rstd": column + "+"}
        yield with_used(f"{name}_{width}_{dtype}", program.format(dtype), inputs)
    for (name, program), (channels, side) in itertools.product(CHANNELS_LAST.items(), IMAGES):
        batch = math.ceil(next(sizes) * 1e6 / (4 * channels * side**2))
        x = tensor("bf16", batch, channels, side, side) + ":channels_last"
        inputs = {"x": x, "g": x, "w": tensor("bf16", channels), "s": tensor("bf16", batch, channels, 1, 1)}
        yield with_used(f"{name}_{channels}_bf16", program, inputs)
    for (name, program), width in itertools.product(MIXED.items(), NARROW_WIDTHS):
        rows = math.ceil(next(sizes) * 1e6 / (4 * width))
        x, g, column = tensor("f32", rows, width), tensor("bf16", rows, width), tensor("f32", rows, 1)
        inputs = {"x": x, "g": g, "w": tensor("f32", width), "mu": column, "rstd": column + "+"}
        yield with_used(f"{name}_{width}", program, inputs)
    for (name, program), (steps, channels) in itertools.product(ALONG_STEPS.items(), SEQUENCES):
        x = tensor("bf16", math.ceil(next(sizes) * 1e6 / (4 * steps * channels)), steps, channels)
        yield with_used(f"{name}_{steps}_{channels}", program, {"x": x, "g": x})
    for (name, program), (classes, side) in itertools.product(PLANES.items(), MAPS):
        dtype = next(dtypes)
        batch = math.ceil(next(sizes) * 1e6 / (2 * SIZES[dtype] * classes * side**2))
        x = tensor(dtype, batch, classes, side, side)
        yield with_used(f"{name}_{classes}_{dtype}", program, {"x": x, "g": x})


if __name__ == "__main__":
    print("\n".join(cases()), end="")
