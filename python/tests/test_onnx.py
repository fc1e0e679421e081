"""ONNX's node tests. Each operator is written with hotfuse's operations, as an importer would write it."""

import importlib
import math
import re

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node

import hotfuse as hf

FP8 = {TensorProto.FLOAT8E4M3FN: 448, TensorProto.FLOAT8E5M2: 57344, TensorProto.FLOAT8E8M0: None}


def from_start(indices, extent):
    return hf.where(indices < 0, indices + extent, indices)


def gather(x, indices, axis=0):
    return x[(slice(None),) * axis + (indices,)]


def gather_elements(x, indices, axis=0):
    return hf.gather(x, axis, from_start(indices, x.shape[axis]))


def scatter_elements(x, indices, updates, axis=0, reduction=None):
    arguments = x, axis, from_start(indices, x.shape[axis]), updates
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    return hf.scatter_reduce(*arguments, names[reduction]) if reduction else hf.scatter(*arguments)


def one_hot(indices, depth, values, axis=-1):
    # A class that is out of range would be a fault, so it goes to one more class, which is cut off.
    classes, depth = from_start(hf.cast(indices, hf.i64), int(depth)), int(depth)
    hot = hf.one_hot(hf.where((classes < 0) | (classes > depth), depth, classes), depth + 1)[..., :depth]
    return values[hot.movedim(-1, axis)]


def cumsum(x, axis, exclusive=0, reverse=0):
    y = hf.cumsum(hf.flip(x, [axis]) if reverse else x, axis, dtype=x.dtype)
    if exclusive:
        y = hf.pad(y.movedim(axis, -1), [1, -1]).movedim(-1, axis)
    return hf.flip(y, [axis]) if reverse else y


def top_k(x, k, axis=-1, largest=1, sorted=1):
    return tuple(hf.topk(x, k[0], axis, bool(largest), bool(sorted)))


def resize(x, roi, scales, sizes=None, *, mode, axes=(0, 1, 2, 3), **options):
    chosen = dict(zip(axes, sizes or scales, strict=True))
    target = [chosen[2], chosen[3]]
    if policy := options.get("keep_aspect_ratio_policy"):
        scale = {"not_larger": min, "not_smaller": max}[policy](chosen[n] / x.shape[n] for n in axes)
        target = [math.floor(scale * extent + 0.5) for extent in x.shape[2:]]
    by_corners = options.get("coordinate_transformation_mode") == "align_corners"
    if mode == "nearest" and sizes:
        # A tie goes to the earlier element, and in PyTorch to the later one.
        return hf.flip(hf.interpolate(hf.flip(x, [2, 3]), target, mode="nearest-exact"), [2, 3])
    mode, aligned = ("nearest-exact", None) if mode == "nearest" else (f"bi{mode}", by_corners)
    return hf.interpolate(x, *((target, None) if sizes else (None, target)), mode, aligned)


def pad(x, pads, value=None, axes=None, mode="constant"):
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    amounts = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    first = min(axis for axis, pair in amounts.items() if any(pair))
    flat = [amount for axis in range(first, x.ndim)[::-1] for amount in amounts.get(axis, (0, 0))]
    return hf.pad(x, flat, {"edge": "replicate", "wrap": "circular"}.get(mode, mode), value)


def bit_shift(x, amount, direction):
    shift = hf.bitwise_left_shift if direction == "LEFT" else hf.bitwise_right_shift
    if x.dtype in (hf.u16, hf.u32):
        return hf.cast(shift(hf.cast(x, hf.i64), hf.cast(amount, hf.i64)), x.dtype)
    return shift(x, amount)


def cast(x, to, saturate=1, round_mode=None):
    if saturate and FP8.get(to):
        x = hf.clamp(x, -FP8[to], FP8[to])
    return hf.cast(x, helper.tensor_dtype_to_np_dtype(to))


TRIGONOMETRY = [
    name for stem in ("sin", "cos", "tan") for name in (stem, f"a{stem}", f"{stem}h", f"a{stem}h")
]

# Each operator's function, and the numbers of the inputs that set shapes and so are constants.
OPERATORS = {
    "Gather": (gather, ()),
    "GatherElements": (gather_elements, ()),
    "ScatterElements": (scatter_elements, ()),
    "OneHot": (one_hot, (1,)),
    "CumSum": (cumsum, (1,)),
    "TopK": (top_k, (1,)),
    "Resize": (resize, (1, 2, 3)),
    "Pad": (pad, (1, 3)),
    "Tile": (hf.repeat, (1,)),
    "BitShift": (bit_shift, ()),
    "Cast": (cast, ()),
    **{name.capitalize(): (getattr(hf, name), ()) for name in TRIGONOMETRY},
}

# The cases that are left out, by patterns of their names.
LEFT_OUT = {
    "uint64": "PyTorch neither shifts nor sorts u64",
    "FNUZ": "hotfuse has no such dtype",
    "to_FLOAT8E8M0": "PyTorch rounds to the nearest, and not up",
    "antialias": "PyTorch weighs the edges otherwise",
    "A_n0p5": "PyTorch's cubic has that slope only with `antialias`, which hotfuse lacks",
    "crop|symmetric|nearest_floor|nearest_ceil": "PyTorch has no such coordinates",
    "downsample_scales.*align_corners": "PyTorch aligns the corners of the size after rounding it",
    "pytorch_half_pixel": "despite the name, PyTorch takes a single result from the centre",
}


def cases():
    with np.errstate(all="ignore"):
        for name in OPERATORS:
            importlib.import_module(f"{node.__name__}.{name.lower()}")
    # Importing a module makes its cases. The public collector would import all, which is slow.
    for case in node._NodeTestCases:
        is_wanted = case.model.graph.node[0].op_type != "Cast" or "FLOAT8" in case.name
        if is_wanted and not re.search("|".join(LEFT_OUT), case.name):
            yield case


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def as_tensor(array, device):
    """PyTorch takes neither bf16 nor fp8 from NumPy, except as bytes."""
    data = torch.from_numpy(array.flatten().view("uint8")).to(device)
    return data.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def outputs_of(step, inputs, device):
    function, constants = OPERATORS[step.op_type]
    given = dict(zip(filter(None, step.input), map(as_array, inputs), strict=True))
    known = {name: given.pop(name).tolist() for n, name in enumerate(step.input) if name and n in constants}
    values = {each.name: helper.get_attribute_value(each) for each in step.attribute}
    options = {name: value.decode() if type(value) is bytes else value for name, value in values.items()}
    fused = hf.fuse(lambda tensors: function(*map((known | tensors).get, step.input), **options))
    results = fused({name: as_tensor(array, device) for name, array in given.items()})
    return results if type(results) is tuple else [results]


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_node_s_cases_pass(device, operator):
    found = [case for case in cases() if case.model.graph.node[0].op_type == operator]
    assert found
    # The cases themselves allow a relative error of 1e-3.
    tolerances = (1e-5, 1e-7) if operator.lower() in [*TRIGONOMETRY, "resize"] else (0, 0)
    for case in found:
        ((inputs, expected),) = case.data_sets
        results = outputs_of(case.model.graph.node[0], inputs, device)
        for ours, theirs in zip(results, map(as_array, expected), strict=True):
            assert (ours.dtype, ours.shape) == (getattr(torch, theirs.dtype.name), theirs.shape), case.name
            actual = ours.cpu().double().numpy()
            np.testing.assert_allclose(actual, theirs.astype("float64"), *tolerances, err_msg=case.name)
