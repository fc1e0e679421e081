//! Elementwise arithmetic, apart from division.

use hotfuse_ir::{DType, Scalar, ScalarOp};

use crate::error::ensure;
use crate::ops::promote::{Common, fitted_as, promote, range_of_factor, require_fit, require_float};
use crate::trace::{Var, require_of_numbers, wide_dtype};
use crate::{Expr, Result};

operations! {
    /// `input + alpha * other`. On bools, "or".
    pub fn add(input: Operand, other: Operand) Add[; alpha: Number = 1] -> Expr {
        scaled_sum(promote(&[input, other])?.counting(), ScalarOp::Add, input, other, alpha)?
    }

    /// `input - alpha * other`.
    pub fn sub(input: Operand, other: Operand) Sub[; alpha: Number = 1] -> Expr {
        let has_bool = [input, other].iter().any(|x| x.dtype() == DType::Bool);
        ensure!(
            !has_bool || (input.is_number() && other.is_number()),
            DType,
            "bools cannot be subtracted; use `~` or `^`, or cast first"
        );
        scaled_sum(promote(&[input, other])?.counting(), ScalarOp::Sub, input, other, alpha)?
    }

    /// `input * other`. On bools, "and".
    pub fn mul(input: Operand, other: Operand) -> Expr {
        let common = promote(&[input, other])?.counting();
        let (a, b) = (common.wide(input), common.wide(other));
        common.finish(if common.dtype == DType::Bool { a & b } else { a * b })
    }

    /// `input` to the power of `exponent`.
    pub fn pow(input: Operand, exponent: Operand) -> Expr {
        power(input, exponent)?
    }

    /// `-input`.
    pub fn neg(input: Operand) -> Expr {
        numeric(input, |x| -x)?
    }

    /// `+input`.
    fn positive as "_positive"(input: Operand) -> Expr {
        numeric(input, |x| x)?
    }

    /// The absolute value.
    pub fn abs(input: Operand) -> Expr {
        numeric(input, Var::abs)?
    }

    /// -1, 0 or 1, and 0 for NaN.
    pub fn sign(input: Operand) -> Expr {
        if input.dtype() == DType::Bool { input } else { numeric(input, Var::sign)? }
    }

    /// `input * input`.
    pub fn square(input: Operand) -> Expr {
        power(input, Var::constant(Scalar::int(DType::I64, 2), &[]).into_number())?
    }

    /// `1 / input`.
    pub fn reciprocal(input: Operand) -> Expr {
        floating(input, |x, dtype| if dtype == DType::F16 { x.recip_approx() } else { 1.0 / x })?
    }

    /// The square root.
    pub fn sqrt(input: Operand) -> Expr {
        floating(input, |x, _| x.sqrt())?
    }

    /// `1 / sqrt(input)`.
    pub fn rsqrt(input: Operand) -> Expr {
        floating(input, reciprocal_root)?
    }

    /// The greater operand, or NaN if either is. Operands that tie share the gradient.
    pub fn maximum(input: Operand, other: Operand) -> Expr {
        extreme_of_two(ScalarOp::Max, input, other)?
    }

    /// The lesser operand, or NaN if either is. Operands that tie share the gradient.
    pub fn minimum(input: Operand, other: Operand) -> Expr {
        extreme_of_two(ScalarOp::Min, input, other)?
    }

    /// `input` held within the bounds, which may be tensors. The gradient passes at a bound.
    pub fn clamp(input: Operand) Clamp[min: Operand, max: Operand] -> Expr {
        let operands: Vec<Var> = [Some(input), min, max].into_iter().flatten().collect();
        ensure!(operands.len() > 1, Argument, "at least one of `min` and `max` is needed");
        let common = promote(&operands)?;
        // With one tensor as its bound this is `maximum` or `minimum`, which take bools.
        let common = if matches!(operands[..], [_, bound] if !bound.is_number()) { common } else { common.numeric()? };
        operands[1..].iter().try_for_each(|&bound| require_fit(bound, common.dtype))?;
        let [min, max] = [min, max].map(|bound| bound.map(|bound| common.wide(bound)));
        common.finish(clamp(common.wide(input), min, max))
    }

    /// `input + weight * (end - input)`, exact at both ends.
    pub fn lerp(input: Expr, end: Expr, weight: Operand) -> Expr {
        let common = promote(&[input, end, weight])?.only_floats()?;
        let alike = |x: Var| x.dtype() == input.dtype();
        ensure!(alike(end), DType, "{input} and {end} must have one dtype");
        ensure!(alike(weight) || weight.rank() == 0, DType, "{input} and {weight} must have one dtype");
        require_float(input.dtype())?;
        require_fit(weight, wide_dtype(input.dtype()))?;
        let [start, end, weight] = [input, end, weight].map(|x| common.wide(x));
        let near_start = weight.abs().lt(0.5);
        let y = weight.when(near_start, weight - 1.0).fma(end - start, start.when(near_start, end));
        common.finish(y.with_gradient([start, end, weight], move |g| {
            [g * (1.0 - weight), g * weight, g * (end - start)]
        }))
    }

    /// Rounds down.
    pub fn floor(input: Operand) -> Expr {
        to_integer(ScalarOp::Floor, input)?
    }

    /// Rounds up.
    pub fn ceil(input: Operand) -> Expr {
        to_integer(ScalarOp::Ceil, input)?
    }

    /// Rounds to the nearest value of `decimals` places, with ties to even.
    pub fn round(input: Operand) Round[; decimals: Int = 0] -> Expr {
        if decimals == 0 {
            to_integer(ScalarOp::Round, input)?
        } else {
            let common = promote(&[input])?.only_floats()?;
            let (x, scale) = (common.wide(input), 10_f64.powf(decimals.unsigned_abs() as f64));
            common.finish(if decimals > 0 { (x * scale).round() / scale } else { (x / scale).round() * scale })
        }
    }

    /// Rounds towards zero.
    pub fn trunc(input: Operand) -> Expr {
        to_integer(ScalarOp::Trunc, input)?
    }
}

/// A function of one operand that keeps its dtype.
fn numeric(input: Var, function: impl FnOnce(Var) -> Var) -> Result<Var> {
    let common = promote(&[input])?.numeric()?;
    Ok(common.finish(function(common.wide(input))))
}

/// A function of one operand that gives floats. It is told the dtype that its result is rounded to.
pub(super) fn floating(input: Var, function: impl FnOnce(Var, DType) -> Var) -> Result<Var> {
    let common = promote(&[input])?.floating();
    Ok(common.finish(function(common.wide(input), common.dtype)))
}

fn to_integer(op: ScalarOp, input: Var) -> Result<Var> {
    numeric(input, |x| if x.dtype().is_float() { Var::apply(op, &[x]) } else { x })
}

fn scaled_sum(common: Common, op: ScalarOp, input: Var, other: Var, alpha: Var) -> Result<Var> {
    let dtype = common.dtype;
    let alpha_suits = match alpha.dtype() {
        DType::Bool => dtype == DType::Bool,
        alpha => dtype.is_float() || !alpha.is_float(),
    };
    ensure!(alpha_suits, DType, "`alpha` cannot be {alpha} when the result is {dtype}");
    // A difference is a sum with the negated `alpha`, whose range is what counts.
    let negates = op == ScalarOp::Sub && alpha.dtype() == DType::I64;
    let alpha = fitted_as(alpha, if negates { -alpha } else { alpha }, range_of_factor(alpha, dtype))?;
    let is_plain = alpha.known().is_some_and(|alpha| alpha.to_f64() == 1.0);
    let [a, b] = [input, other].map(|x| common.rounded(x));
    let alpha = if alpha.is_number() { common.rounded(alpha) } else { common.wide(alpha) };
    Ok(common.finish(match dtype {
        DType::Bool => a | (b & alpha),
        _ if is_plain => Var::apply(op, &[a, b]),
        _ if dtype.is_float() => b.fma(if op == ScalarOp::Sub { -alpha } else { alpha }, a),
        _ => Var::apply(op, &[a, b * alpha]),
    }))
}

pub(super) fn extreme_of_two(op: ScalarOp, input: Var, other: Var) -> Result<Var> {
    ensure!(input.is_number() == other.is_number(), Argument, "expected two tensors; `clamp` takes a number");
    let common = promote(&[input, other])?;
    Ok(common.finish(Var::apply(op, &[common.wide(input), common.wide(other)])))
}

fn clamp(x: Var, min: Option<Var>, max: Option<Var>) -> Var {
    let unbounded = |value: Scalar| Var::constant(value, &[]);
    let low = min.unwrap_or_else(|| unbounded(Scalar::lowest(x.dtype())));
    let high = max.unwrap_or_else(|| unbounded(Scalar::highest(x.dtype())));
    x.max(low).min(high).with_gradient([x, low, high], move |g| {
        let inside = [min.map(|low| x.ge(low)), max.map(|high| x.le(high))].into_iter().flatten();
        [
            inside.fold(g, |g, test| g.when(test, 0.0)),
            g.when(x.lt(low) & max.map_or(x.lt(low), |high| low.lt(high)), 0.0),
            g.when(x.gt(high) | high.lt(low), 0.0),
        ]
    })
}

/// The approximation takes no subnormals, which only an f16 is sure not to be in f32.
fn reciprocal_root(x: Var, dtype: DType) -> Var {
    if dtype == DType::F16 {
        return x.rsqrt_approx();
    }
    let y = 1.0 / x.sqrt();
    y.with_gradient([x], move |g| [g * -0.5 * (y * y * y)])
}

fn power(input: Var, exponent: Var) -> Result<Var> {
    let common = promote(&[input, exponent])?.numeric()?;
    if common.dtype.is_half() {
        require_fit(exponent, common.dtype)?;
    }
    // A tensor of exponents may hold any, as in PyTorch.
    if !common.dtype.is_float() && exponent.is_number() {
        require_of_numbers([exponent], |[exponent]| match exponent.to_i64() {
            0.. => Ok(()),
            _ => Err(format!("integers have no negative powers, such as {exponent}; cast first")),
        })?;
        require_fit(exponent, common.dtype)?;
    }
    let (x, e) = (common.wide(input), common.wide(exponent));
    Ok(common.finish(match exponent.known() {
        Some(known) if common.dtype.is_float() => constant_power(x, known.to_f64(), common.dtype),
        Some(known) => integer_power(x, known.to_i64()),
        None if common.dtype.is_float() => x.pow(e),
        None => {
            let of_negative = x.when((e & 1).eq(1), 1).when(x.abs().eq(1), 0);
            x.pow(e).unless(e.lt(0), of_negative)
        }
    }))
}

/// The exponents that PyTorch treats apart are the ones worth treating apart.
fn constant_power(x: Var, exponent: f64, dtype: DType) -> Var {
    let raised = |exponent: f64| match exponent {
        0.0 => x.full_like(1.0),
        1.0 => x,
        2.0 => x * x,
        3.0 => x * x * x,
        0.5 => x.sqrt(),
        -0.5 => reciprocal_root(x, dtype),
        -1.0 => 1.0 / x,
        -2.0 => 1.0 / (x * x),
        _ => x.pow(exponent),
    };
    raised(exponent).with_gradient([x], move |g| {
        [if exponent == 0.0 {
            g.full_like(0.0)
        } else {
            g * (constant_power(x, exponent - 1.0, dtype) * exponent)
        }]
    })
}

/// Squares and multiplies.
fn integer_power(x: Var, exponent: i64) -> Var {
    let (mut result, mut square) = (x.full_like(1.0), x);
    for bit in 0..i64::BITS - exponent.leading_zeros() {
        if exponent >> bit & 1 == 1 {
            result = result * square;
        }
        square = square * square;
    }
    result
}
