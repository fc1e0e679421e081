//! Exponentials, as `2^n` times a polynomial of a small remainder.

use std::f64::consts::LOG2_E;

use super::LN_2;
use super::pair::Pair;
use super::tables::{EXP2, EXP2_ROUGH, EXPM1};
use crate::cpu::codegen::vector::Vector;

/// Splits `x` into `n ln(2) + r`. Returns `r`, and lanes with `n + offset` in their low bits.
fn reduce(x: Vector<'_>, offset: f64) -> (Vector<'_>, Vector<'_>) {
    let ([high, low], shifter) = (LN_2.of(x), x.shifter() + offset);
    let shifted = x.mul_add(LOG2_E, shifter);
    let n = shifted - shifter;
    (n.mul_add(-low, n.mul_add(-high, x)), shifted)
}

/// The power of two whose biased exponent is in the low bits of each lane.
fn power_of_two(exponent: Vector<'_>) -> Vector<'_> {
    (exponent << exponent.fraction_bits()).as_float()
}

/// Multiplies by a power of two, given with twice the bias, in two steps that reach the subnormals.
fn scale<'a>(x: Vector<'a>, exponent: Vector<'a>) -> Vector<'a> {
    let half = exponent >> 1;
    x * power_of_two(half) * power_of_two(exponent.as_int() - half)
}

fn exp_of_remainder(r: Vector<'_>) -> Vector<'_> {
    EXPM1.at(r).mul_add(r, 1.0).mul_add(r, 1.0)
}

pub fn exp(x: Vector<'_>) -> Vector<'_> {
    exp_of_pair(x.into())
}

/// The same bits as [`exp`], for an `x` of at most 1. The power of two is then finite even if it is raised by enough to stay a
/// normal number, and the polynomial makes up for that.
pub fn decay(x: Vector<'_>) -> Vector<'_> {
    let lift = x.by_width(32, 64);
    let (r, exponent) = reduce(x.at_least(x.by_width(-104.0, -746.0)), x.exponent_bias() + f64::from(lift));
    let one = 0.5f64.powi(lift);
    EXPM1.halved_at(r, lift as u64).mul_add(r, one).mul_add(r, one) * power_of_two(exponent)
}

pub fn exp_of_pair(Pair { high, low }: Pair<'_>) -> Vector<'_> {
    let x = high.at_least(high.by_width(-104.0, -746.0)).at_most(high.by_width(89.0, 710.0));
    let (r, exponent) = reduce(x, 2.0 * x.exponent_bias());
    // Beyond the range the lower part means nothing, and may be NaN.
    scale(exp_of_remainder(low.map_or(r, |low| r + (low & x.eq(high)))), exponent)
}

/// `e^x`, where that is a normal number well inside the range.
pub fn exp_in_range(x: Vector<'_>) -> Vector<'_> {
    let (r, exponent) = reduce(x, x.exponent_bias());
    exp_of_remainder(r) * power_of_two(exponent)
}

pub fn exp2(x: Vector<'_>) -> Vector<'_> {
    let x = x.at_least(x.by_width(-151.0, -1076.0)).at_most(x.exponent_bias() + 1.0);
    let shifter = x.shifter() + 2.0 * x.exponent_bias();
    let exponent = x + shifter;
    let r = x - (exponent - shifter);
    scale(EXP2.at(r).mul_add(r, 1.0), exponent)
}

/// At the ends of the range the power of two is itself zero or infinity.
pub fn exp2_approx(x: Vector<'_>) -> Vector<'_> {
    let x = x.at_least(-127.0).at_most(128.0);
    let n = x.floor();
    let r = x - n;
    EXP2_ROUGH.at(r).mul_add(r, 1.0) * power_of_two(n + (x.shifter() + 127.0))
}

/// `(e^x - 1) / 2^halvings`. Halving keeps the power of two finite at the top of the range.
fn expm1_in_range(x: Vector<'_>, halvings: i32) -> Vector<'_> {
    let (r, exponent) = reduce(x, x.exponent_bias() - f64::from(halvings));
    let small = EXPM1.at(r).mul_add(r * r, r);
    let power = power_of_two(exponent);
    small.mul_add(power, power - 0.5f64.powi(halvings))
}

pub fn expm1(x: Vector<'_>) -> Vector<'_> {
    let half = expm1_in_range(x.at_least(-40.0).at_most(x.by_width(89.0, 710.0)), 1);
    // Halving would lose a subnormal's last bit, and the sum a zero's sign.
    (half + half).replace(x.abs().lt(1e-20), x)
}

pub fn tanh(x: Vector<'_>) -> Vector<'_> {
    let size = x.abs().at_most(20.0);
    let grown = expm1_in_range(size + size, 0);
    (grown / (grown + 2.0)) | x.sign()
}
