//! Exponentials, logarithms and their kin, and the cheaper forms that half types can afford.

use std::f64::consts::LOG2_E;

use hotfuse_ir::{DType, ScalarOp};

use super::arithmetic::floating;
use crate::ops::promote::promote;
use crate::trace::Var;
use crate::{Expr, Result};

operations! {
    /// `e` to the power of `input`.
    pub fn exp(input: Operand) -> Expr {
        floating(input, exp)?
    }

    /// 2 to the power of `input`.
    pub fn exp2(input: Operand) -> Expr {
        floating(input, |x, dtype| exp2(x, 1.0, dtype).unwrap_or_else(|| Var::apply(ScalarOp::Exp2, &[x])))?
    }

    /// `exp(input) - 1`, accurate near 0.
    pub fn expm1(input: Operand) -> Expr {
        primitive(ScalarOp::Expm1, input)?
    }

    /// The natural logarithm.
    pub fn log(input: Operand) -> Expr {
        primitive(ScalarOp::Log, input)?
    }

    /// The logarithm to base 2.
    pub fn log2(input: Operand) -> Expr {
        primitive(ScalarOp::Log2, input)?
    }

    /// The logarithm to base 10.
    pub fn log10(input: Operand) -> Expr {
        primitive(ScalarOp::Log10, input)?
    }

    /// `log(1 + input)`, accurate near 0.
    pub fn log1p(input: Operand) -> Expr {
        primitive(ScalarOp::Log1p, input)?
    }

    /// `input * log(other)`, and 0 where `input` is 0 and `other` is not NaN.
    pub fn xlogy(input: Operand, other: Operand) -> Expr {
        let common = promote(&[input, other])?.floating();
        common.finish(times_log(common.rounded(input), common.rounded(other)))
    }

    /// The sine.
    pub fn sin(input: Operand) -> Expr {
        primitive(ScalarOp::Sin, input)?
    }

    /// The cosine.
    pub fn cos(input: Operand) -> Expr {
        primitive(ScalarOp::Cos, input)?
    }

    /// The hyperbolic tangent.
    pub fn tanh(input: Operand) -> Expr {
        floating(input, |x, dtype| Var::apply(if dtype.is_half() { ScalarOp::TanhApprox } else { ScalarOp::Tanh }, &[x]))?
    }

    /// The error function.
    pub fn erf(input: Operand) -> Expr {
        primitive(ScalarOp::Erf, input)?
    }
}

/// `x * log(y)`, where a zero wins over anything but NaN.
pub(super) fn times_log(x: Var, y: Var) -> Var {
    (x * y.log())
        .unless(x.eq(0) & y.eq(y), 0)
        .with_gradient([x, y], move |g| [times_log(g, y).unless(x.eq(0) & y.le(0), 0), g * x / y])
}

fn primitive(op: ScalarOp, input: Var) -> Result<Var> {
    floating(input, |x, _| Var::apply(op, &[x]))
}

/// `2^(x * scale)` by the approximation, if `dtype` is coarse enough for it.
fn exp2(x: Var, scale: f64, dtype: DType) -> Option<Var> {
    match dtype {
        DType::F16 => Some((x * scale).exp2_approx()),
        // The approximation may flush subnormals, which bf16 has in the same range as f32.
        DType::BF16 => {
            let root = (x * (scale / 2.0)).exp2_approx();
            Some(root * root)
        }
        _ => None,
    }
}

/// `e^x`, good enough to be rounded to `dtype`.
pub(super) fn exp(x: Var, dtype: DType) -> Var {
    match exp2(x, LOG2_E, dtype) {
        Some(y) => y.with_gradient([x], move |g| [g * y]),
        None => x.exp(),
    }
}

/// As [`exp`], for a term of a sum that is at least 1, where a subnormal may as well be 0.
pub(super) fn exp_term(x: Var, dtype: DType) -> Var {
    if dtype.is_half() { exp(x, DType::F16) } else { x.exp() }
}
