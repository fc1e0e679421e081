//! Logarithms, as a multiple of `ln(2)` plus the logarithm of a value near 1.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_E};

use super::pair::Pair;
use super::tables::LOG;
use super::{LN_2, Split};
use crate::cpu::codegen::vector::{Operand, Vector};

const LOG10_2: Split =
    Split { f32: [1233.0 / 4096.0, 4.605038981195214e-6], f64: [0.30102999566361177, 3.694239077158931e-13] };

/// A positive value as `2^exponent (1 + fraction)`, with `log(1 + fraction) = fraction + rest`.
struct Parts<'a> {
    exponent: Vector<'a>,
    fraction: Vector<'a>,
    rest: Vector<'a>,
}

impl<'a> Parts<'a> {
    fn of_normal(x: Vector<'a>) -> Self {
        // The carry into the exponent puts `1 + fraction` between the square roots of 1/2 and 2.
        let bits = |value: f64| x.by_width((value as f32).to_bits().into(), value.to_bits() as i64);
        let moved = x.as_int() + (bits(1.0) - bits(FRAC_1_SQRT_2));
        let whole = x.least_whole();
        let exponent = ((moved >> x.fraction_bits()) | whole).as_float() - (whole + x.exponent_bias());
        let fraction = ((moved & (whole as i64 - 1)) + bits(FRAC_1_SQRT_2)).as_float() - 1.0;
        let s = fraction / (fraction + 2.0);
        let z = s * s;
        Self { exponent, fraction, rest: s * (LOG.at(z) * z - fraction) }
    }

    fn of(x: Vector<'a>) -> Self {
        let subnormal = x.lt(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
        let parts = Self::of_normal(x.replace(subnormal, x * x.least_whole()));
        Self { exponent: parts.exponent - (subnormal & f64::from(x.fraction_bits())), ..parts }
    }

    fn natural(&self) -> Vector<'a> {
        let [high, low] = LN_2.of(self.exponent);
        self.exponent.mul_add(high, self.exponent.mul_add(low, self.rest) + self.fraction)
    }
}

/// Puts right the logarithms of what is not positive and finite.
fn with_edges<'a>(x: Vector<'a>, logarithm: Vector<'a>) -> Vector<'a> {
    let edge = x.replace(x.lt(0.0), f64::NAN).replace(x.eq(0.0), f64::NEG_INFINITY);
    edge.replace(x.gt(0.0) & x.lt(f64::INFINITY), logarithm)
}

pub fn log(x: Vector<'_>) -> Vector<'_> {
    with_edges(x, Parts::of(x).natural())
}

/// The logarithm of f64 lanes to about 2^-63, by the series `2 s + 2 s^3 / 3 + ...` in `s = fraction / (fraction + 2)`.
/// Its first two terms take pairs.
pub fn log_as_pair(x: Vector<'_>) -> Pair<'_> {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
    let (Parts { exponent, fraction, .. }, [ln_2, ln_2_low]) = (Parts::of(x), LN_2.of(x));
    let divisor = fraction + 2.0;
    let (inverse, divisor_low) = (1.0.like(x) / divisor, fraction - (divisor - 2.0));
    let s = fraction * inverse;
    let s_low = (-s).mul_add(divisor_low, (-s).mul_add(divisor, fraction)) * inverse;
    let square = Pair::new(s, s_low) * Pair::new(s, s_low);
    let cube = square * Pair::new(s, s_low);
    let series = (2..12).rev().map(|term| 2.0 / f64::from(2 * term + 1));
    let series = series.fold((2.0 / 25.0).like(x), |sum, coefficient| sum.mul_add(square.high, coefficient));

    let leading =
        Pair::new(s + s, s_low + s_low) + cube * Pair::new(TWO_THIRDS[0].like(x), TWO_THIRDS[1].like(x));
    let sum = Pair::new(exponent * ln_2, exponent * ln_2_low)
        + leading
        + Pair::from(series * square.high * cube.high);
    Pair { high: with_edges(x, sum.high), ..sum }
}

pub fn log2(x: Vector<'_>) -> Vector<'_> {
    let Parts { exponent, fraction, rest } = Parts::of(x);
    with_edges(x, fraction.mul_add(LOG2_E, rest * LOG2_E) + exponent)
}

pub fn log10(x: Vector<'_>) -> Vector<'_> {
    let (Parts { exponent, fraction, rest }, [high, low]) = (Parts::of(x), LOG10_2.of(x));
    let small = fraction.mul_add(LOG10_E, rest.mul_add(LOG10_E, exponent * low));
    with_edges(x, exponent.mul_add(high, small))
}

pub fn log1p(x: Vector<'_>) -> Vector<'_> {
    let sum = x + 1.0;
    let mut parts = Parts::of_normal(sum);
    // What the sum rounded away, to first order.
    parts.rest = parts.rest + (x - (sum - 1.0)) / sum;
    with_edges(sum, parts.natural().replace(1.0.like(x).eq(sum), x))
}
