//! Powers. f64 has the extra digits that an f32 power needs; an f64 power is left to the host.

use hotfuse_ir::ScalarOp;

use super::{call_out, exp2, log2};
use crate::cpu::codegen::vector::Vector;

pub fn pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    if x.is_64() {
        return call_out(ScalarOp::Pow, x, y);
    }
    let size = x.abs();
    let magnitude = exp2(log2(size.extend()) * y.extend()).narrow();
    // These are 1 even where the product above is NaN.
    let magnitude = magnitude.replace(y.eq(0.0) | size.eq(1.0), 1.0);
    let (whole, half) = (y.round().eq(y), y * 0.5);
    let odd = whole & half.round().ne(half);
    let undefined = (x.lt(0.0) & x.gt(f64::NEG_INFINITY)).clear(whole);
    (magnitude | (x.sign() & odd)).replace(undefined, f64::NAN)
}
