//! Shifts of integer lanes, and the upper halves of their products.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I32X4;
use hotfuse_ir::{Scalar, ScalarOp};

use super::special::{Shift, Special};
use super::vector::{Operand, Vector};

/// `Shl` or `Shr` of whole lanes, by amounts that may be one `known` number.
pub fn shift<'a>(op: ScalarOp, x: Vector<'a>, amounts: Vector<'a>, known: Option<Scalar>) -> Vector<'a> {
    let width = x.ty.lane_bits();
    let known = known.and_then(|amount| u32::try_from(amount.bits()).ok()).filter(|&amount| amount < width);
    let by_lane = |shift: Shift, x: Vector<'a>| {
        let part =
            |number| x.builder.special_of_two(Special::Shift(shift), [x.part(number), amounts.part(number)]);
        Vector::new(x.builder, x.ty, (0..x.len().max(amounts.len())).map(part))
    };
    let logical = |x: Vector<'a>| {
        let by = |x: Vector<'a>, bits: u32| if op == ScalarOp::Shl { x << bits } else { x >> bits };
        if let Some(bits) = known {
            return by(x, bits);
        } else if x.builder.wide {
            return by_lane(
                if op == ScalarOp::Shl { x.by_width(Shift::Left32, Shift::Left64) } else { Shift::Right64 },
                x,
            );
        }
        // Cranelift shifts all lanes alike, so each bit of the amounts takes a step of its own.
        let inside = x & (amounts & -i64::from(width)).eq(0);
        (0..width.ilog2()).fold(inside, |x, bit| by(x, 1 << bit).replace((amounts & (1 << bit)).eq(0), x))
    };
    match (op, known) {
        (ScalarOp::Shl, _) => logical(x),
        (_, Some(bits)) if !x.is_64() => x.shift_signed(bits),
        (_, None) if x.builder.wide && !x.is_64() => by_lane(Shift::Signed32, x),
        _ => {
            let signs = x.lt(0);
            logical(x ^ signs) ^ signs
        }
    }
}

/// `MulHigh`. Cranelift makes a multiplication of widened lanes from instructions that stay within 128 bits, so it
/// is right in a wide register too.
pub fn mul_high<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let y = y.like(x);
    let lower = x.zip(y, |at, a, b| {
        let [a, b] = [a, b].map(|part| at.ins().uwiden_low(part));
        at.ins().imul(a, b)
    });
    let upper = x.zip(y, |at, a, b| {
        let [a, b] = [a, b].map(|part| at.ins().uwiden_high(part));
        at.ins().imul(a, b)
    });
    let odd_words = |number: usize| x.builder.shuffle(lower.part(number), upper.part(number), [1, 3, 5, 7]);
    Vector::new(x.builder, I32X4, (0..lower.len()).map(odd_words))
}
