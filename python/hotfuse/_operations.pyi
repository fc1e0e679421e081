# Written by `python -m hotfuse._stubs`.
# fmt: off
# ruff: noqa: E501

import builtins
from collections.abc import Callable
from typing import Any

from ._expr import Expr

def named(name: str) -> Callable[..., Any]: ...

__all__ = [
    "abs",
    "acos",
    "acosh",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bernoulli",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "bitcast",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cast",
    "cat",
    "ceil",
    "chunk",
    "clamp",
    "cos",
    "cosh",
    "cross_entropy",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "detach",
    "div",
    "dropout",
    "elu",
    "embedding",
    "embedding_bag",
    "eq",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expand",
    "expm1",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "fmod",
    "full",
    "full_like",
    "gather",
    "ge",
    "gelu",
    "glu",
    "grad",
    "group_norm",
    "gt",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_reduce",
    "index_select",
    "interpolate",
    "isfinite",
    "isinf",
    "isnan",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "le",
    "leaky_relu",
    "lerp",
    "lgamma",
    "linear_recurrence",
    "log",
    "log10",
    "log1p",
    "log2",
    "log_softmax",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logsigmoid",
    "logsumexp",
    "lt",
    "masked_fill",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "mse_loss",
    "mul",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "nll_loss",
    "normalize",
    "one_hot",
    "ones",
    "ones_like",
    "pad",
    "permute",
    "pow",
    "prelu",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "reciprocal",
    "relu",
    "relu6",
    "remainder",
    "repeat",
    "repeat_interleave",
    "reshape",
    "rms_norm",
    "roll",
    "round",
    "rsqrt",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "softshrink",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stochastic_round",
    "sub",
    "sum",
    "take",
    "take_along_dim",
    "tan",
    "tanh",
    "threshold",
    "topk",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unflatten",
    "unsqueeze",
    "var",
    "var_mean",
    "vector_norm",
    "where",
    "xlogy",
    "zeros",
    "zeros_like",
]

def add(input: Any, other: Any, *, alpha: Any = 1) -> Expr:
    """`input + alpha * other`. On bools, "or"."""

def sub(input: Any, other: Any, *, alpha: Any = 1) -> Expr:
    """`input - alpha * other`."""

def mul(input: Any, other: Any) -> Expr:
    """`input * other`. On bools, "and"."""

def pow(input: Any, exponent: Any) -> Expr:
    """`input` to the power of `exponent`."""

def neg(input: Any) -> Expr:
    """`-input`."""

def abs(input: Any) -> Expr:
    """The absolute value."""

def sign(input: Any) -> Expr:
    """-1, 0 or 1, and 0 for NaN."""

def square(input: Any) -> Expr:
    """`input * input`."""

def reciprocal(input: Any) -> Expr:
    """`1 / input`."""

def sqrt(input: Any) -> Expr:
    """The square root."""

def rsqrt(input: Any) -> Expr:
    """`1 / sqrt(input)`."""

def maximum(input: Any, other: Any) -> Expr:
    """The greater operand, or NaN if either is. Operands that tie share the gradient."""

def minimum(input: Any, other: Any) -> Expr:
    """The lesser operand, or NaN if either is. Operands that tie share the gradient."""

def clamp(input: Any, min: Any = None, max: Any = None) -> Expr:
    """`input` held within the bounds, which may be tensors. The gradient passes at a bound."""

def lerp(input: Any, end: Any, weight: Any) -> Expr:
    """`input + weight * (end - input)`, exact at both ends."""

def floor(input: Any) -> Expr:
    """Rounds down."""

def ceil(input: Any) -> Expr:
    """Rounds up."""

def round(input: Any, *, decimals: Any = 0) -> Expr:
    """Rounds to the nearest value of `decimals` places, with ties to even."""

def trunc(input: Any) -> Expr:
    """Rounds towards zero."""

def div(input: Any, other: Any, *, rounding_mode: Any = None) -> Expr:
    """`input / other`: a float, unless `rounding_mode` is `'trunc'` or `'floor'`."""

def floor_divide(input: Any, other: Any) -> Expr:
    """The quotient rounded down, as Python's `//`."""

def remainder(input: Any, other: Any) -> Expr:
    """The remainder with the sign of `other`, as Python's `%`."""

def fmod(input: Any, other: Any) -> Expr:
    """The remainder with the sign of `input`, as in C."""

def exp(input: Any) -> Expr:
    """`e` to the power of `input`."""

def exp2(input: Any) -> Expr:
    """2 to the power of `input`."""

def expm1(input: Any) -> Expr:
    """`exp(input) - 1`, accurate near 0."""

def log(input: Any) -> Expr:
    """The natural logarithm."""

def log2(input: Any) -> Expr:
    """The logarithm to base 2."""

def log10(input: Any) -> Expr:
    """The logarithm to base 10."""

def log1p(input: Any) -> Expr:
    """`log(1 + input)`, accurate near 0."""

def xlogy(input: Any, other: Any) -> Expr:
    """`input * log(other)`, and 0 where `input` is 0 and `other` is not NaN."""

def sin(input: Any) -> Expr:
    """The sine."""

def cos(input: Any) -> Expr:
    """The cosine."""

def tanh(input: Any) -> Expr:
    """The hyperbolic tangent."""

def erf(input: Any) -> Expr:
    """The error function."""

def tan(input: Any) -> Expr:
    """The tangent."""

def asin(input: Any) -> Expr:
    """The angle from -pi/2 to pi/2 that has this sine."""

def acos(input: Any) -> Expr:
    """The angle from 0 to pi that has this cosine."""

def atan(input: Any) -> Expr:
    """The angle from -pi/2 to pi/2 that has this tangent."""

def atan2(input: Any, other: Any) -> Expr:
    """The angle of the point whose height is `input` and whose distance to the right is `other`, from -pi to pi."""

def sinh(input: Any) -> Expr:
    """The hyperbolic sine."""

def cosh(input: Any) -> Expr:
    """The hyperbolic cosine."""

def asinh(input: Any) -> Expr:
    """The inverse of `sinh`."""

def acosh(input: Any) -> Expr:
    """The inverse of `cosh`."""

def atanh(input: Any) -> Expr:
    """The inverse of `tanh`."""

def erfc(input: Any) -> Expr:
    """`1 - erf(input)`, accurate where that is small."""

def erfinv(input: Any) -> Expr:
    """The inverse of `erf`."""

def lgamma(input: Any) -> Expr:
    """The logarithm of the gamma function's absolute value."""

def eq(input: Any, other: Any) -> Expr:
    """`input == other`."""

def ne(input: Any, other: Any) -> Expr:
    """`input != other`."""

def lt(input: Any, other: Any) -> Expr:
    """`input < other`."""

def le(input: Any, other: Any) -> Expr:
    """`input <= other`."""

def gt(input: Any, other: Any) -> Expr:
    """`input > other`."""

def ge(input: Any, other: Any) -> Expr:
    """`input >= other`."""

def logical_and(input: Any, other: Any) -> Expr:
    """Whether both are nonzero."""

def logical_or(input: Any, other: Any) -> Expr:
    """Whether either is nonzero."""

def logical_not(input: Any) -> Expr:
    """Whether `input` is zero."""

def bitwise_and(input: Any, other: Any) -> Expr:
    """`input & other`, on integers and bools."""

def bitwise_or(input: Any, other: Any) -> Expr:
    """`input | other`, on integers and bools."""

def bitwise_xor(input: Any, other: Any) -> Expr:
    """`input ^ other`, on integers and bools."""

def bitwise_not(input: Any) -> Expr:
    """`~input`, on integers and bools."""

def isnan(input: Any) -> Expr:
    """Whether `input` is NaN."""

def isinf(input: Any) -> Expr:
    """Whether `input` is an infinity."""

def isfinite(input: Any) -> Expr:
    """Whether `input` is neither NaN nor an infinity."""

def where(condition: Any, input: Any, other: Any) -> Expr:
    """`input` where `condition` holds, else `other`. In Rust it is `condition.where_cond(input, other)`."""

def masked_fill(input: Any, mask: Any, value: Any) -> Expr:
    """`input`, with `value` where `mask` holds."""

def nan_to_num(input: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Expr:
    """Replaces NaN and the infinities, by default with 0 and the dtype's extreme finite values."""

def bitwise_left_shift(input: Any, other: Any) -> Expr:
    """`input << other`, on integers. An amount that is negative, or as great as the width, gives 0."""

def bitwise_right_shift(input: Any, other: Any) -> Expr:
    """`input >> other`, on integers, which keeps the sign. Such an amount shifts every bit out."""

def bitcast(input: Any, dtype: Any) -> Expr:
    """The same bytes as another dtype, as `input.view(dtype)` gives them. The last axis makes up for another width."""

def relu(input: Any, inplace: Any = False) -> Expr:
    """`input` where it is positive, else 0."""

def relu6(input: Any, inplace: Any = False) -> Expr:
    """`input` held within 0 and 6."""

def hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: Any = False) -> Expr:
    """`input` held within the bounds. The gradient is 0 at a bound."""

def leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: Any = False) -> Expr:
    """`input` where it is positive, else `negative_slope * input`."""

def prelu(input: Any, weight: Any) -> Expr:
    """`leaky_relu` with a learnt slope: one, or one for each channel of axis 1."""

def hardsigmoid(input: Any, inplace: Any = False) -> Expr:
    """`relu6(input + 3) / 6`."""

def hardswish(input: Any, inplace: Any = False) -> Expr:
    """`input * hardsigmoid(input)`."""

def hardshrink(input: Any, lambd: Any = 0.5) -> Expr:
    """0 where `abs(input)` is at most `lambd`, else `input`."""

def softshrink(input: Any, lambd: Any = 0.5) -> Expr:
    """`input` moved towards 0 by `lambd`, and no further."""

def threshold(input: Any, threshold: Any, value: Any, inplace: Any = False) -> Expr:
    """`value` where `input` is at most `threshold`, else `input`."""

def sigmoid(input: Any) -> Expr:
    """`1 / (1 + exp(-input))`."""

def logsigmoid(input: Any) -> Expr:
    """`log(sigmoid(input))`."""

def silu(input: Any, inplace: Any = False) -> Expr:
    """`input * sigmoid(input)`."""

def gelu(input: Any, *, approximate: Any = 'none') -> Expr:
    """`input` times the normal distribution's CDF at `input`, or with `'tanh'` an approximation of it."""

def mish(input: Any, inplace: Any = False) -> Expr:
    """`input * tanh(softplus(input))`."""

def softplus(input: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Expr:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is above `threshold`."""

def elu(input: Any, alpha: Any = 1.0, inplace: Any = False) -> Expr:
    """`input` where it is positive, else `alpha * (exp(input) - 1)`."""

def selu(input: Any, inplace: Any = False) -> Expr:
    """`elu`, with the constants that make a network self-normalising."""

def glu(input: Any, dim: Any = -1) -> Expr:
    """The first half of `dim` times the sigmoid of the second."""

def sum(input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Expr:
    """The sum over `dim`, or over every axis. Integers and bools sum to i64."""

def mean(input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Expr:
    """The mean over `dim`, or over every axis."""

def prod(input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Expr:
    """The product over `dim`, or over every axis. Integers and bools multiply to i64."""

def amax(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """The greatest value, or NaN if there is one. Values that tie share the gradient."""

def amin(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """The least value, or NaN if there is one. Values that tie share the gradient."""

def max(input: Any, dim: Any = None, keepdim: Any = False) -> Any:
    """With `dim`, the greatest values and their first positions. Without, `amax`; with a tensor, `maximum`."""

def min(input: Any, dim: Any = None, keepdim: Any = False) -> Any:
    """With `dim`, the least values and their first positions. Without, `amin`; with a tensor, `minimum`."""

def argmax(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """The position of the first NaN, else of the first maximum. Without `dim`, in the flattened tensor."""

def argmin(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """The position of the first NaN, else of the first minimum. Without `dim`, in the flattened tensor."""

def any(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """Whether any value is nonzero."""

def all(input: Any, dim: Any = None, keepdim: Any = False) -> Expr:
    """Whether every value is nonzero."""

def var(input: Any, dim: Any = None, unbiased: Any = None, keepdim: Any = False, *, correction: Any = None) -> Expr:
    """The variance: the squared deviations over the count less `correction`, which is 1 by default."""

def std(input: Any, dim: Any = None, unbiased: Any = None, keepdim: Any = False, *, correction: Any = None) -> Expr:
    """The square root of `var`."""

def var_mean(input: Any, dim: Any = None, unbiased: Any = None, keepdim: Any = False, *, correction: Any = None) -> tuple[Expr, ...]:
    """`var` and `mean`, from one reduction."""

def logsumexp(input: Any, dim: Any, keepdim: Any = False) -> Expr:
    """`log(sum(exp(input)))`, without overflow."""

def cumsum(input: Any, dim: Any, *, dtype: Any = None) -> Expr:
    """The running sum along `dim`. Integers and bools sum to i64."""

def cumprod(input: Any, dim: Any, *, dtype: Any = None) -> Expr:
    """The running product along `dim`. Integers and bools multiply to i64."""

def cummax(input: Any, dim: Any) -> Any:
    """The greatest values so far along `dim`, and their last positions, which get the gradient."""

def cummin(input: Any, dim: Any) -> Any:
    """The least values so far along `dim`, and their last positions, which get the gradient."""

def logcumsumexp(input: Any, dim: Any) -> Expr:
    """`log(cumsum(exp(input), dim))`, without overflow."""

def linear_recurrence(input: Any, factor: Any, dim: Any, *, reverse: Any = False) -> Expr:
    """Each `h = factor * h + input` along `dim`, from its start or its end. The first `h` is its `input`, and so is any whose `factor` is 0."""

def topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> Any:
    """The `k` greatest or least values along `dim`, always in order, and their positions. Of equal ones the first comes first, and NaN is the greatest."""

def sort(input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = None) -> Any:
    """The values along `dim` in order, and their positions. It is always stable, and NaN is the greatest."""

def argsort(input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = None) -> Expr:
    """The positions that `sort` gives."""

def softmax(input: Any, dim: Any, _stacklevel: Any = 3, dtype: Any = None) -> Expr:
    """`exp(input)` over its sum along `dim`, without overflow."""

def log_softmax(input: Any, dim: Any, _stacklevel: Any = 3, dtype: Any = None) -> Expr:
    """`log(softmax(input, dim))`, without underflow."""

def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05) -> Expr:
    """Standardises over the last axes, which have `normalized_shape`, then scales and shifts each position."""

def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Expr:
    """Divides by the root mean square over the last axes, then scales. `eps` defaults to that of f32 or f64."""

def group_norm(input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05) -> Expr:
    """Standardises each sample's `num_groups` groups of channels, then scales and shifts each channel."""

def batch_norm(input: Any, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None, training: Any = False, momentum: Any = 0.1, eps: Any = 1e-05) -> Expr:
    """Standardises each channel, by the batch's statistics when `training`, else by the running ones. It never changes the running statistics, so `momentum` has no effect."""

def vector_norm(input: Any, ord: Any = 2.0, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Expr:
    """The `ord`-norm over `dim`, or over every axis, as `torch.linalg.vector_norm`."""

def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None) -> Expr:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is greater."""

def mse_loss(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean', weight: Any = None) -> Expr:
    """The squared differences. With `weight`, their mean is over its sum."""

def l1_loss(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean', weight: Any = None) -> Expr:
    """The absolute differences. With `weight`, their mean is over its sum."""

def smooth_l1_loss(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean', beta: Any = 1.0) -> Expr:
    """The absolute differences, rounded off to a parabola within `beta` of 0."""

def huber_loss(input: Any, target: Any, reduction: Any = 'mean', delta: Any = 1.0, weight: Any = None) -> Expr:
    """Half the squared differences up to `delta`, and from there on a straight line. With `weight`, the mean is still over the count."""

def kl_div(input: Any, target: Any, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean', log_target: Any = False) -> Expr:
    """`target * (log(target) - input)`, where `input` holds log-probabilities. `'batchmean'` divides their sum by the first extent of `input`."""

def binary_cross_entropy(input: Any, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean') -> Expr:
    """The cross-entropy of the probabilities `input` against those in `target`. No logarithm counts as less than -100."""

def binary_cross_entropy_with_logits(input: Any, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: Any = 'mean', pos_weight: Any = None) -> Expr:
    """The cross-entropy of `sigmoid(input)` against the probabilities `target`."""

def nll_loss(input: Any, target: Any, weight: Any = None, size_average: Any = None, ignore_index: Any = -100, reduce: Any = None, reduction: Any = 'mean') -> Expr:
    """The negated log-probability of each row's class."""

def cross_entropy(input: Any, target: Any, weight: Any = None, size_average: Any = None, ignore_index: Any = -100, reduce: Any = None, reduction: Any = 'mean', label_smoothing: Any = 0.0) -> Expr:
    """`nll_loss` of `log_softmax`. `target` holds class indices, or probabilities in the shape of `input`."""

def avg_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True) -> Expr:
    """The mean of each window along the last axis."""

def avg_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> Expr:
    """The mean of each window over the last two axes."""

def avg_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> Expr:
    """The mean of each window over the last three axes."""

def max_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    """The greatest value of each window along the last axis, and with `return_indices` its position."""

def max_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    """The greatest value of each window over the last two axes, and with `return_indices` its flat position."""

def max_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    """The greatest value of each window over the last three axes, and with `return_indices` its flat position."""

def adaptive_avg_pool1d(input: Any, output_size: Any) -> Expr:
    """The means of `output_size` windows that cover the last axis."""

def adaptive_avg_pool2d(input: Any, output_size: Any) -> Expr:
    """The means of `output_size` windows that cover the last two axes. `None` keeps an axis as it is."""

def adaptive_avg_pool3d(input: Any, output_size: Any) -> Expr:
    """The means of `output_size` windows that cover the last three axes. `None` keeps an axis as it is."""

def interpolate(input: Any, size: Any = None, scale_factor: Any = None, mode: Any = 'nearest', align_corners: Any = None, recompute_scale_factor: Any = None, antialias: Any = False) -> Expr:
    """Resizes the axes after the first two, to `size` or by `scale_factor`. The mode is `'nearest'`, `'nearest-exact'`, `'linear'`, `'bilinear'`, `'trilinear'` or `'bicubic'`."""

def tril(input: Any, diagonal: Any = 0) -> Expr:
    """Zeroes what lies above `diagonal` in the last two axes. That part is not read."""

def triu(input: Any, diagonal: Any = 0) -> Expr:
    """Zeroes what lies below `diagonal` in the last two axes. That part is not read."""

def arange(start: Any, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Expr:
    """From `start` up to but not including `end`. With one argument, from 0 up to that."""

def zeros(size: Any, *, dtype: Any = None) -> Expr:
    """Zeros, in f32 by default."""

def ones(size: Any, *, dtype: Any = None) -> Expr:
    """Ones, in f32 by default."""

def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Expr:
    """One value everywhere: by default bool, i64 or f32, as the value is."""

def zeros_like(input: Any, *, dtype: Any = None) -> Expr:
    """Zeros in the shape of `input`, and by default its dtype."""

def ones_like(input: Any, *, dtype: Any = None) -> Expr:
    """Ones in the shape of `input`, and by default its dtype."""

def full_like(input: Any, fill_value: Any, *, dtype: Any = None) -> Expr:
    """One value in the shape of `input`, and by default its dtype."""

def rand(size: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """Uniform from 0 up to but not including 1, in f32 by default."""

def randn(size: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """Normal, with mean 0 and variance 1, in f32 by default."""

def randint(low: Any, high: Any, size: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """Integers from `low` up to but not including `high`, in i64 by default. In text and Python, `low` may be left out."""

def rand_like(input: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """`rand` in the shape of `input`, and by default its dtype."""

def randn_like(input: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """`randn` in the shape of `input`, and by default its dtype."""

def randint_like(input: Any, low: Any, high: Any, *, dtype: Any = None, key: Any = None) -> Expr:
    """`randint` in the shape of `input`, and by default its dtype."""

def bernoulli(input: Any, p: Any = None, *, key: Any = None) -> Expr:
    """1 with the probability in `input`, or else with `p`, and otherwise 0."""

def dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False, *, key: Any = None) -> Expr:
    """Multiplies each element by 0 with the probability `p`, and otherwise by `1 / (1 - p)`."""

def stochastic_round(input: Any, dtype: Any, *, key: Any = None) -> Expr:
    """`cast` to one of the two nearest values, each with the probability that makes the mean exact."""

def gather(input: Any, dim: Any, index: Any, *, sparse_grad: Any = False) -> Expr:
    """At each position of `index`, the element of `input` there, but with that index as its coordinate along `dim`."""

def take_along_dim(input: Any, indices: Any, dim: Any = None) -> Expr:
    """`gather`, where both are broadcast along the other axes and a negative index counts from the end. Without `dim`, both are flattened."""

def take(input: Any, index: Any) -> Expr:
    """The elements of the flattened `input` that `index` names. A negative index counts from the end."""

def index_select(input: Any, dim: Any, index: Any) -> Expr:
    """The slices along `dim` that the vector `index` names."""

def repeat_interleave(input: Any, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Expr:
    """Each slice along `dim`, or each element of the flattened tensor, so many times in a row. A tensor of `repeats` needs their sum as `output_size`."""

def embedding(input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, norm_type: Any = 2.0, scale_grad_by_freq: Any = False, sparse: Any = False) -> Expr:
    """The row of the matrix `weight` that each index names. The options shape only the gradient, which is dense."""

def embedding_bag(input: Any, weight: Any, offsets: Any = None, max_norm: Any = None, norm_type: Any = 2.0, scale_grad_by_freq: Any = False, mode: Any = 'mean', sparse: Any = False, per_sample_weights: Any = None, include_last_offset: Any = False, padding_idx: Any = None) -> Expr:
    """The sum, mean or maximum of the embeddings in each row of the matrix `input`, less those of `padding_idx`."""

def one_hot(tensor: Any, num_classes: Any = -1) -> Expr:
    """An i64 that is 1 at each class along a new last axis, and otherwise 0."""

def scatter(input: Any, dim: Any, index: Any, src: Any, *, reduce: Any = None) -> Expr:
    """`input`, with each element of `src` at the same position, but with that of `index` as its coordinate along `dim`. `src` may be a number. Of those that collide, the last stays."""

def scatter_add(input: Any, dim: Any, index: Any, src: Any) -> Expr:
    """As `scatter`, but the elements are added to what is there."""

def scatter_reduce(input: Any, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: Any = True) -> Expr:
    """As `scatter`, but those that go to one place give their `'sum'`, `'prod'`, `'mean'`, `'amax'` or `'amin'`."""

def index_add(input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Expr:
    """`input`, with `alpha` times the slices of `source` added to those along `dim` that the vector `index` names."""

def index_reduce(input: Any, dim: Any, index: Any, source: Any, reduce: Any, *, include_self: Any = True) -> Expr:
    """As `index_add`, but the slices are combined as in `scatter_reduce`, by anything but `'sum'`."""

def index_copy(input: Any, dim: Any, index: Any, source: Any) -> Expr:
    """As `index_add`, but the slices replace what is there. Of those that collide, the last stays."""

def index_fill(input: Any, dim: Any, index: Any, value: Any) -> Expr:
    """`input`, with `value` in the slices along `dim` that the vector `index` names. A negative index counts from the end."""

def index_put(input: Any, indices: Any, values: Any, accumulate: Any = False) -> Expr:
    """`input` after `input[indices] = values`, or with `accumulate`, with all of them added. Among the indices, `None` is a whole axis. A mask's elements all take the same values."""

def reshape(input: Any, shape: Any) -> Expr:
    """The same elements in row-major order, with another shape. One extent may be -1."""

def permute(input: Any, dims: Any) -> Expr:
    """The axes in the order of `dims`."""

def transpose(input: Any, dim0: Any, dim1: Any) -> Expr:
    """Swaps two axes."""

def squeeze(input: Any, dim: Any = None) -> Expr:
    """Drops the axes of extent 1, or those of them in `dim`."""

def unsqueeze(input: Any, dim: Any) -> Expr:
    """Adds an axis of extent 1 at `dim`."""

def flatten(input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Expr:
    """Merges the axes from `start_dim` to `end_dim`."""

def unflatten(input: Any, dim: Any, sizes: Any) -> Expr:
    """Splits the axis `dim` into axes of these `sizes`, of which one may be -1."""

def flip(input: Any, dims: Any) -> Expr:
    """Reverses the order along each of `dims`."""

def narrow(input: Any, dim: Any, start: Any, length: Any) -> Expr:
    """`length` positions along `dim`, from `start` on."""

def expand(input: Any, size: Any) -> Expr:
    """Stretches axes of extent 1, and adds axes in front. An extent of -1 keeps its axis as it is."""

def cat(tensors: Any, dim: Any = 0) -> Expr:
    """Joins tensors along an axis that they have."""

def stack(tensors: Any, dim: Any = 0) -> Expr:
    """Joins tensors of one shape along a new axis."""

def chunk(input: Any, chunks: Any, dim: Any = 0) -> tuple[Expr, ...]:
    """At most `chunks` pieces of one length, apart from the last."""

def split(tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> tuple[Expr, ...]:
    """Pieces of one length, apart from the last, or of each length in a list."""

def roll(input: Any, shifts: Any, dims: Any = None) -> Expr:
    """Moves the elements by each of `shifts` along each of `dims`, or in the flattened tensor. What leaves one end enters at the other."""

def repeat(input: Any, repeats: Any) -> Expr:
    """So many copies of the whole tensor along each axis, with axes added in front."""

def pad(input: Any, pad: Any, mode: Any = 'constant', value: Any = None) -> Expr:
    """Adds `value`, or what `'reflect'`, `'replicate'` or `'circular'` takes from `input`, before and after axes, by pairs of `pad` from the last axis back. A negative amount cuts."""

def cast(input: Any, dtype: Any) -> Expr:
    """Converts to `dtype`. A float saturates as an integer, and NaN gives 0."""

def detach(input: Any) -> Expr:
    """The same value, through which no gradient flows."""

def grad(outputs: Any, sources: Any, seed: Any = None) -> Any:
    """The gradient by each source, given each output's gradient `seed`, which a single value may omit."""

class Methods:
    size: Any
    def dim(self) -> builtins.int: ...
    def numel(self) -> builtins.int: ...
    def view(self, *shape: Any) -> Expr: ...
    def to(self, dtype: Any) -> Expr: ...
    def type(self, dtype: Any) -> Expr: ...
    def astype(self, dtype: Any) -> Expr: ...
    def type_as(self, other: Any) -> Expr: ...
    def contiguous(self) -> Expr: ...
    def clone(self) -> Expr: ...
    def float(self) -> Expr: ...
    def double(self) -> Expr: ...
    def half(self) -> Expr: ...
    def bfloat16(self) -> Expr: ...
    def short(self) -> Expr: ...
    def int(self) -> Expr: ...
    def long(self) -> Expr: ...
    def bool(self) -> Expr: ...
    def add(self, other: Any, *, alpha: Any = 1) -> Expr:
        """`input + alpha * other`. On bools, "or"."""
    def sub(self, other: Any, *, alpha: Any = 1) -> Expr:
        """`input - alpha * other`."""
    def mul(self, other: Any) -> Expr:
        """`input * other`. On bools, "and"."""
    def pow(self, exponent: Any) -> Expr:
        """`input` to the power of `exponent`."""
    def neg(self) -> Expr:
        """`-input`."""
    def abs(self) -> Expr:
        """The absolute value."""
    def sign(self) -> Expr:
        """-1, 0 or 1, and 0 for NaN."""
    def square(self) -> Expr:
        """`input * input`."""
    def reciprocal(self) -> Expr:
        """`1 / input`."""
    def sqrt(self) -> Expr:
        """The square root."""
    def rsqrt(self) -> Expr:
        """`1 / sqrt(input)`."""
    def maximum(self, other: Any) -> Expr:
        """The greater operand, or NaN if either is. Operands that tie share the gradient."""
    def minimum(self, other: Any) -> Expr:
        """The lesser operand, or NaN if either is. Operands that tie share the gradient."""
    def clamp(self, min: Any = None, max: Any = None) -> Expr:
        """`input` held within the bounds, which may be tensors. The gradient passes at a bound."""
    def lerp(self, end: Any, weight: Any) -> Expr:
        """`input + weight * (end - input)`, exact at both ends."""
    def floor(self) -> Expr:
        """Rounds down."""
    def ceil(self) -> Expr:
        """Rounds up."""
    def round(self, *, decimals: Any = 0) -> Expr:
        """Rounds to the nearest value of `decimals` places, with ties to even."""
    def trunc(self) -> Expr:
        """Rounds towards zero."""
    def div(self, other: Any, *, rounding_mode: Any = None) -> Expr:
        """`input / other`: a float, unless `rounding_mode` is `'trunc'` or `'floor'`."""
    def floor_divide(self, other: Any) -> Expr:
        """The quotient rounded down, as Python's `//`."""
    def remainder(self, other: Any) -> Expr:
        """The remainder with the sign of `other`, as Python's `%`."""
    def fmod(self, other: Any) -> Expr:
        """The remainder with the sign of `input`, as in C."""
    def exp(self) -> Expr:
        """`e` to the power of `input`."""
    def exp2(self) -> Expr:
        """2 to the power of `input`."""
    def expm1(self) -> Expr:
        """`exp(input) - 1`, accurate near 0."""
    def log(self) -> Expr:
        """The natural logarithm."""
    def log2(self) -> Expr:
        """The logarithm to base 2."""
    def log10(self) -> Expr:
        """The logarithm to base 10."""
    def log1p(self) -> Expr:
        """`log(1 + input)`, accurate near 0."""
    def xlogy(self, other: Any) -> Expr:
        """`input * log(other)`, and 0 where `input` is 0 and `other` is not NaN."""
    def sin(self) -> Expr:
        """The sine."""
    def cos(self) -> Expr:
        """The cosine."""
    def tanh(self) -> Expr:
        """The hyperbolic tangent."""
    def erf(self) -> Expr:
        """The error function."""
    def tan(self) -> Expr:
        """The tangent."""
    def asin(self) -> Expr:
        """The angle from -pi/2 to pi/2 that has this sine."""
    def acos(self) -> Expr:
        """The angle from 0 to pi that has this cosine."""
    def atan(self) -> Expr:
        """The angle from -pi/2 to pi/2 that has this tangent."""
    def atan2(self, other: Any) -> Expr:
        """The angle of the point whose height is `input` and whose distance to the right is `other`, from -pi to pi."""
    def sinh(self) -> Expr:
        """The hyperbolic sine."""
    def cosh(self) -> Expr:
        """The hyperbolic cosine."""
    def asinh(self) -> Expr:
        """The inverse of `sinh`."""
    def acosh(self) -> Expr:
        """The inverse of `cosh`."""
    def atanh(self) -> Expr:
        """The inverse of `tanh`."""
    def erfc(self) -> Expr:
        """`1 - erf(input)`, accurate where that is small."""
    def erfinv(self) -> Expr:
        """The inverse of `erf`."""
    def lgamma(self) -> Expr:
        """The logarithm of the gamma function's absolute value."""
    def eq(self, other: Any) -> Expr:
        """`input == other`."""
    def ne(self, other: Any) -> Expr:
        """`input != other`."""
    def lt(self, other: Any) -> Expr:
        """`input < other`."""
    def le(self, other: Any) -> Expr:
        """`input <= other`."""
    def gt(self, other: Any) -> Expr:
        """`input > other`."""
    def ge(self, other: Any) -> Expr:
        """`input >= other`."""
    def logical_and(self, other: Any) -> Expr:
        """Whether both are nonzero."""
    def logical_or(self, other: Any) -> Expr:
        """Whether either is nonzero."""
    def logical_not(self) -> Expr:
        """Whether `input` is zero."""
    def bitwise_and(self, other: Any) -> Expr:
        """`input & other`, on integers and bools."""
    def bitwise_or(self, other: Any) -> Expr:
        """`input | other`, on integers and bools."""
    def bitwise_xor(self, other: Any) -> Expr:
        """`input ^ other`, on integers and bools."""
    def bitwise_not(self) -> Expr:
        """`~input`, on integers and bools."""
    def isnan(self) -> Expr:
        """Whether `input` is NaN."""
    def isinf(self) -> Expr:
        """Whether `input` is an infinity."""
    def isfinite(self) -> Expr:
        """Whether `input` is neither NaN nor an infinity."""
    def where(self, condition: Any, other: Any) -> Expr:
        """`input` where `condition` holds, else `other`. In Rust it is `condition.where_cond(input, other)`."""
    def masked_fill(self, mask: Any, value: Any) -> Expr:
        """`input`, with `value` where `mask` holds."""
    def nan_to_num(self, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Expr:
        """Replaces NaN and the infinities, by default with 0 and the dtype's extreme finite values."""
    def bitwise_left_shift(self, other: Any) -> Expr:
        """`input << other`, on integers. An amount that is negative, or as great as the width, gives 0."""
    def bitwise_right_shift(self, other: Any) -> Expr:
        """`input >> other`, on integers, which keeps the sign. Such an amount shifts every bit out."""
    def bitcast(self, dtype: Any) -> Expr:
        """The same bytes as another dtype, as `input.view(dtype)` gives them. The last axis makes up for another width."""
    def relu(self, inplace: builtins.bool = False) -> Expr:
        """`input` where it is positive, else 0."""
    def relu6(self, inplace: builtins.bool = False) -> Expr:
        """`input` held within 0 and 6."""
    def hardtanh(self, min_val: Any = -1.0, max_val: Any = 1.0, inplace: builtins.bool = False) -> Expr:
        """`input` held within the bounds. The gradient is 0 at a bound."""
    def leaky_relu(self, negative_slope: Any = 0.01, inplace: builtins.bool = False) -> Expr:
        """`input` where it is positive, else `negative_slope * input`."""
    def prelu(self, weight: Any) -> Expr:
        """`leaky_relu` with a learnt slope: one, or one for each channel of axis 1."""
    def hardsigmoid(self, inplace: builtins.bool = False) -> Expr:
        """`relu6(input + 3) / 6`."""
    def hardswish(self, inplace: builtins.bool = False) -> Expr:
        """`input * hardsigmoid(input)`."""
    def hardshrink(self, lambd: Any = 0.5) -> Expr:
        """0 where `abs(input)` is at most `lambd`, else `input`."""
    def softshrink(self, lambd: Any = 0.5) -> Expr:
        """`input` moved towards 0 by `lambd`, and no further."""
    def threshold(self, threshold: Any, value: Any, inplace: builtins.bool = False) -> Expr:
        """`value` where `input` is at most `threshold`, else `input`."""
    def sigmoid(self) -> Expr:
        """`1 / (1 + exp(-input))`."""
    def logsigmoid(self) -> Expr:
        """`log(sigmoid(input))`."""
    def silu(self, inplace: builtins.bool = False) -> Expr:
        """`input * sigmoid(input)`."""
    def gelu(self, *, approximate: builtins.str = 'none') -> Expr:
        """`input` times the normal distribution's CDF at `input`, or with `'tanh'` an approximation of it."""
    def mish(self, inplace: builtins.bool = False) -> Expr:
        """`input * tanh(softplus(input))`."""
    def softplus(self, beta: Any = 1.0, threshold: Any = 20.0) -> Expr:
        """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is above `threshold`."""
    def elu(self, alpha: Any = 1.0, inplace: builtins.bool = False) -> Expr:
        """`input` where it is positive, else `alpha * (exp(input) - 1)`."""
    def selu(self, inplace: builtins.bool = False) -> Expr:
        """`elu`, with the constants that make a network self-normalising."""
    def glu(self, dim: Any = -1) -> Expr:
        """The first half of `dim` times the sigmoid of the second."""
    def sum(self, dim: Any = None, keepdim: builtins.bool = False, *, dtype: Any = None) -> Expr:
        """The sum over `dim`, or over every axis. Integers and bools sum to i64."""
    def mean(self, dim: Any = None, keepdim: builtins.bool = False, *, dtype: Any = None) -> Expr:
        """The mean over `dim`, or over every axis."""
    def prod(self, dim: Any = None, keepdim: builtins.bool = False, *, dtype: Any = None) -> Expr:
        """The product over `dim`, or over every axis. Integers and bools multiply to i64."""
    def amax(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """The greatest value, or NaN if there is one. Values that tie share the gradient."""
    def amin(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """The least value, or NaN if there is one. Values that tie share the gradient."""
    def max(self, dim: Any = None, keepdim: builtins.bool = False) -> Any:
        """With `dim`, the greatest values and their first positions. Without, `amax`; with a tensor, `maximum`."""
    def min(self, dim: Any = None, keepdim: builtins.bool = False) -> Any:
        """With `dim`, the least values and their first positions. Without, `amin`; with a tensor, `minimum`."""
    def argmax(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """The position of the first NaN, else of the first maximum. Without `dim`, in the flattened tensor."""
    def argmin(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """The position of the first NaN, else of the first minimum. Without `dim`, in the flattened tensor."""
    def any(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """Whether any value is nonzero."""
    def all(self, dim: Any = None, keepdim: builtins.bool = False) -> Expr:
        """Whether every value is nonzero."""
    def var(self, dim: Any = None, unbiased: Any = None, keepdim: builtins.bool = False, *, correction: Any = None) -> Expr:
        """The variance: the squared deviations over the count less `correction`, which is 1 by default."""
    def std(self, dim: Any = None, unbiased: Any = None, keepdim: builtins.bool = False, *, correction: Any = None) -> Expr:
        """The square root of `var`."""
    def var_mean(self, dim: Any = None, unbiased: Any = None, keepdim: builtins.bool = False, *, correction: Any = None) -> tuple[Expr, ...]:
        """`var` and `mean`, from one reduction."""
    def logsumexp(self, dim: Any, keepdim: builtins.bool = False) -> Expr:
        """`log(sum(exp(input)))`, without overflow."""
    def cumsum(self, dim: Any, *, dtype: Any = None) -> Expr:
        """The running sum along `dim`. Integers and bools sum to i64."""
    def cumprod(self, dim: Any, *, dtype: Any = None) -> Expr:
        """The running product along `dim`. Integers and bools multiply to i64."""
    def cummax(self, dim: Any) -> Any:
        """The greatest values so far along `dim`, and their last positions, which get the gradient."""
    def cummin(self, dim: Any) -> Any:
        """The least values so far along `dim`, and their last positions, which get the gradient."""
    def logcumsumexp(self, dim: Any) -> Expr:
        """`log(cumsum(exp(input), dim))`, without overflow."""
    def linear_recurrence(self, factor: Any, dim: Any, *, reverse: builtins.bool = False) -> Expr:
        """Each `h = factor * h + input` along `dim`, from its start or its end. The first `h` is its `input`, and so is any whose `factor` is 0."""
    def topk(self, k: Any, dim: Any = -1, largest: builtins.bool = True, sorted: builtins.bool = True) -> Any:
        """The `k` greatest or least values along `dim`, always in order, and their positions. Of equal ones the first comes first, and NaN is the greatest."""
    def sort(self, dim: Any = -1, descending: builtins.bool = False, *, stable: Any = None) -> Any:
        """The values along `dim` in order, and their positions. It is always stable, and NaN is the greatest."""
    def argsort(self, dim: Any = -1, descending: builtins.bool = False, *, stable: Any = None) -> Expr:
        """The positions that `sort` gives."""
    def softmax(self, dim: Any, _stacklevel: Any = 3, dtype: Any = None) -> Expr:
        """`exp(input)` over its sum along `dim`, without overflow."""
    def log_softmax(self, dim: Any, _stacklevel: Any = 3, dtype: Any = None) -> Expr:
        """`log(softmax(input, dim))`, without underflow."""
    def layer_norm(self, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05) -> Expr:
        """Standardises over the last axes, which have `normalized_shape`, then scales and shifts each position."""
    def rms_norm(self, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Expr:
        """Divides by the root mean square over the last axes, then scales. `eps` defaults to that of f32 or f64."""
    def group_norm(self, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05) -> Expr:
        """Standardises each sample's `num_groups` groups of channels, then scales and shifts each channel."""
    def batch_norm(self, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None, training: builtins.bool = False, momentum: Any = 0.1, eps: Any = 1e-05) -> Expr:
        """Standardises each channel, by the batch's statistics when `training`, else by the running ones. It never changes the running statistics, so `momentum` has no effect."""
    def vector_norm(self, ord: Any = 2.0, dim: Any = None, keepdim: builtins.bool = False, *, dtype: Any = None) -> Expr:
        """The `ord`-norm over `dim`, or over every axis, as `torch.linalg.vector_norm`."""
    def normalize(self, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None) -> Expr:
        """`input` over its `p`-norm along `dim`, or over `eps` if that is greater."""
    def mse_loss(self, target: Any, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean', weight: Any = None) -> Expr:
        """The squared differences. With `weight`, their mean is over its sum."""
    def l1_loss(self, target: Any, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean', weight: Any = None) -> Expr:
        """The absolute differences. With `weight`, their mean is over its sum."""
    def smooth_l1_loss(self, target: Any, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean', beta: Any = 1.0) -> Expr:
        """The absolute differences, rounded off to a parabola within `beta` of 0."""
    def huber_loss(self, target: Any, reduction: builtins.str = 'mean', delta: Any = 1.0, weight: Any = None) -> Expr:
        """Half the squared differences up to `delta`, and from there on a straight line. With `weight`, the mean is still over the count."""
    def kl_div(self, target: Any, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean', log_target: builtins.bool = False) -> Expr:
        """`target * (log(target) - input)`, where `input` holds log-probabilities. `'batchmean'` divides their sum by the first extent of `input`."""
    def binary_cross_entropy(self, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean') -> Expr:
        """The cross-entropy of the probabilities `input` against those in `target`. No logarithm counts as less than -100."""
    def binary_cross_entropy_with_logits(self, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: builtins.str = 'mean', pos_weight: Any = None) -> Expr:
        """The cross-entropy of `sigmoid(input)` against the probabilities `target`."""
    def nll_loss(self, target: Any, weight: Any = None, size_average: Any = None, ignore_index: Any = -100, reduce: Any = None, reduction: builtins.str = 'mean') -> Expr:
        """The negated log-probability of each row's class."""
    def cross_entropy(self, target: Any, weight: Any = None, size_average: Any = None, ignore_index: Any = -100, reduce: Any = None, reduction: builtins.str = 'mean', label_smoothing: Any = 0.0) -> Expr:
        """`nll_loss` of `log_softmax`. `target` holds class indices, or probabilities in the shape of `input`."""
    def avg_pool1d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True) -> Expr:
        """The mean of each window along the last axis."""
    def avg_pool2d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: Any = None) -> Expr:
        """The mean of each window over the last two axes."""
    def avg_pool3d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: builtins.bool = False, count_include_pad: builtins.bool = True, divisor_override: Any = None) -> Expr:
        """The mean of each window over the last three axes."""
    def max_pool1d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Any:
        """The greatest value of each window along the last axis, and with `return_indices` its position."""
    def max_pool2d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Any:
        """The greatest value of each window over the last two axes, and with `return_indices` its flat position."""
    def max_pool3d(self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: builtins.bool = False, return_indices: builtins.bool = False) -> Any:
        """The greatest value of each window over the last three axes, and with `return_indices` its flat position."""
    def adaptive_avg_pool1d(self, output_size: Any) -> Expr:
        """The means of `output_size` windows that cover the last axis."""
    def adaptive_avg_pool2d(self, output_size: Any) -> Expr:
        """The means of `output_size` windows that cover the last two axes. `None` keeps an axis as it is."""
    def adaptive_avg_pool3d(self, output_size: Any) -> Expr:
        """The means of `output_size` windows that cover the last three axes. `None` keeps an axis as it is."""
    def interpolate(self, size: Any = None, scale_factor: Any = None, mode: builtins.str = 'nearest', align_corners: Any = None, recompute_scale_factor: Any = None, antialias: builtins.bool = False) -> Expr:
        """Resizes the axes after the first two, to `size` or by `scale_factor`. The mode is `'nearest'`, `'nearest-exact'`, `'linear'`, `'bilinear'`, `'trilinear'` or `'bicubic'`."""
    def tril(self, diagonal: Any = 0) -> Expr:
        """Zeroes what lies above `diagonal` in the last two axes. That part is not read."""
    def triu(self, diagonal: Any = 0) -> Expr:
        """Zeroes what lies below `diagonal` in the last two axes. That part is not read."""
    def zeros_like(self, *, dtype: Any = None) -> Expr:
        """Zeros in the shape of `input`, and by default its dtype."""
    def ones_like(self, *, dtype: Any = None) -> Expr:
        """Ones in the shape of `input`, and by default its dtype."""
    def full_like(self, fill_value: Any, *, dtype: Any = None) -> Expr:
        """One value in the shape of `input`, and by default its dtype."""
    def rand_like(self, *, dtype: Any = None, key: Any = None) -> Expr:
        """`rand` in the shape of `input`, and by default its dtype."""
    def randn_like(self, *, dtype: Any = None, key: Any = None) -> Expr:
        """`randn` in the shape of `input`, and by default its dtype."""
    def randint_like(self, low: Any, high: Any, *, dtype: Any = None, key: Any = None) -> Expr:
        """`randint` in the shape of `input`, and by default its dtype."""
    def bernoulli(self, p: Any = None, *, key: Any = None) -> Expr:
        """1 with the probability in `input`, or else with `p`, and otherwise 0."""
    def dropout(self, p: Any = 0.5, training: builtins.bool = True, inplace: builtins.bool = False, *, key: Any = None) -> Expr:
        """Multiplies each element by 0 with the probability `p`, and otherwise by `1 / (1 - p)`."""
    def stochastic_round(self, dtype: Any, *, key: Any = None) -> Expr:
        """`cast` to one of the two nearest values, each with the probability that makes the mean exact."""
    def gather(self, dim: Any, index: Any, *, sparse_grad: builtins.bool = False) -> Expr:
        """At each position of `index`, the element of `input` there, but with that index as its coordinate along `dim`."""
    def take_along_dim(self, indices: Any, dim: Any = None) -> Expr:
        """`gather`, where both are broadcast along the other axes and a negative index counts from the end. Without `dim`, both are flattened."""
    def take(self, index: Any) -> Expr:
        """The elements of the flattened `input` that `index` names. A negative index counts from the end."""
    def index_select(self, dim: Any, index: Any) -> Expr:
        """The slices along `dim` that the vector `index` names."""
    def repeat_interleave(self, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Expr:
        """Each slice along `dim`, or each element of the flattened tensor, so many times in a row. A tensor of `repeats` needs their sum as `output_size`."""
    def embedding(self, weight: Any, padding_idx: Any = None, max_norm: Any = None, norm_type: Any = 2.0, scale_grad_by_freq: builtins.bool = False, sparse: builtins.bool = False) -> Expr:
        """The row of the matrix `weight` that each index names. The options shape only the gradient, which is dense."""
    def embedding_bag(self, weight: Any, offsets: Any = None, max_norm: Any = None, norm_type: Any = 2.0, scale_grad_by_freq: builtins.bool = False, mode: builtins.str = 'mean', sparse: builtins.bool = False, per_sample_weights: Any = None, include_last_offset: builtins.bool = False, padding_idx: Any = None) -> Expr:
        """The sum, mean or maximum of the embeddings in each row of the matrix `input`, less those of `padding_idx`."""
    def one_hot(self, num_classes: Any = -1) -> Expr:
        """An i64 that is 1 at each class along a new last axis, and otherwise 0."""
    def scatter(self, dim: Any, index: Any, src: Any, *, reduce: Any = None) -> Expr:
        """`input`, with each element of `src` at the same position, but with that of `index` as its coordinate along `dim`. `src` may be a number. Of those that collide, the last stays."""
    def scatter_add(self, dim: Any, index: Any, src: Any) -> Expr:
        """As `scatter`, but the elements are added to what is there."""
    def scatter_reduce(self, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: builtins.bool = True) -> Expr:
        """As `scatter`, but those that go to one place give their `'sum'`, `'prod'`, `'mean'`, `'amax'` or `'amin'`."""
    def index_add(self, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Expr:
        """`input`, with `alpha` times the slices of `source` added to those along `dim` that the vector `index` names."""
    def index_reduce(self, dim: Any, index: Any, source: Any, reduce: Any, *, include_self: builtins.bool = True) -> Expr:
        """As `index_add`, but the slices are combined as in `scatter_reduce`, by anything but `'sum'`."""
    def index_copy(self, dim: Any, index: Any, source: Any) -> Expr:
        """As `index_add`, but the slices replace what is there. Of those that collide, the last stays."""
    def index_fill(self, dim: Any, index: Any, value: Any) -> Expr:
        """`input`, with `value` in the slices along `dim` that the vector `index` names. A negative index counts from the end."""
    def index_put(self, indices: Any, values: Any, accumulate: builtins.bool = False) -> Expr:
        """`input` after `input[indices] = values`, or with `accumulate`, with all of them added. Among the indices, `None` is a whole axis. A mask's elements all take the same values."""
    def reshape(self, *shape: Any, **kwargs: Any) -> Expr:
        """The same elements in row-major order, with another shape. One extent may be -1."""
    def permute(self, *dims: Any, **kwargs: Any) -> Expr:
        """The axes in the order of `dims`."""
    def transpose(self, dim0: Any, dim1: Any) -> Expr:
        """Swaps two axes."""
    def squeeze(self, dim: Any = None) -> Expr:
        """Drops the axes of extent 1, or those of them in `dim`."""
    def unsqueeze(self, dim: Any) -> Expr:
        """Adds an axis of extent 1 at `dim`."""
    def flatten(self, start_dim: Any = 0, end_dim: Any = -1) -> Expr:
        """Merges the axes from `start_dim` to `end_dim`."""
    def unflatten(self, dim: Any, sizes: Any) -> Expr:
        """Splits the axis `dim` into axes of these `sizes`, of which one may be -1."""
    def flip(self, *dims: Any, **kwargs: Any) -> Expr:
        """Reverses the order along each of `dims`."""
    def narrow(self, dim: Any, start: Any, length: Any) -> Expr:
        """`length` positions along `dim`, from `start` on."""
    def expand(self, *size: Any, **kwargs: Any) -> Expr:
        """Stretches axes of extent 1, and adds axes in front. An extent of -1 keeps its axis as it is."""
    def chunk(self, chunks: Any, dim: Any = 0) -> tuple[Expr, ...]:
        """At most `chunks` pieces of one length, apart from the last."""
    def split(self, split_size_or_sections: Any, dim: Any = 0) -> tuple[Expr, ...]:
        """Pieces of one length, apart from the last, or of each length in a list."""
    def roll(self, shifts: Any, dims: Any = None) -> Expr:
        """Moves the elements by each of `shifts` along each of `dims`, or in the flattened tensor. What leaves one end enters at the other."""
    def repeat(self, *repeats: Any, **kwargs: Any) -> Expr:
        """So many copies of the whole tensor along each axis, with axes added in front."""
    def pad(self, pad: Any, mode: builtins.str = 'constant', value: Any = None) -> Expr:
        """Adds `value`, or what `'reflect'`, `'replicate'` or `'circular'` takes from `input`, before and after axes, by pairs of `pad` from the last axis back. A negative amount cuts."""
    def cast(self, dtype: Any) -> Expr:
        """Converts to `dtype`. A float saturates as an integer, and NaN gives 0."""
    def detach(self) -> Expr:
        """The same value, through which no gradient flows."""
