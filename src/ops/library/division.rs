//! Quotients and remainders.

use hotfuse_ir::{DType, Scalar, ScalarOp};

use crate::ops::argument::Rounding;
use crate::ops::promote::{promote, require_tensor};
use crate::trace::{Term, Var, require_of_numbers};
use crate::{Expr, Result};

operations! {
    /// `input / other`: a float, unless `rounding_mode` is `'trunc'` or `'floor'`.
    pub fn div(input: Operand, other: Operand) Div[; rounding_mode: Rounding] -> Expr {
        match rounding_mode {
            None => true_divide(input, other)?,
            Some(Rounding::Trunc) => binary(input, other, truncated_quotient)?,
            Some(Rounding::Floor) => binary(input, other, floored_quotient)?,
        }
    }

    /// The quotient rounded down, as Python's `//`.
    pub fn floor_divide(input: Operand, other: Operand) -> Expr {
        binary(input, other, floored_quotient)?
    }

    /// The remainder with the sign of `other`, as Python's `%`.
    pub fn remainder(input: Operand, other: Operand) -> Expr {
        binary(input, other, |a, b| {
            if halvings(b).is_some() {
                return a & (b - 1);
            }
            let rest = a % b;
            let y = rest.unless(overshoots(rest, b), rest + b);
            y.with_gradient([a, b], move |g| [g, -g * floored_quotient(a, b)])
        })?
    }

    /// The remainder with the sign of `input`, as in C.
    pub fn fmod(input: Operand, other: Operand) -> Expr {
        require_tensor(input, other)?;
        binary(input, other, |a, b| a % b)?
    }
}

fn binary(input: Var, other: Var, function: impl FnOnce(Var, Var) -> Var) -> Result<Var> {
    let common = promote(&[input, other])?.numeric()?;
    let (a, b) = (common.wide(input), common.wide(other));
    // Between numbers, Python itself refuses a zero, whatever the device.
    let nonzero =
        |[b]: [Scalar; 1]| if b.bits() != 0 { Ok(()) } else { Err("integer division by zero".into()) };
    let is_safe =
        b.dtype().is_float() || input.is_number() && other.is_number() && require_of_numbers([b], nonzero)?;
    Ok(common.finish(function(a, if is_safe { b } else { b.checked_divisor() })))
}

fn true_divide(input: Var, other: Var) -> Result<Var> {
    let common = promote(&[input, other])?.floating();
    let (x, y) = (common.wide(input), common.wide(other));
    let quotient = if input.dtype() == DType::F16 && other.dtype() == DType::F16 {
        // No quotient or product of a few f16 values leaves the range of f32.
        let inverse = y.recip_approx();
        (x * inverse).with_gradient([x, y], move |g| [g * inverse, g * inverse * (x * -inverse)])
    } else if y.dtype() == DType::F32 && y.count() < x.count() {
        (x / y).with_gradient([x, y], move |g| {
            let (inverse, scale) = guarded_reciprocal(y);
            [g * inverse * scale, g * (x * inverse * scale * -inverse * scale)]
        })
    } else {
        x / y
    };
    Ok(common.finish(quotient))
}

/// `1 / y` as two factors that are both normal f32 values, wherever `y` is finite and not zero. It
/// trades a gradient's three divisions at each element for one at each of a broadcast divisor's.
fn guarded_reciprocal(y: Var) -> (Var, Var) {
    let (limit, shift) = (2_f64.powi(100), 2_f64.powi(32));
    let scale = 1.0.beside(y).unless(y.abs().lt(1.0 / limit), shift).unless(y.abs().gt(limit), 1.0 / shift);
    (1.0 / (y * scale), scale)
}

/// Whether C's remainder `rest` has the wrong sign for Python's.
fn overshoots(rest: Var, divisor: Var) -> Var {
    rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
}

fn truncated_quotient(a: Var, b: Var) -> Var {
    if a.dtype().is_float() { flat((a / b).trunc(), a, b) } else { a / b }
}

/// The logarithm of an integer that is known to be a power of two. To divide by that and round down is a shift.
fn halvings(divisor: Var) -> Option<Var> {
    let (low, high) = divisor.range();
    (low == high && low > 0 && low.count_ones() == 1).then(|| divisor.full_like(low.ilog2().into()))
}

fn floored_quotient(a: Var, b: Var) -> Var {
    if let Some(bits) = halvings(b) {
        return Var::apply(ScalarOp::Shr, &[a, bits]);
    }
    let rest = a % b;
    let lowered = |quotient: Var| quotient.unless(overshoots(rest, b), quotient - 1);
    if !a.dtype().is_float() {
        return lowered(a / b);
    }
    // `floor(a / b)` would be one too high where the division rounds up to an integer.
    let nearly_whole = lowered((a - rest) / b);
    let whole = nearly_whole.floor();
    let whole = whole.unless((nearly_whole - whole).gt(0.5), whole + 1.0);
    flat(whole.unless(nearly_whole.eq(0), 0.0.beside(a).copysign(a / b)).unless(b.eq(0), a / b), a, b)
}

/// A step function's gradient is zero even where the quotient inside it is not finite.
fn flat(y: Var, a: Var, b: Var) -> Var {
    y.with_gradient([a, b], |g| [g.full_like(0.0); 2])
}
