"""Runs a program that takes `wrap` once plain and once wrapped, and compares what the two give."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from compare import compiled
from torch.autograd import Function

import hotfuse as hf


def X():
    return torch.tensor([1.0, 2.0, 3.0])


def leaf():
    return X().requires_grad_()


def A():
    return np.float32([[-2, -1, 0], [1, 2, 3]])


def seen(value):
    if isinstance(value, hf.Expr):
        return "an expression that has left its trace"
    if isinstance(value, list | tuple):
        return [seen(each) for each in value]
    if hasattr(value, "tolist"):
        return str(value.dtype), np.round(np.array(value.tolist(), "f8"), 4).tolist()
    return value


def works(program, wrap=hf.fuse):
    def test():
        assert seen(program(wrap)) == seen(program(lambda f: f))

    return test


compiles = functools.partial(works, wrap=compiled)


def refused(message):
    def decorate(program):
        def test():
            program(lambda f: f)
            with pytest.raises(hf.Error, match=message):
                program(hf.fuse)

        return test

    return decorate


def after(change, f):
    """The result of a call that follows a first call and a change."""
    f(X())
    change()
    return f(X())


def second(f, first, other):
    f(X(), first)
    return f(X(), other)


@dataclasses.dataclass
class Config:
    scale: object


class ScaleGradient(Function):
    @staticmethod
    def forward(ctx, x, config):
        ctx.config = config
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return g * ctx.config.scale, None
