//! Sines and cosines, from the remainder after a whole number of quarter turns.

use std::f64::consts::FRAC_2_PI;

use hotfuse_ir::ScalarOp;

use super::call_out;
use super::tables::{COS, SIN};
use crate::cpu::codegen::vector::Vector;

/// `pi / 2` in pieces of 33 bits, whose products with up to 2^20 quarter turns are exact.
const QUARTER_TURN: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// Beyond this the host takes over.
const LIMIT: f64 = 1.6e6;

/// Returns the remainder, and lanes with the number of quarter turns in their low bits.
fn reduce(x: Vector<'_>) -> (Vector<'_>, Vector<'_>) {
    let wide = if x.is_64() { x } else { x.extend() };
    let shifted = wide.mul_add(FRAC_2_PI, wide.shifter());
    let turns = shifted - wide.shifter();
    let [first, second, third, fourth] = QUARTER_TURN;
    let exact = turns.mul_add(-first, wide);
    if !x.is_64() {
        return (turns.mul_add(-(second + third), exact).narrow(), shifted.as_int().narrow());
    }
    let step = turns * second;
    let rough = exact - step;
    let lost = (exact - rough) - step;
    (turns.mul_add(-fourth, rough + turns.mul_add(-third, lost)), shifted.as_int())
}

pub fn sin_or_cos(op: ScalarOp, x: Vector<'_>) -> Vector<'_> {
    let (b, size, top) = (x.builder, x.abs(), x.ty.lane_bits() - 1);
    let (r, turns) = reduce(size);
    let turns = if op == ScalarOp::Cos { turns + 1 } else { turns };
    let z = r * r;
    let (sine, cosine) = (SIN.at(z).mul_add(z * r, r), COS.at(z).mul_add(z, 1.0));
    let turned = cosine.replace((turns & 1).eq(0), sine) ^ (turns << (top - 1)).sign();
    let near = if op == ScalarOp::Sin { turned ^ x.sign() } else { turned };

    let huge = size.gt(LIMIT);
    let with_host = || near.replace(huge, call_out(op, x, x)).parts().to_vec();
    Vector::new(b, x.ty, b.either(huge.none(), || near.parts().to_vec(), with_host))
}
