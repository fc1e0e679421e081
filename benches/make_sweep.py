"""Prints benches/sweep.toml: common operations at awkward widths, windows and layouts, to find cliffs."""

import itertools
import math
from collections.abc import Iterator

BYTES = 128e6
SIZES = {"f32": 4, "f16": 2, "bf16": 2}

# Tiny, prime, a power of two plus one, and wider than any cache. Neighbouring operations start on different
# dtypes, so that each width meets all three.
WIDTHS = (3, 12, 33, 127, 384, 1025, 4099, 16384, 65537, 262144)

LAYER_NORM_BACKWARD = (
    "_g = cast(g, f32); _h = (cast(x, f32) - mu) * rstd; _d = _g * cast(w, f32); "
    "dx = cast(rstd * (_d - mean(_d, dim=-1, keepdim=True)"
    " - _h * mean(_d * _h, dim=-1, keepdim=True)), {0}); "
    "dw = cast(sum(_g * _h, dim=0), {0}); db = cast(sum(_g, dim=0), {0})"
)

# The operation, the size, stride and padding of its window, the dtype, and the shape less its batch axis.
POOLS = (
    ("avg_pool1d", 5, 3, 2, "f16", (64, 10007)),
    ("avg_pool1d", 16, 16, 0, "f32", (80, 3001)),
    ("avg_pool2d", 2, 2, 0, "bf16", (96, 57, 57)),
    ("avg_pool2d", 3, 1, 1, "f16", (192, 35, 35)),
    ("avg_pool2d", 5, 3, 0, "f32", (768, 17, 17)),
    ("avg_pool2d", 7, 7, 0, "f32", (2048, 7, 7)),
    ("avg_pool3d", 2, 2, 0, "f16", (16, 15, 55, 55)),
    ("max_pool2d", 3, 2, 0, "bf16", (64, 147, 147)),
    ("max_pool2d", 5, 1, 2, "f32", (256, 20, 20)),
)


def case(name: str, program: str, inputs: dict[str, str], extra: str = "") -> str:
    listed = ", ".join(f'{key} = "{value}"' for key, value in inputs.items())
    return f'[{name}]\nprogram = "{program}"\ninputs = {{ {listed} }}\n{extra}'


def tensor(dtype: str, *shape: int) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def batch(dtype: str, elements: float) -> int:
    """How many items make up BYTES, if each moves this many elements."""
    return math.ceil(BYTES / (SIZES[dtype] * elements))


def widths() -> Iterator[str]:
    for number, operation in enumerate(
        ("softmax", "layer_norm_fwd", "layer_norm_bwd", "row_sum", "column_sum")
    ):
        for width, dtype in zip(WIDTHS, itertools.islice(itertools.cycle(SIZES), number, None), strict=False):
            passes = {"softmax": 2, "layer_norm_fwd": 2, "layer_norm_bwd": 3}.get(operation, 1)
            rows = batch(dtype, passes * width)
            name, x, w = f"{operation}_{width}_{dtype}", tensor(dtype, rows, width), tensor(dtype, width)
            if operation == "softmax":
                yield case(name, "y = softmax(x, dim=-1)", {"x": x})
            elif operation == "layer_norm_fwd":
                yield case(name, f"y = layer_norm(x, [{width}], w, b)", {"x": x, "w": w, "b": w})
            elif operation == "layer_norm_bwd":
                saved = tensor("f32", rows, 1)
                eager = (
                    f"aten.native_layer_norm_backward(g, x, [{width}], mu, rstd, w, w, [True, True, True])"
                )
                inputs = {"g": x, "x": x, "w": w, "mu": saved, "rstd": f"{saved}+"}
                yield case(
                    name, LAYER_NORM_BACKWARD.format(dtype), inputs, f'eager = "dx, dw, db = {eager}"\n'
                )
            else:
                yield case(name, f"y = sum(x, dim={-1 if operation == 'row_sum' else 0})", {"x": x})


def pools() -> Iterator[str]:
    for operation, size, stride, padding, dtype, shape in POOLS:
        pooled = (shape[0], *((extent + 2 * padding - size) // stride + 1 for extent in shape[1:]))
        elements = math.prod(shape) + math.prod(pooled)
        count = batch(dtype, elements)
        name = f"{operation}_k{size}s{stride}_{dtype}"
        call = f"{operation}(x, {size}, stride={stride}, padding={padding})"
        x, g = tensor(dtype, count, *shape), tensor(dtype, count, *pooled)
        yield case(f"{name}_fwd", f"y = {call}", {"x": x})
        if operation.startswith("avg"):
            # The gradient of an average does not read `x`.
            moved = f"bytes = {count * elements * SIZES[dtype]}\n"
            yield case(f"{name}_bwd", f"dx, = grad({call}, [x], g)", {"x": x, "g": g}, moved)


def layouts() -> Iterator[str]:
    image, half_image = "f32[32,64,112,112]:channels_last", "bf16[64,256,56,56]:channels_last"
    channels = {"w": "bf16[256]", "b": "bf16[256]"}
    yield case("channels_last_avg_pool", "y = avg_pool2d(x, 3, stride=2, padding=1)", {"x": image})
    yield case("channels_last_max_pool", "y = max_pool2d(relu(x), 3, stride=2, padding=1)", {"x": half_image})
    prelu = "dx, da = grad(prelu(x, a), [x, a], g)"
    yield case("channels_last_prelu_bwd", prelu, {"x": image, "a": "f32[64]", "g": image})
    norm = "y = relu(batch_norm(x, None, None, w, b, training=True))"
    yield case("channels_last_batch_norm", norm, {"x": half_image, **channels})
    yield case("channels_last_group_norm", "y = silu(group_norm(x, 32, w, b))", {"x": half_image, **channels})
    yield case("channels_last_mixed_add", "y = x + z", {"x": "f32[32,64,112,112]", "z": image})

    yield case("transposed_add", "y = x + z", {"x": "f16[4099,8191]", "z": "f16[4099,8191]:transposed"})
    yield case("transposed_softmax", "y = softmax(x, dim=-1)", {"x": "bf16[65536,512]:transposed"})
    yield case("transposed_row_sum", "y = sum(x, dim=-1)", {"x": "f32[32768,1000]:transposed"})
    norm = "y = layer_norm(x, [256], w, b)"
    yield case("transposed_layer_norm", norm, {"x": "bf16[32,4096,256]:transposed", **channels})

    yield case("misaligned_add", "y = x + z", {"x": "f16[25000001]:misaligned", "z": "f16[25000001]"})
    yield case("misaligned_softmax", "y = softmax(x, dim=-1)", {"x": "bf16[32768,1024]:misaligned"})
    yield case("misaligned_column_sum", "y = sum(x, dim=0)", {"x": "f32[32768,1024]:misaligned"})
    yield case("misaligned_avg_pool", "y = avg_pool2d(x, 2)", {"x": "f32[32,64,112,112]:misaligned"})


def lookups() -> Iterator[str]:
    # Indices come from the low digits of random floats, since random integers are below 10.
    lookup = "embedding(cast(t * t * 1e7, i64) % e.shape[0], e)"
    for width, dtype in ((33, "f32"), (1024, "bf16")):
        count = batch(dtype, 2 * width)
        inputs = {"t": tensor("f32", count), "e": tensor(dtype, 4 * count, width)}
        moved = count * (4 + 2 * width * SIZES[dtype])
        yield case(f"embedding_{width}_{dtype}", f"y = {lookup}", inputs, f"bytes = {moved}\n")
    inputs = {
        "t": "f32[40,1024]",
        "e": "f16[200000,768]",
        "p": "f16[1024,768]",
        "w": "f16[768]",
        "b": "f16[768]",
    }
    moved = 40 * 1024 * 4 + (2 * 40 * 1024 + 1024 + 2) * 768 * 2
    yield case(
        "embedding_layer_norm", f"y = layer_norm({lookup} + p, [768], w, b)", inputs, f"bytes = {moved}\n"
    )


def scans() -> Iterator[str]:
    for width, dtype in ((100, "f32"), (4096, "f32"), (32000, "bf16")):
        x = tensor(dtype, batch(dtype, 2 * width), width)
        yield case(f"cumsum_{width}_{dtype}", "y = cumsum(x, -1)", {"x": x})
    yield case("cumsum_columns", "y = cumsum(x, 1)", {"x": "f32[8,2048,1024]"})
    yield case("cumsum_one_line", "y = cumsum(x, 0)", {"x": "f32[16777216]"})


if __name__ == "__main__":
    print(
        "# Written by `python benches/make_sweep.py > benches/sweep.toml`. Each case moves 100 MB or more.\n"
    )
    print("\n".join([*widths(), *pools(), *layouts(), *lookups(), *scans()]), end="")
