"""Runs one call in PyTorch, forward and backward, and works out how far from it a right answer may lie."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .terms import Terms

torch.set_num_threads(1)
# oneDNN's kernels treat infinities differently from one processor to the next.
torch.backends.mkldnn.enabled = False

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
HALVES = (torch.float16, torch.bfloat16)


def words(text):
    return text.split()


# Any other operation is exact.
ULP = words("""
    div floor_divide remainder fmod pow square reciprocal sqrt rsqrt lerp round exp exp2 expm1 log log2
    log10 log1p sin cos tanh erf leaky_relu prelu elu selu sigmoid logsigmoid hardsigmoid hardswish
    softshrink glu arange xlogy atan2 tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma
""")
TAIL = words("gelu silu mish softplus")
SUM = words("""
    sum cumsum mean prod var std var_mean logsumexp softmax log_softmax layer_norm rms_norm group_norm
    batch_norm normalize mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits nll_loss
    cross_entropy avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    cumprod logcumsumexp linear_recurrence embedding_bag huber_loss kl_div vector_norm interpolate
    scatter_add scatter_reduce index_add index_reduce binary_cross_entropy
""")
# Where zeros tie, or a zero is a bound, either sign may come out.
EITHER_ZERO = words("""
    maximum minimum clamp amax amin max min hardtanh relu6 softshrink lerp max_pool1d max_pool2d max_pool3d
    cummax cummin
""")


@dataclass
class Call:
    """One call in the text language. Numbers among the inputs are run-time scalars."""

    operation: str
    text: str
    inputs: dict[str, Any] = field(default_factory=dict)
    # Inputs that PyTorch has no gradient for.
    frozen: tuple[str, ...] = ()


def linear_recurrence(input, factor, dim, reverse=False):
    """PyTorch has none, so this is the loop, in the dtype that one operation computes in."""
    dtype = torch.result_type(input, factor)
    if not dtype.is_floating_point:
        raise TypeError("it takes floats")
    wide = torch.promote_types(dtype, torch.float32)
    x, a = torch.broadcast_tensors(input.to(wide), torch.as_tensor(factor, dtype=torch.float64).to(wide))
    steps, states = list(zip(x.unbind(dim), a.unbind(dim), strict=True)), []
    for term, scale in steps[::-1] if reverse else steps:
        states.append(scale * states[-1] + term if states else term)
    return (torch.stack(states[::-1] if reverse else states, dim) if states else x * a).to(dtype)


def topk(input, k, dim=-1, largest=True, sorted=True):
    """PyTorch's own leaves the order of ties open."""
    values, _ = torch.topk(input, k, dim, largest, sorted)
    ordered = torch.sort(input, dim=dim, descending=largest, stable=True)
    return [each.narrow(dim, 0, k) if values.ndim else each for each in ordered]


def sort(input, dim=-1, descending=False, *, stable=True):
    return torch.sort(input, dim=dim, descending=descending, stable=True)


OURS = {
    "cast": Tensor.to,
    "expand": Tensor.expand,
    "repeat": Tensor.repeat,
    "bitcast": lambda x, dtype: x.detach().flatten().clone().view(x.shape).view(dtype),
    "vector_norm": torch.linalg.vector_norm,
    "linear_recurrence": linear_recurrence,
    "topk": topk,
    "sort": sort,
    "argsort": lambda *args, **kwargs: sort(*args, **kwargs).indices,
}


class Namespace(dict):
    """Names as the text language finds them. With `floats`, every float dtype is that one."""

    def __init__(self, inputs, floats=None):
        dtypes = {
            name: floats if floats and dtype.is_floating_point else dtype for name, dtype in DTYPES.items()
        }
        super().__init__(dtypes, inf=math.inf, nan=math.nan, **OURS, **inputs)
        if floats:
            # PyTorch's own gradient has the f32 value of 1 / 6, even in f64.
            self["hardsigmoid"] = lambda x, inplace=False: F.relu6(x + 3) / 6

    def __missing__(self, name):
        return getattr(F, name, None) or getattr(torch, name)


def evaluate(call, seeds=None, floats=None):
    """The call's results, followed by its gradients if there are seeds, and whether they came as a list."""
    inputs = dict(call.inputs)
    for name in float_inputs(call):
        inputs[name] = inputs[name].detach().to(floats or inputs[name].dtype)
    sources = [inputs[name].requires_grad_() for name in differentiable(call)] if seeds else []
    result = eval(compiled(call.text), {}, Namespace(inputs, floats))
    results = [result] if isinstance(result, Tensor) else list(result)
    if seeds:
        outputs = [results[i] for i in seeds]
        given = [seed.to(output.dtype) for seed, output in zip(seeds.values(), outputs, strict=True)]
        results += torch.autograd.grad(outputs, sources, given, materialize_grads=True)
    return results, not isinstance(result, Tensor)


@functools.cache
def compiled(text):
    return compile(text, "<case>", "eval")


def float_inputs(call):
    return [name for name, x in call.inputs.items() if isinstance(x, Tensor) and x.is_floating_point()]


def differentiable(call):
    return [name for name in float_inputs(call) if name not in call.frozen]


def answer(call, name):
    """The call as a case, or None where PyTorch's answer is of a dtype that we lack."""
    inputs = {key: encode(value) for key, value in call.inputs.items()}
    try:
        results, is_list = evaluate(call)
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError, ZeroDivisionError) as error:
        # We take half types in every float operation, also where PyTorch has no CPU kernel.
        if "for 'Half'" in str(error) or "for 'BFloat16'" in str(error):
            return None
        # Elementwise operations take numbers alone too.
        if isinstance(error, TypeError) and not any(isinstance(x, Tensor) for x in call.inputs.values()):
            return None
        return {"name": name, "program": f"y = {call.text}", "inputs": inputs, "error": str(error)[:200]}
    if not results or any(result.dtype not in NAMES for result in results):
        return None
    # We promote these two further.
    if any(y.dtype == torch.int16 for y in results) and {torch.uint8, torch.int8} <= {
        getattr(x, "dtype", None) for x in call.inputs.values()
    }:
        return None
    outputs = [f"y{i}" for i in range(len(results))]
    program = f"{', '.join(outputs)}{',' * is_list} = {call.text}"
    seeds = seeds_for(call, results)
    try:
        results, _ = evaluate(call, seeds)
    except RuntimeError:
        seeds = {}
    if seeds:
        sources = differentiable(call)
        inputs |= {f"g{i}": encode(seed) for i, seed in seeds.items()}
        outputs += [f"d{source}" for source in sources]
        ys, gs = (", ".join(f"{letter}{i}" for i in seeds) for letter in "yg")
        program += f"; {', '.join(outputs[-len(sources) :])}, = grad([{ys}], [{', '.join(sources)}], [{gs}])"
    expected = with_slack(call, seeds, dict(zip(outputs, results, strict=True)))
    return {"name": name, "program": program, "inputs": inputs, "outputs": expected}


def seeds_for(call, results):
    # The gradient at a NaN is unspecified.
    if not differentiable(call) or any(call.inputs[name].isnan().any() for name in float_inputs(call)):
        return {}
    # So is that of a variance that is not finite, where PyTorch's depends on how `dim` was given.
    if call.operation in ("var", "std", "var_mean") and not results[0].isfinite().all():
        return {}
    return {i: torch.randn(y.shape).to(y.dtype) for i, y in enumerate(results) if y.is_floating_point()}


def accumulates(call):
    """Whether it is a write that combines only by an option."""
    return {"index_put": "True", "scatter": "reduce="}.get(call.operation, "never") in call.text


def with_slack(call, seeds, results):
    inexact = call.operation in ULP + TAIL + SUM or "alpha" in call.text or accumulates(call)
    expected = {name: encode(result) for name, result in results.items()}
    if not (seeds or inexact) or not any(result.is_floating_point() for result in results.values()):
        truths, terms = list(results.values()), Terms()
    else:
        with Terms() as terms:
            truths, _ = evaluate(call, seeds, torch.float64)
    for (name, result), truth in zip(results.items(), truths, strict=True):
        is_gradient = name.startswith("d")
        summed = (
            is_gradient
            or call.operation in SUM
            or (inexact and call.operation in ("add", "sub"))
            or accumulates(call)
        )
        expected[name]["either_zero"] = summed or call.operation in EITHER_ZERO
        true_division = call.operation == "div" and "rounding_mode" not in call.text
        exact = not inexact or (true_division and result.dtype not in HALVES)
        if not result.is_floating_point() or (exact and not summed):
            continue
        result, magnitudes, truth = result.detach(), terms.of(truth), truth.detach().double()
        slack = (
            sum_slack(call, results["y0"], result, truth, magnitudes)
            if summed
            else elementwise_slack(call, result, truth)
        )
        expected[name] |= {"truth": strings(truth), "slack": strings(slack.nan_to_num(0.0, 0.0))}
    return expected


def ulp(values, dtype):
    info = torch.finfo(dtype)
    exponent = values.abs().clamp(info.smallest_normal, info.max).frexp().exponent
    return torch.ldexp(torch.full_like(values, info.eps), exponent - 1)


def elementwise_slack(call, result, truth):
    slack = ulp(truth, result.dtype) * (1 if result.dtype in HALVES else 4)
    if call.operation in TAIL:
        slack = slack.maximum(call.inputs["x"].double().abs() * torch.finfo(result.dtype).eps)
    return slack


def sum_slack(call, forward, result, truth, magnitudes):
    # A gradient in f64 is only as good as the result that it came through.
    eps = torch.finfo(torch.float64 if result.dtype == forward.dtype == torch.float64 else torch.float32).eps
    if call.operation == "prod":
        magnitudes = truth.abs() * call.inputs["x"].numel() / 4
    if call.operation == "cumprod":
        magnitudes = magnitudes.maximum(truth.abs()) * max(call.inputs["x"].shape, default=1) / 4
    errors = (result.double() - truth).abs().nan_to_num(0.0, 0.0)
    worst = errors.max() if errors.numel() else errors
    return (4 * ulp(truth, result.dtype)).maximum(4 * eps * magnitudes).maximum(2 * worst)


def strings(tensor):
    """Floats travel as text, which keeps every bit, NaN and the infinities."""
    return [repr(value) for value in tensor.flatten().tolist()]


def encode(value):
    if not isinstance(value, Tensor):
        return {"scalar": repr(value) if isinstance(value, float) else value}
    values = strings(value) if value.is_floating_point() else value.flatten().tolist()
    return {"dtype": NAMES[value.dtype], "shape": list(value.shape), "values": values}
