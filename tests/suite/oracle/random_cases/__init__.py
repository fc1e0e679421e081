"""Seeded random calls of every operation: shapes, dtypes, values and arguments, some of them refused."""

from ..answers import Call, answer, words
from . import elementwise, indices, lines, losses, views  # noqa: F401 (they register their generators)
from .draw import GENERATORS, Draw

CALLS_PER_SCALE = 6

# These are what the benchmarks measure, and they have the most arguments to combine.
FAVOURED = words(
    "prelu hardshrink div avg_pool1d avg_pool2d avg_pool3d tril triu index_by_tensors pad_with_elements "
    "interpolate"
)


def cases(scale):
    for operation, generator in GENERATORS.items():
        for number in range(CALLS_PER_SCALE * scale * (3 if operation in FAVOURED else 1)):
            d = Draw(operation, number)
            text = generator(d, operation)
            case = text and answer(Call(operation, text, d.inputs, d.frozen), f"{operation}/{number}")
            if case:
                yield case
