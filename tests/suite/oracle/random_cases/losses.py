"""Calls of the losses."""

import torch

from ..answers import DTYPES
from .draw import FLAG, FLOATS, generates

REDUCTIONS = ["'none'", "'sum'", "'mean'"]


@generates("mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits")
def pointwise_loss(d, name):
    shape = d.shape()
    x = d.tensor(shape)

    def weight():
        d.frozen += (d.tensor(d.broadcastable(shape) if "binary" in name else shape, positive=True),)
        return d.frozen[-1]

    if "binary" in name:
        target = d.given(torch.rand(shape).to(DTYPES[d.dtype]))
        return f"{name}({x}, {target}{d.options(weight=weight, pos_weight=weight, reduction=REDUCTIONS)})"
    options = {"beta": lambda: d.number(0.5, 2.0, 0.0)} if "smooth" in name else {"weight": weight}
    target = d.tensor(shape if d.chance(0.8) else d.broadcastable(shape))
    # PyTorch has integer kernels for some of these and not for others. We take floats alone.
    return f"{name}({x}, {target}{d.options(reduction=REDUCTIONS, **options)})" if d.dtype in FLOATS else None


@generates("binary_cross_entropy")
def probability_loss(d, name):
    shape = d.shape()
    # Some predictions are certain, and in a few calls some are no probabilities.
    predicted = (torch.rand(shape) * 1.2 - 0.1).clamp(0, 1 if d.chance(0.9) else 2)
    x, target = (d.given(each.to(DTYPES[d.dtype])) for each in (predicted, torch.rand(shape)))

    def weight():
        d.frozen += (d.tensor(d.broadcastable(shape), positive=True),)
        return d.frozen[-1]

    return (
        f"{name}({x}, {target}{d.options(weight=weight, reduction=REDUCTIONS)})"
        if d.dtype in FLOATS
        else None
    )


@generates("huber_loss kl_div")
def loss_with_a_tail(d, name):
    shape = d.shape()
    x, other = d.tensor(shape), shape if d.chance(0.8) else d.broadcastable(shape)
    if name == "kl_div":
        options = d.options(reduction=[*REDUCTIONS, "'batchmean'"], log_target=FLAG)
        return f"{name}({x}, {d.tensor(other, positive=True)}{options})"
    options = d.options(reduction=REDUCTIONS, delta=lambda: d.number(0.5, 2.0, 0.25, 0.0))
    weight = d.options(weight=lambda: d.tensor(shape, positive=True))
    return f"{name}({x}, {d.tensor(other)}{options}{weight})" if d.dtype in FLOATS else None


@generates("nll_loss cross_entropy")
def class_loss(d, name):
    shape = d.shape(1)
    axis = min(len(shape) - 1, 1)
    shape[axis] = 0 if d.chance(0.1) else shape[axis]
    x = d.tensor(shape)

    def weight():
        d.frozen = (d.tensor([shape[axis]], positive=True),)
        return d.frozen[0]

    options = {"weight": weight, "reduction": REDUCTIONS}
    if name == "cross_entropy":
        options["label_smoothing"] = lambda: d.number(0.125, 1.0, 0.0)
    if name == "cross_entropy" and d.chance(0.2):
        return f"{name}({x}, {d.given(torch.rand(shape).to(DTYPES[d.dtype]))}{d.options(**options)})"
    rows, ignored = shape[:axis] + shape[axis + 1 :], d.choice([-100, -100, 0, 1, 999])
    skipped = torch.rand(rows) < (0.2 if shape[axis] else 1.0)
    target = torch.randint(max(shape[axis], 1), rows).masked_fill(skipped, ignored)
    if d.chance(0.1):
        target = target.to(torch.uint8 if 0 <= ignored < 256 and d.chance(0.7) else torch.int32)
    # Under `Terms`, PyTorch smooths a weighted loss by a gather that fails on these.
    if name == "cross_entropy" and (target.dtype == torch.uint8 or not shape[axis]):
        del options[d.choice(["weight", "label_smoothing"])]
    return f"{name}({x}, {d.given(target)}, ignore_index={ignored}{d.options(**options)})"
