"""Fits the polynomials of the library's functions: `python fit.py > tables.rs`, then `cargo fmt`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
mp.mp.dps = 60

# The error that each width may have: a small part of an ulp of 1.
ERRORS = {"f32": 2.0**-27, "f64": 2.0**-56}


class Fit(NamedTuple):
    """A function on an interval. The polynomial is in the distance from `centre`."""

    name: str
    doc: str
    function: Callable[[Real], Real]
    interval: tuple[float, float]
    centre: float = 0.0


def past_the_slope(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """What follows `x` in an odd function's series, over `x^3`, as a function of `x^2`."""
    return lambda square: (function(mp.sqrt(square)) / mp.sqrt(square) - 1) / square


def scaled_erfc(q: Real) -> Real:
    """`(1 + 2x) e^(x^2) erfc(x) - 1`, where `q = (x - 3) / (x + 3)`."""
    x = 3 * (1 + q) / (1 - q)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def erfinv_ratio(w: Real) -> Real:
    """`erfinv(x) / x`, where `w = -log(1 - x^2)`."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def stirling_rest(square: Real) -> Real:
    """`x` times what Stirling's formula lacks of `lgamma(x)`, as a function of `1 / x^2`."""
    x = 1 / mp.sqrt(square)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_rest(square: Real) -> Real:
    """`x^2 (log(x) - 1 / 2x - digamma(x))`, as a function of `1 / x^2`."""
    x = 1 / mp.sqrt(square)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / square


FITS = [
    Fit("ATAN", "`atan(x) = x + x^3 P(x^2)` for `|x| <= 1`", past_the_slope(mp.atan), (0, 1)),
    Fit("ASIN", "`asin(x) = x + x^3 P(x^2)` for `|x| <= 1 / 2`", past_the_slope(mp.asin), (0, 0.25)),
    Fit(
        "ERFC",
        "`erfc(x) = e^(-x^2) (1 + P((x - 3) / (x + 3))) / (1 + 2x)` for `x` from 0 to 28",
        scaled_erfc,
        (-1, 0.81),
    ),
    Fit("ERFINV", "`erfinv(x) = x P(w)` for `w = -log(1 - x^2)` up to 4", erfinv_ratio, (0, 4), 1.0),
    Fit(
        "ERFINV_TAIL",
        "`erfinv(x) = x P(sqrt(w))` from there on",
        lambda root: erfinv_ratio(root * root),
        (2, 6.01),
        3.5,
    ),
    Fit(
        "LGAMMA",
        "`lgamma(x) = (x - 1) (x - 2) P(x)` for `x` from 0.5 to 2.5",
        lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)),
        (0.5, 2.501),
        1.5,
    ),
    Fit(
        "STIRLING",
        "`lgamma(x) = (x - 1 / 2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x` for `x >= 8`",
        stirling_rest,
        (0, 1 / 64),
    ),
    Fit(
        "DIGAMMA", "`digamma(x) = log(x) - 1 / 2x - P(1 / x^2) / x^2` for `x >= 8`", digamma_rest, (0, 1 / 64)
    ),
]


def coefficients(fit: Fit, error: float) -> list[float]:
    """Those of the shortest Chebyshev interpolant that is close enough, the highest power's first."""
    ends = [end - fit.centre for end in fit.interval]
    for terms in range(1, 64):
        found, worst = mp.chebyfit(lambda x: fit.function(x + fit.centre), ends, terms, error=True)
        if worst < error:
            return [float(each) for each in found]
    raise ValueError(f"{fit.name} does not converge")


def main() -> None:
    """Prints the Rust source."""
    print("//! Written by `fit.py`.\n\nuse super::Polynomial;")
    for fit in FITS:
        widths = ", ".join(f"{name}: &{coefficients(fit, error)}" for name, error in ERRORS.items())
        print(f"\n/// {fit.doc}.")
        print(f"pub const {fit.name}: Polynomial = Polynomial {{ centre: {fit.centre}, {widths} }};")


if __name__ == "__main__":
    main()
