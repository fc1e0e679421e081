//! The kin of the error function, and the logarithm of the gamma function.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use hotfuse_ir::{DType, Function, ScalarOp};

use super::arithmetic::floating;
use super::trigonometry::{one_less_square, tan, value_of, with_slope};
use crate::Expr;
use crate::ops::polynomials::{DIGAMMA, ERFC, ERFINV, ERFINV_TAIL, LGAMMA, STIRLING};
use crate::trace::{Term, Var};

/// From here on, the gamma function and its kin follow their asymptotic series.
const ASYMPTOTIC: i64 = 8;

operations! {
    /// `1 - erf(input)`, accurate where that is small.
    pub fn erfc(input: Operand) -> Expr {
        floating(input, |x, _| erfc(x).with_gradient([x], move |g| [g * ((-(x * x)).exp() * -FRAC_2_SQRT_PI)]))?
    }

    /// The inverse of `erf`.
    pub fn erfinv(input: Operand) -> Expr {
        floating(input, |x, _| erfinv(x))?
    }

    /// The logarithm of the gamma function's absolute value.
    pub fn lgamma(input: Operand) -> Expr {
        with_slope(input, Function::Lgamma, lgamma, digamma)?
    }
}

/// CUDA's `erfcf` is up to 4.5 ulp off, so a GPU takes this too.
fn erfc(signed: Var) -> Var {
    // Beyond this the result is 0 in any dtype.
    let x = signed.abs().min(28.0);
    // An error in the square would be multiplied by the square itself. That of half the digits has none.
    let upper = (x.bitcast() & (-1_i64 << if x.dtype() == DType::F64 { 27 } else { 12 })).bitcast();
    let square = x * x;
    let lost = (x - upper).fma(x + upper, upper * upper - square);
    // Each quotient is a rough one, which its residual corrects.
    let inverse = |x: Var| if x.dtype() == DType::F32 { x.recip_approx() } else { 1.0 / x };
    let (spread, divisor) = (inverse(x + 3.0), inverse(x.fma(2.0, 1.0)));
    let ratio = (x - 3.0) * spread;
    let excess = ERFC.at((-ratio).fma(x, (ratio + 1.0).fma(-3.0, x)).fma(spread, ratio));
    let rough = excess.fma(divisor, divisor);
    let residual = (excess - rough) + (rough * -2.0).fma(x, 1.0);
    let tail = (rough + rough.fma(-lost, residual * divisor)) * (-square).exp();
    (2.0 - tail).when(signed.lt(0), tail)
}

fn erfinv(x: Var) -> Var {
    let composed = |x: Var| {
        let w = -one_less_square(x).log();
        let ratio = ERFINV.at(w).when(w.lt(4.0), ERFINV_TAIL.at(w.sqrt()));
        x * ratio.unless(x.abs().eq(1), f64::INFINITY)
    };
    value_of(Function::Erfinv, composed, x).with_gradient([x], move |g| {
        let y = erfinv(x);
        [g * (y * y).exp() / FRAC_2_SQRT_PI]
    })
}

fn lgamma(x: Var) -> Var {
    let size = x.abs();
    // Steps of 1 lead into the polynomial's interval, and each changes the gamma function by a factor.
    let (is_small, steps) = (size.lt(0.5), (size - 2.0).round().max(0));
    let factors = (1..ASYMPTOTIC - 1).map(|step| (size - step).when(steps.ge(step), 1));
    let product = factors.fold(1.beside(x), |product, factor| product * factor);
    let from_one = size.when(is_small, size - steps - 1.0);
    let core = from_one * (from_one - 1.0) * LGAMMA.at(from_one + 1.0);
    let is_far = size.ge(ASYMPTOTIC);
    let logarithm = size.when(is_small | is_far, product).log();
    let near = (core - logarithm).when(is_small, core + logarithm);
    let inverse = 1.0 / size;
    let rest = STIRLING.at(inverse * inverse).fma(inverse, (TAU.ln() - 1.0) / 2.0);
    let positive = (size - 0.5).fma(logarithm - 1.0, rest).when(is_far, near);

    // The reflection formula. Near 0 its product would underflow, and the result is that of `|x|`.
    let sine = Var::apply(ScalarOp::Sin, &[(size - size.round()).abs() * PI]);
    let reflected = -(sine * size / PI).log() - positive;
    let y = reflected.unless(size.eq(size.round()), f64::INFINITY).when(x.lt(-1e-18), positive);
    y.unless(size.eq(f64::INFINITY), f64::INFINITY)
}

/// The derivative of `lgamma`. Its own follows from this definition.
fn digamma(x: Var) -> Var {
    let is_reflected = x.lt(0);
    let start = (1.0 - x).when(is_reflected, x);
    let inverse = 1.0 / (start + ASYMPTOTIC);
    let square = inverse * inverse;
    let far = (start + ASYMPTOTIC).log() - square.fma(DIGAMMA.at(square), inverse * 0.5);
    let steps = (1..ASYMPTOTIC).rev().fold(0.beside(x), |sum, step| sum + 1.0 / (start + step));
    let fraction = (x - x.round()).when(is_reflected, 0.25);
    let reflection = (PI / tan(fraction * PI)).unless(fraction.eq(0), f64::NAN).when(is_reflected, 0);
    far - steps - 1.0 / start - reflection
}
