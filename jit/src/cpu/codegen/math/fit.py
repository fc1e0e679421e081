"""Fits the minimax polynomials of the CPU's math functions: `python fit.py > tables.rs`, then `cargo fmt`."""

import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
mp.mp.dps = 60


@dataclass
class Fit:
    """A function to approximate on an interval, where an error of e counts as `weight * e`."""

    name: str
    doc: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[float, float]
    terms: tuple[int, int]


def remez(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """Returns the coefficients, the constant first, and the greatest weighted error."""
    low, high = fit.interval
    size = 601
    grid = [low + (high - low) * (1 - mp.cos(mp.pi * (i + 0.37) / size)) / 2 for i in range(size)]
    values, weights = [fit.function(x) for x in grid], [fit.weight(x) for x in grid]
    nodes = [(2 * i + 1) * size // (2 * terms + 3) for i in range(terms + 1)]
    for _ in range(12):
        rows = [[grid[i] ** k for k in range(terms)] + [(-1) ** j / weights[i]] for j, i in enumerate(nodes)]
        coefficients = list(mp.lu_solve(mp.matrix(rows), mp.matrix([values[i] for i in nodes])))[:terms]
        errors = [
            (mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(grid, values, weights, strict=True)
        ]
        nodes = [0]
        for i in range(1, size):
            if errors[i] * errors[nodes[-1]] < 0:
                nodes.append(i)
            elif abs(errors[i]) > abs(errors[nodes[-1]]):
                nodes[-1] = i
        while len(nodes) > terms + 1:
            nodes.pop(0 if abs(errors[nodes[0]]) < abs(errors[nodes[-1]]) else -1)
    return coefficients, max(abs(error) for error in errors)


def erfc_argument(u: Real) -> Real:
    """The inverse of `u = 1 / (x + 2) - 1 / 4`."""
    return 1 / (u + 0.25) - 2


FITS = [
    Fit(
        "EXPM1",
        "`e^r = 1 + r + r^2 P(r)` for `|r| <= ln(2) / 2`",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        (-0.3467, 0.3467),
        (5, 11),
    ),
    Fit(
        "EXP2",
        "`2^r = 1 + r P(r)` for `|r| <= 1 / 2`",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        (-0.5, 0.5),
        (6, 11),
    ),
    Fit(
        "EXP2_ROUGH",
        "`2^r = 1 + r P(r)` for `0 <= r <= 1`, to fewer digits",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        (0, 1),
        (4, 0),
    ),
    Fit(
        "LOG",
        "`log((1 + s) / (1 - s)) = 2 s + s z P(z)`, with `z = s^2` and `|s| <= 3 - sqrt(8)`",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        (0, 0.02944),
        (3, 7),
    ),
    Fit(
        "SIN",
        "`sin(r) = r + r z P(z)`, with `z = r^2` and `|r| <= pi / 4`",
        lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        (0, 0.617),
        (3, 6),
    ),
    Fit(
        "COS",
        "`cos(r) = 1 + z P(z)`, with `z = r^2` and `|r| <= pi / 4`",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        (0, 0.617),
        (4, 7),
    ),
    Fit(
        "ERF",
        "`erf(x) = x + x P(x^2)` for `|x| <= 1`",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        (6, 12),
    ),
    Fit(
        "ERFC",
        "`1 - erf(x) = e^(-x^2) P(1 / (x + 2) - 1 / 4)` for `1 <= x <= 6`",
        lambda u: mp.erfc(erfc_argument(u)) * mp.exp(erfc_argument(u) ** 2),
        lambda u: mp.exp(-(erfc_argument(u) ** 2)),
        (-0.125, 1 / 12),
        (5, 13),
    ),
]


def literal(value: Real, single: bool) -> str:
    """The bits of the nearest f32 or f64, as Rust source."""
    packed = struct.pack(">f" if single else ">d", float(value))
    return "0x" + packed.hex("_", 2)


def main() -> None:
    out = sys.stdout
    out.write(
        "//! Minimax polynomials, written by `fit.py`. Coefficients are bits, the constant term first.\n\n"
    )
    out.write("use super::Polynomial;\n")
    for fit in FITS:
        errors, fields = [], []
        for field, terms in zip(("f32", "f64"), fit.terms, strict=True):
            coefficients, error = remez(fit, terms) if terms else ([], 0)
            errors += [f"2^{float(mp.log(error, 2)):.1f} in {field}"] if terms else []
            fields.append(f"{field}: &[{', '.join(literal(c, field == 'f32') for c in coefficients)}]")
        out.write(f"\n/// {fit.doc}.\n/// The fit is within {' and '.join(errors)}.\n")
        out.write(f"pub const {fit.name}: Polynomial = Polynomial {{ {', '.join(fields)} }};\n")


if __name__ == "__main__":
    main()
