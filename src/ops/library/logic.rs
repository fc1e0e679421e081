//! Comparisons, bits and selection.

use hotfuse_ir::{DType, ScalarOp};

use crate::error::ensure;
use crate::ops::axes::broadcast_shape;
use crate::ops::promote::{fitted, greatest_finite, promote, require_fit, require_tensor};
use crate::trace::{Term, Var};
use crate::{Expr, Result};

operations! {
    /// `input == other`.
    pub fn eq(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::eq)?
    }

    /// `input != other`.
    pub fn ne(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::ne)?
    }

    /// `input < other`.
    pub fn lt(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::lt)?
    }

    /// `input <= other`.
    pub fn le(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::le)?
    }

    /// `input > other`.
    pub fn gt(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::gt)?
    }

    /// `input >= other`.
    pub fn ge(input: Operand, other: Operand) -> Expr {
        compare(input, other, Var::ge)?
    }

    /// Whether both are nonzero.
    pub fn logical_and(input: Operand, other: Operand) -> Expr {
        require_tensor(other, input)?;
        compare(input, other, |a, b| truth(a) & truth(b))?
    }

    /// Whether either is nonzero.
    pub fn logical_or(input: Operand, other: Operand) -> Expr {
        require_tensor(other, input)?;
        compare(input, other, |a, b| truth(a) | truth(b))?
    }

    /// Whether `input` is zero.
    pub fn logical_not(input: Operand) -> Expr {
        promote(&[input])?.finish_as(!truth(input))
    }

    /// `input & other`, on integers and bools.
    pub fn bitwise_and(input: Operand, other: Operand) -> Expr {
        bitwise(ScalarOp::And, &[input, other])?
    }

    /// `input | other`, on integers and bools.
    pub fn bitwise_or(input: Operand, other: Operand) -> Expr {
        bitwise(ScalarOp::Or, &[input, other])?
    }

    /// `input ^ other`, on integers and bools.
    pub fn bitwise_xor(input: Operand, other: Operand) -> Expr {
        bitwise(ScalarOp::Xor, &[input, other])?
    }

    /// `~input`, on integers and bools.
    pub fn bitwise_not(input: Operand) -> Expr {
        bitwise(ScalarOp::Not, &[input])?
    }

    /// Whether `input` is NaN.
    pub fn isnan(input: Operand) -> Expr {
        classify(input, Var::is_nan)?
    }

    /// Whether `input` is an infinity.
    pub fn isinf(input: Operand) -> Expr {
        classify(input, |x| x.abs().eq(f64::INFINITY))?
    }

    /// Whether `input` is neither NaN nor an infinity.
    pub fn isfinite(input: Operand) -> Expr {
        classify(input, is_finite)?
    }

    /// `input` where `condition` holds, else `other`. In Rust it is `condition.where_cond(input, other)`.
    pub fn where_cond as "where"(condition: Operand, input: Operand, other: Operand) -> Expr {
        require_mask(condition)?;
        broadcast_shape(&[condition, input, other])?;
        let common = promote(&[input, other])?;
        let common = if condition.is_number() { common } else { common.tensor() };
        [input, other].into_iter().filter(|_| !common.dtype.is_half()).try_for_each(|x| require_fit(x, common.dtype))?;
        common.finish(input.cast(common.dtype).when(condition, other.cast(common.dtype)))
    }

    /// `input`, with `value` where `mask` holds.
    pub fn masked_fill(input: Expr, mask: Expr, value: Number) -> Expr {
        require_mask(mask)?;
        broadcast_shape(&[input, mask])?;
        input.unless(mask, fitted(value, input.dtype())?.cast(input.dtype()))
    }

    /// Replaces NaN and the infinities, by default with 0 and the dtype's extreme finite values.
    pub fn nan_to_num(input: Expr) NanToNum[nan: Number, posinf: Number, neginf: Number] -> Expr {
        if input.dtype().is_float() {
            let (x, greatest) = (input.wide(), greatest_finite(input.dtype()));
            let fill = |given: Option<Var>, default: f64| {
                given.map_or_else(|| default.beside(input), |value| value.cast(input.dtype()))
            };
            input
                .unless(x.is_nan(), fill(nan, 0.0))
                .unless(x.eq(f64::INFINITY), fill(posinf, greatest))
                .unless(x.eq(f64::NEG_INFINITY), fill(neginf, -greatest))
        } else {
            input
        }
    }
}

fn truth(x: Var) -> Var {
    x.wide().cast(DType::Bool)
}

pub(super) fn is_finite(x: Var) -> Var {
    x.abs().lt(f64::INFINITY)
}

fn require_mask(mask: Var) -> Result<()> {
    ensure!(mask.dtype() == DType::Bool, DType, "the condition must be bool, not {mask}; compare it with 0");
    Ok(())
}

fn compare(input: Var, other: Var, test: impl FnOnce(Var, Var) -> Var) -> Result<Var> {
    require_tensor(input, other)?;
    let common = promote(&[input, other])?;
    Ok(common.finish_as(test(common.rounded(input), common.rounded(other))))
}

fn classify(input: Var, test: impl FnOnce(Var) -> Var) -> Result<Var> {
    let common = promote(&[input])?.floating();
    Ok(common.finish_as(test(common.wide(input))))
}

pub(super) fn bitwise(op: ScalarOp, operands: &[Var]) -> Result<Var> {
    let common = promote(operands)?;
    ensure!(!common.dtype.is_float(), DType, "expected integers or bools, not {}", common.dtype);
    let operands: Vec<Var> = operands.iter().map(|&x| common.wide(x)).collect();
    Ok(common.finish(Var::apply(op, &operands)))
}
