//! The tangent, the inverse trigonometric functions, and the hyperbolic functions other than `tanh`.

use std::f64::consts::{E, FRAC_PI_2, LN_2, PI};

use hotfuse_ir::{DType, Function, ScalarOp};

use super::arithmetic::floating;
use crate::ops::polynomials::{ASIN, ATAN, Polynomial};
use crate::ops::promote::{promote, require_tensor};
use crate::trace::{Machine, Term, Var};
use crate::{Expr, Result};

/// From here on, `e^-x` is lost beside `e^x`.
const ONE_SIDED: f64 = 32.0;
/// From here on, 1 is lost beside `x`. Its square is still an f32.
const HUGE: f64 = (1_u64 << 60) as f64;

operations! {
    /// The tangent.
    pub fn tan(input: Operand) -> Expr {
        floating(input, |x, _| tan(x))?
    }

    /// The angle from -pi/2 to pi/2 that has this sine.
    pub fn asin(input: Operand) -> Expr {
        with_slope(input, Function::Asin, asin, |x| 1.0 / one_less_square(x).sqrt())?
    }

    /// The angle from 0 to pi that has this cosine.
    pub fn acos(input: Operand) -> Expr {
        with_slope(input, Function::Acos, acos, |x| -1.0 / one_less_square(x).sqrt())?
    }

    /// The angle from -pi/2 to pi/2 that has this tangent.
    pub fn atan(input: Operand) -> Expr {
        with_slope(input, Function::Atan, |x| first_quadrant(x.abs(), 1.beside(x)).copysign(x), |x| 1.0 / x.fma(x, 1.0))?
    }

    /// The angle of the point whose height is `input` and whose distance to the right is `other`, from -pi to pi.
    pub fn atan2(input: Operand, other: Operand) -> Expr {
        require_tensor(input, other)?;
        require_tensor(other, input)?;
        let common = promote(&[input, other])?.floating();
        let [y, x] = [input, other].map(|x| common.rounded(x));
        let (angle, is_left) = (first_quadrant(y.abs(), x.abs()), 1.beside(x).copysign(x).lt(0));
        common.finish((PI - angle).when(is_left, angle).copysign(y).with_gradient([y, x], move |g| {
            let squares = x * x + y * y;
            let scale = (g / squares).unless(squares.eq(0), 0);
            [scale * x, scale * -y]
        }))
    }

    /// The hyperbolic sine.
    pub fn sinh(input: Operand) -> Expr {
        floating(input, |x, _| sinh(x))?
    }

    /// The hyperbolic cosine.
    pub fn cosh(input: Operand) -> Expr {
        floating(input, |x, _| cosh(x))?
    }

    /// The inverse of `sinh`.
    pub fn asinh(input: Operand) -> Expr {
        with_slope(input, Function::Asinh, asinh, |x| 1.0 / x.fma(x, 1.0).sqrt())?
    }

    /// The inverse of `cosh`.
    pub fn acosh(input: Operand) -> Expr {
        with_slope(input, Function::Acosh, acosh, |x| 1.0 / (x - 1.0).fma(x + 1.0, 0.0).sqrt())?
    }

    /// The inverse of `tanh`.
    pub fn atanh(input: Operand) -> Expr {
        with_slope(input, Function::Atanh, atanh, |x| 1.0 / one_less_square(x))?
    }
}

/// A function's value, with no gradient. A GPU takes it from CUDA's library, which branches where `composed` has to select,
/// unless that is not within 4 ulp.
pub(super) fn value_of(function: Function, composed: fn(Var) -> Var, x: Var) -> Var {
    let is_accurate = x.dtype() == DType::F32 || !matches!(function, Function::Erfinv | Function::Lgamma);
    match Machine::current() == Machine::Gpu && is_accurate {
        true => Var::apply(ScalarOp::Library(function), &[x.detach()]),
        false => composed(x),
    }
}

/// A function of one operand that gives floats, with its derivative.
pub(super) fn with_slope(
    input: Var,
    function: Function,
    composed: fn(Var) -> Var,
    slope: fn(Var) -> Var,
) -> Result<Var> {
    floating(input, |x, _| value_of(function, composed, x).with_gradient([x], move |g| [g * slope(x)]))
}

pub(super) fn one_less_square(x: Var) -> Var {
    (1.0 - x) * (1.0 + x)
}

pub(super) fn tan(x: Var) -> Var {
    let composed = |x: Var| Var::apply(ScalarOp::Sin, &[x]) / Var::apply(ScalarOp::Cos, &[x]);
    value_of(Function::Tan, composed, x).with_gradient([x], move |g| {
        let y = tan(x);
        [g * y.fma(y, 1.0)]
    })
}

/// `x + x^3 P(x^2)`.
fn odd(rest: &Polynomial, x: Var, square: Var) -> Var {
    (x * square).fma(rest.at(square), x)
}

/// Whether `|x|` is at most a half, and if so its arcsine. Otherwise that of `sqrt((1 - |x|) / 2)`.
fn reduced_arcsine(x: Var) -> (Var, Var) {
    let (is_near, halved) = (x.abs().le(0.5), x.abs().fma(-0.5, 0.5));
    (is_near, odd(&ASIN, x.abs().when(is_near, halved.sqrt()), (x * x).when(is_near, halved)))
}

fn asin(x: Var) -> Var {
    let (is_near, angle) = reduced_arcsine(x);
    angle.when(is_near, angle.fma(-2.0, FRAC_PI_2)).copysign(x)
}

fn acos(x: Var) -> Var {
    let (is_near, angle) = reduced_arcsine(x);
    (FRAC_PI_2 - angle.copysign(x)).when(is_near, (angle * 2.0).when(x.gt(0), angle.fma(-2.0, PI)))
}

/// `atan2` of operands that are not negative.
fn first_quadrant(y: Var, x: Var) -> Var {
    // Equal operands may both be 0, or both be infinite.
    let ratio = (y.min(x) / y.max(x)).unless(y.eq(x), y.ne(0).cast(y.dtype()));
    let angle = odd(&ATAN, ratio, ratio * ratio);
    (FRAC_PI_2 - angle).when(y.gt(x), angle)
}

/// Whether `x` is far from 0, and the argument of an exponential: `|x|`, and if far 1 less, so that it does not
/// overflow before half of it would.
fn exponent_of(x: Var) -> (Var, Var) {
    let is_far = x.abs().gt(ONE_SIDED);
    (is_far, (x.abs() - 1.0).when(is_far, x.abs()))
}

fn sinh(x: Var) -> Var {
    let composed = |x: Var| {
        let (is_far, exponent) = exponent_of(x);
        let rise = exponent.expm1();
        rise.fma(E / 2.0, E / 2.0).when(is_far, (rise + rise / (rise + 1.0)) * 0.5).copysign(x)
    };
    value_of(Function::Sinh, composed, x).with_gradient([x], move |g| [g * cosh(x)])
}

fn cosh(x: Var) -> Var {
    let composed = |x: Var| {
        let (is_far, exponent) = exponent_of(x);
        let power = exponent.exp();
        (power * (E / 2.0)).when(is_far, power.fma(0.5, 0.5 / power))
    };
    value_of(Function::Cosh, composed, x).with_gradient([x], move |g| [g * sinh(x)])
}

fn asinh(x: Var) -> Var {
    let size = x.abs();
    log_of_one_plus(size, size + x * x / (x.fma(x, 1.0).sqrt() + 1.0)).copysign(x)
}

fn acosh(x: Var) -> Var {
    let past = x - 1.0;
    log_of_one_plus(x, past + past.fma(past, past * 2.0).sqrt()).unless(x.lt(1), f64::NAN)
}

fn atanh(x: Var) -> Var {
    let size = x.abs();
    ((size * 2.0 / (1.0 - size)).log1p() * 0.5).copysign(x)
}

/// `log(1 + excess)`, where that sum comes near `2 * x` as `x` grows, and may then overflow.
fn log_of_one_plus(x: Var, excess: Var) -> Var {
    let logarithm = x.when(x.gt(HUGE), excess).log1p();
    (logarithm + LN_2).when(x.gt(HUGE), logarithm)
}
