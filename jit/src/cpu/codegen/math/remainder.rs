//! C's `fmod`, which is exact.

use hotfuse_ir::ScalarOp;

use super::{call_out, unless_rare};
use crate::cpu::codegen::vector::Vector;

/// The whole part of the rounded quotient is right or one too high, as long as the type holds it with a bit to spare.
/// Either way the difference is a multiple of the divisor's last digit and no larger than it, so an FMA gives it exactly.
pub fn remainder<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    if !x.builder.features.fma {
        return call_out(ScalarOp::Rem, x, y);
    }
    let (dividend, divisor) = (x.abs(), y.abs());
    let quotient = (dividend / divisor).trunc();
    let rest = (-quotient).mul_add(divisor, dividend);
    let rest = (rest + (divisor & rest.lt(0.0))).replace(dividend.lt(divisor), dividend);
    // A divisor of zero and an infinite dividend have given NaN already.
    let is_long = quotient.gt(x.least_whole()) & divisor.gt(0.0) & dividend.lt(f64::INFINITY);
    unless_rare(rest | x.sign(), is_long, || call_out(ScalarOp::Rem, x, y))
}
