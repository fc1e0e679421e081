"""The random choices of a call, and the table of the generators that make them."""

import math
import random

import torch

from ..answers import DTYPES, words

FLOATS = ["f32", "f32", "f64", "f16", "bf16"]
SPECIAL = [0.0, -0.0, 1.0, -1.0]


class Draw(random.Random):
    """The random choices of one call, and the inputs that it has made."""

    def __init__(self, operation, number):
        super().__init__(f"{operation} {number}")
        torch.manual_seed(self.getrandbits(32))
        self.inputs = {}
        self.frozen = ()
        # The first calls of an operation go through the float dtypes and the kinds of values in turn.
        self.dtype = (["f32", "f16", "bf16", "f64", "f32", self.any_dtype()] * 2 + list(DTYPES))[number % 22]
        self.values = ["normal", "normal", "ties", "normal", "nan", "ties", "infinite"][number % 7]
        # In these, whether an infinity comes out as NaN depends on the order of PyTorch's arithmetic.
        self.finite = operation in words("var_mean binary_cross_entropy_with_logits")
        if operation in ("prod", "cumprod", "logcumsumexp") and self.values == "infinite":
            self.values = "ties"

    def chance(self, probability):
        return self.random() < probability

    def any_dtype(self):
        return self.choice(list(DTYPES))

    def other_dtype(self):
        return self.any_dtype() if self.chance(0.25) else self.dtype

    def shape(self, least=0, most=4):
        while True:
            extents = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 33, 64, 130]
            shape = [
                0 if self.chance(0.025) else self.choice(extents) for _ in range(self.randint(least, most))
            ]
            if math.prod(max(extent, 1) for extent in shape) <= 400:
                return shape

    def broadcastable(self, shape):
        kept = shape[self.randint(0, len(shape)) :] if self.chance(0.4) else shape
        return [extent + 1 if self.chance(0.01) else 1 if self.chance(0.3) else extent for extent in kept]

    def dim(self, rank):
        return self.randint(-max(rank, 1), max(rank, 1) - 1) + (rank + 1) * self.chance(0.04)

    def dims(self, rank):
        return self.dim(rank) if self.chance(0.5) else [d - rank * self.chance(0.3) for d in self.axes(rank)]

    def axes(self, rank):
        return self.sample(range(rank), self.randint(0, rank))

    def given(self, value, name=None):
        name = name or "xzuvwpq"[len(self.inputs)]
        self.inputs[name] = value
        return name

    def tensor(self, shape, dtype=None, positive=False, nonzero=False):
        dtype = DTYPES[dtype or self.dtype]
        values = torch.randn(shape, dtype=torch.float64) * self.choice([0.5, 1, 3])
        if not dtype.is_floating_point:
            values = (values * self.choice([1, 4, 40])).long().clamp(-120, 120)
            values = values > 0 if dtype == torch.bool else values.abs() if positive else values
            return self.given((values.masked_fill(values == 0, 1) if nonzero else values).to(dtype))
        # Beside a half tensor, PyTorch's rounding of a 0-d one depends on which side it stands.
        if self.values == "ties" or not shape:
            values = (values * 2).round().clamp(-16, 16) / 2
        if self.values in ("nan", "infinite"):
            special = (
                SPECIAL + [math.inf, -math.inf] * (not self.finite) + [math.nan] * (self.values == "nan")
            )
            special = torch.tensor(special, dtype=torch.float64)
            values = values.where(torch.rand(shape) < 0.75, special[torch.randint(len(special), shape)])
        if shape and shape[-1] and self.chance(0.1):
            values = values.narrow(self.choice([i for i, n in enumerate(shape) if n]), 0, 1).expand(shape)
        return self.given((values.abs() + 0.25 if positive else values).to(dtype).contiguous())

    def number(self, *choices, constant=False):
        """A literal or a run-time scalar."""
        value = self.choice(choices or [0.5, -1.5, 2.0, 0.0, 3, -2, 1, True])
        return self.given(value) if not constant and self.chance(0.3) else f"({value})"

    def operand(self, shape, **options):
        if self.chance(0.3):
            return self.number(0.5, -1.5, 2.0, 3, -2, True)
        return self.tensor(self.broadcastable(shape), self.other_dtype(), **options)

    def options(self, **makers):
        """Some of these keyword arguments. A list holds the choices of a constant."""
        chosen = [(name, maker) for name, maker in makers.items() if self.chance(0.55)]
        return "".join(
            f", {name}={maker() if callable(maker) else self.choice(maker)}" for name, maker in chosen
        )


GENERATORS = {}
FLAG = [True, False]


def generates(names):
    def register(generator):
        GENERATORS.update(dict.fromkeys(words(names), generator))
        return generator

    return register
