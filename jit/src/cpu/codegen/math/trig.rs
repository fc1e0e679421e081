//! Sines and cosines, from the remainder after a whole number of quarter turns.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, TAU};

use hotfuse_ir::ScalarOp;

use super::tables::{COS, SIN};
use super::{call_out, unless_rare};
use crate::cpu::codegen::vector::{Operand, Vector};

/// `pi / 2` in whole pieces, for an FMA, and the greatest argument that they serve.
const FUSED: ([f64; 3], f64) = ([FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33], 1e12);

/// The same in pieces of 33 bits, whose products with up to 2^20 quarter turns are exact.
const UNFUSED: ([f64; 4], f64) =
    ([1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32], 1.6e6);

/// The digits of `2 / pi`, 26 bits at a time. The product of each with an f32 is exact in f64, with bits to spare.
const DIGITS: [u32; 8] =
    [0x28be60d, 0x2e4e441, 0x14a7f09, 0x357d1f5, 0x0d37703, 0x1b62959, 0x24f10e4, 0x041fe51];

/// An angle of at most an eighth of a turn, and lanes with a number of quarter turns in their low bits.
type Reduced<'a> = (Vector<'a>, Vector<'a>);

/// Cody and Waite's reduction.
fn reduce(x: Vector<'_>) -> Reduced<'_> {
    let wide = if x.is_64() { x } else { x.extend() };
    let shifted = wide.mul_add(FRAC_2_PI, wide.shifter());
    let turns = shifted - wide.shifter();
    let less = |angle, piece: &f64| turns.mul_add(-piece, angle);
    let [first, second, third, fourth] = UNFUSED.0;
    let angle = match (x.builder.features.fma, x.is_64()) {
        (true, _) => FUSED.0[..x.by_width(2, 3)].iter().fold(wide, less),
        (false, false) => [first, second + third].iter().fold(wide, less),
        (false, true) => {
            let (exact, step) = (less(wide, &first), turns * second);
            let rough = exact - step;
            less(rough + less((exact - rough) - step, &third), &fourth)
        }
    };
    if x.is_64() { (angle, shifted.as_int()) } else { (angle.narrow(), shifted.as_int().narrow()) }
}

/// Payne and Hanek's reduction, for any f32. Each digit's product drops its whole turns, and the sum its quarters, so
/// nothing is rounded until the sum is far larger than the terms that are left.
fn reduce_any_f32(x: Vector<'_>) -> Reduced<'_> {
    let wide = x.extend();
    let (mut sum, mut quarters) = (0.0.like(wide), wide.shifter().like(wide));
    for (digit, place) in DIGITS.into_iter().zip(1..) {
        let turns = wide * (f64::from(digit) * 0.5_f64.powi(26 * place + 2));
        sum = sum + (turns - turns.round());
        let whole = (sum * 4.0).round();
        (sum, quarters) = (whole.mul_add(-0.25, sum), quarters + whole);
    }
    ((sum * TAU).narrow(), quarters.as_int().narrow())
}

pub fn sin_or_cos(op: ScalarOp, x: Vector<'_>) -> Vector<'_> {
    let (size, limit) = (x.abs(), if x.builder.features.fma { FUSED.1 } else { UNFUSED.1 });
    let far = || if x.is_64() { call_out(op, x, x) } else { of_reduced(op, x, reduce_any_f32(size)) };
    unless_rare(of_reduced(op, x, reduce(size)), size.gt(limit), far)
}

/// The function of `x`, from the reduction of its magnitude.
fn of_reduced<'a>(op: ScalarOp, x: Vector<'a>, (r, turns): Reduced<'a>) -> Vector<'a> {
    let turns = if op == ScalarOp::Cos { turns + 1 } else { turns };
    let z = r * r;
    let (sine, cosine) = (SIN.at(z).mul_add(z * r, r), COS.at(z).mul_add(z, 1.0));
    let turned = cosine.replace((turns & 1).eq(0), sine) ^ (turns << (x.ty.lane_bits() - 2)).sign();
    if op == ScalarOp::Sin { turned ^ x.sign() } else { turned }
}
