//! Powers. The logarithm needs more digits than the result: f64 has them for f32, and a pair of f64 values for f64.

use hotfuse_ir::ScalarOp;

use super::exp::exp_of_pair;
use super::log::log_as_pair;
use super::pair::Pair;
use super::{call_out, exp2, log2};
use crate::cpu::codegen::vector::{Operand, Vector};

pub fn pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let size = x.abs();
    let magnitude = match (x.is_64(), x.builder.features.fma) {
        (false, _) => exp2(log2(size.extend()) * y.extend()).narrow(),
        (true, true) => exp_of_pair(Pair::from(y) * log_as_pair(size)),
        (true, false) => return call_out(ScalarOp::Pow, x, y),
    };
    // These are 1 even where the product above is NaN.
    let magnitude = magnitude.replace(y.eq(0.0) | size.eq(1.0), 1.0);
    let (whole, half) = (y.round().eq(y), y * 0.5);
    let odd = whole & half.round().ne(half);
    let undefined = (x.lt(0.0) & x.gt(f64::NEG_INFINITY)).clear(whole);
    (magnitude | (x.sign() & odd)).replace(undefined, f64::NAN)
}

/// Squares and multiplies until no lane's exponent has a bit left.
pub fn integer_pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let (b, len) = (x.builder, x.len().max(y.len()));
    let join =
        |state: [Vector; 3]| state.iter().flat_map(|lanes| lanes.slice(0..len).parts().to_vec()).collect();
    let split =
        |values: &[_], number: usize| Vector::new(b, x.ty, values[number * len..][..len].iter().copied());
    let last = b.repeat_until(join([1.like(x), x, y.at_least(0)]), |state| {
        let [result, square, bits] = [0, 1, 2].map(|number| split(state, number));
        let (result, bits) = (result * square.replace((bits & 1).eq(0), 1), bits >> 1);
        (bits.none(), join([result, square * square, bits]))
    });
    split(&last, 0)
}
