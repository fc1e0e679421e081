"""Arithmetic, activations, and their backward operations."""

import functools
from typing import Any

import torch

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr
from ..._native import Error
from .table import LOWERINGS, as_they_are, gradient_of, lowers, unchecked, wide

as_they_are(
    """mul div floor_divide remainder fmod pow neg sign square reciprocal sqrt rsqrt maximum minimum
    lerp floor ceil round trunc exp exp2 expm1 log log2 log10 log1p sin cos tanh erf eq ne lt le gt ge
    logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor bitwise_not isnan isinf where.self
    masked_fill nan_to_num relu relu6 leaky_relu gelu silu mish sigmoid softplus hardtanh hardsigmoid
    hardswish hardshrink softshrink threshold glu tril triu bitwise_left_shift bitwise_right_shift xlogy
    atan2 tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma"""
)

lowers("add")(lambda x, y, alpha=1: hf.add(x, y, alpha=alpha))
lowers("sub")(lambda x, y, alpha=1: hf.sub(x, y, alpha=alpha))
lowers("rsub")(lambda x, y, alpha=1: hf.sub(y, x, alpha=alpha))
lowers("true_divide")(hf.div)
lowers("__lshift__.Scalar __lshift__.Tensor")(hf.bitwise_left_shift)
lowers("__rshift__.Scalar __rshift__.Tensor")(hf.bitwise_right_shift)
# A GPU's kernel takes bools too.
lowers("abs")(lambda x: x if x.dtype is DType.bool else hf.abs(x))
lowers("sgn")(hf.sign)
lowers("logical_xor")(lambda x, y: hf.cast(x, DType.bool) ^ hf.cast(y, DType.bool))
lowers("_prelu_kernel")(lambda x, slope: hf.where(x > 0, x, x * slope))
# The second result is a buffer for PyTorch's own backward kernel.
lowers("log_sigmoid_forward")(lambda x: (hf.logsigmoid(x), hf.exp(-hf.abs(x))))


@lowers("clamp")
def clamp(input: Expr, min: Any = None, max: Any = None) -> Expr:
    """Ours, but for a case on which PyTorch's releases differ."""
    if input.dtype is DType.u8 and any(type(bound) is int and bound < 0 for bound in (min, max)):
        raise Error("a negative bound for a tensor of bytes is not supported: cast it first")
    return hf.clamp(input, min, max)


lowers("clamp_min")(lambda input, min: clamp(input, min=min))
lowers("clamp_max")(lambda input, max: clamp(input, max=max))


def _promoted(*operands: Expr) -> list[Expr]:
    """Some tensors in the dtype that they have in common, and ready to compute with."""
    # Those with axes decide first, and `where` promotes as arithmetic does.
    always = hf.full([], True)
    ranked = [[x for x in operands if bool(x.ndim) == has_axes] for has_axes in (True, False)]
    choose = functools.partial(functools.reduce, lambda x, y: hf.where(always, x, y))
    common = choose([choose(rank) for rank in ranked if rank]).dtype
    return [wide(hf.cast(x, common)) for x in operands]


@lowers("addcmul")
def _addcmul(input: Expr, tensor1: Expr, tensor2: Expr, *, value: Any = 1) -> Expr:
    x, a, b = _promoted(input, tensor1, tensor2)
    return x + hf.full([], unchecked(value, x.dtype), dtype=x.dtype) * a * b


@lowers("addcdiv")
def _addcdiv(input: Expr, tensor1: Expr, tensor2: Expr, *, value: Any = 1) -> Expr:
    x, a, b = _promoted(input, tensor1, tensor2)
    return x + hf.full([], unchecked(value, x.dtype), dtype=x.dtype) * a / b


@lowers("elu")
def _elu(x: Expr, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Expr:
    x = wide(x)
    return hf.where(x > 0, x * scale, hf.expm1(x * input_scale) * (alpha * scale))


lowers("celu")(lambda x, alpha=1.0: _elu(x, alpha, 1, 1 / alpha))

for _name in ["gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "mish", "silu"]:
    lowers(f"{_name}_backward")(gradient_of(hf.named(_name)))
lowers("softplus_backward")(gradient_of(hf.softplus))
lowers("softshrink_backward")(gradient_of(hf.softshrink))
lowers("log_sigmoid_backward")(gradient_of(lambda x, buffer: hf.logsigmoid(x)))
lowers("threshold_backward")(lambda g, x, threshold: hf.where(wide(x) <= threshold, 0, g))
lowers("leaky_relu_backward")(lambda g, x, slope, is_result: hf.where(x > 0, g, g * slope))
lowers("sigmoid_backward")(lambda g, y: wide(g) * (1 - wide(y)) * wide(y))
lowers("tanh_backward")(lambda g, y: wide(g) * (1 - wide(y) * wide(y)))
lowers("native_dropout_backward")(lambda g, mask, scale: wide(g) * hf.cast(mask, wide(g).dtype) * scale)


@lowers("elu_backward")
def _elu_backward(g: Expr, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Expr) -> Expr:
    g, x = wide(g), wide(x)
    slope = x + alpha * scale if is_result else hf.exp(x * input_scale) * (alpha * scale)
    return hf.where(x <= 0, g * input_scale * slope, g * scale)


@lowers("_prelu_kernel_backward")
def _prelu_backward(g: Expr, x: Expr, slope: Expr) -> tuple[Expr, Expr]:
    return hf.where(x > 0, g, g * slope), hf.where(x > 0, 0, x * g)


@lowers("_to_copy")
def cast_as_pytorch(x: Expr, dtype: Any = None) -> Expr:
    """A cast that wraps a float into a narrow or unsigned integer, where ours would saturate."""
    if "float" in x.dtype.value and dtype in (DType.u8, DType.i8, DType.i16, DType.u16):
        x = hf.cast(x, DType.i32)
    elif "float" in x.dtype.value and dtype in (DType.u32, DType.u64):
        x = hf.where(
            hf.cast(x, DType.f32) < 0, hf.cast(x, DType.i64), hf.cast(hf.cast(x, DType.u64), DType.i64)
        )
    return hf.cast(x, dtype or x.dtype)


# PyTorch's own passes write a cast so.
LOWERINGS[torch.ops.prims.convert_element_type.default] = cast_as_pytorch
