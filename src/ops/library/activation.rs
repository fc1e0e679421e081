//! The smooth activations. Those made of straight pieces are in `rectifier`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use hotfuse_ir::{DType, ScalarOp};

use super::arithmetic::floating;
use super::transcendental::exp;
use crate::error::ensure;
use crate::ops::argument::Approximate;
use crate::ops::axes::existing_axis;
use crate::ops::promote::{fitted_wide, promote, require_float};
use crate::trace::{Term, Var};
use crate::{Expr, Result};

operations! {
    /// `1 / (1 + exp(-input))`.
    pub fn sigmoid(input: Operand) -> Expr {
        floating(input, |x, dtype| logistic(x, dtype).0)?
    }

    /// `log(sigmoid(input))`.
    pub fn logsigmoid(input: Operand) -> Expr {
        activation(input, |x, dtype| 0.0 - soft_ramps(x, dtype).1)?
    }

    /// `input * sigmoid(input)`.
    pub fn silu(input: Operand)[inplace: Refused = false] -> Expr {
        activation(input, |x, dtype| {
            let (gate, rest) = if dtype.is_half() { rough_logistic(x * -LOG2_E) } else { logistic(x, dtype) };
            let y = if dtype.is_half() { x * gate } else { x.div_approx((-x).exp() + 1.0) };
            y.with_gradient([x], move |g| [g * gate * x.fma(rest, 1.0)])
        })?
    }

    /// `input` times the normal distribution's CDF at `input`, or with `'tanh'` an approximation of it.
    pub fn gelu(input: Operand) Gelu[; approximate: Approximate = "none"] -> Expr {
        activation(input, if approximate == Approximate::Tanh { tanh_gelu } else { erf_gelu })?
    }

    /// `input * tanh(softplus(input))`.
    pub fn mish(input: Operand)[inplace: Refused = false] -> Expr {
        activation(input, |x, dtype| {
            // With `e = exp(x)`, the gate is `n / (n + 2)` for `n = e * (e + 2)`. It is 1 long before `n` overflows.
            let saturated = x.gt(21.0);
            let e = exp(x.unless(saturated, 21.0), dtype);
            let n = e.fma(e, e * 2.0);
            let (gate, inverse) = (n.div_approx(n + 2.0), 2.beside(n).div_approx(n + 2.0));
            (x * gate).with_gradient([x], move |g| {
                [g * x.fma((e.fma(e, e) * inverse * inverse).unless(saturated, 0.0), gate)]
            })
        })?
    }

    /// `log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is above `threshold`.
    pub fn softplus(input: Operand) Softplus[beta: Number = 1.0, threshold: Number = 20.0] -> Expr {
        let (beta, threshold) = (fitted_wide(beta, input)?, fitted_wide(threshold, input)?);
        activation(input, |x, dtype| {
            let beta = beta.cast(x.dtype());
            x.when((x * beta).gt(threshold.cast(x.dtype())), soft_ramps(x * beta, dtype).0 / beta)
        })?
    }

    /// `input` where it is positive, else `alpha * (exp(input) - 1)`.
    pub fn elu(input: Operand) Elu[alpha: Number = 1.0, inplace: Refused = false] -> Expr {
        let alpha = fitted_wide(alpha, input)?;
        activation(input, |x, _| exponential_linear(x, 1.0, alpha.cast(x.dtype())))?
    }

    /// `elu`, with the constants that make a network self-normalising.
    pub fn selu(input: Operand)[inplace: Refused = false] -> Expr {
        const SCALE: f64 = 1.050_700_987_355_480_5;
        const ALPHA: f64 = 1.673_263_242_354_377_2;
        activation(input, |x, _| exponential_linear(x, SCALE, SCALE * ALPHA))?
    }

    /// The first half of `dim` times the sigmoid of the second.
    pub fn glu(input: Expr) Glu[dim: Int = -1] -> Expr {
        require_float(input.dtype())?;
        let axis = existing_axis(dim, input.rank())?;
        let extent = input.shape()[axis].exact();
        ensure!(extent.is_multiple_of(2), Shape, "axis {axis} of {input} is odd, so it cannot be halved");
        let halves = input.split(axis, &[extent / 2; 2]);
        (halves[0].wide() * logistic(halves[1].wide(), input.dtype()).0).cast(input.dtype())
    }
}

/// A function of one float tensor. It is told the dtype that its result is rounded to.
pub(super) fn activation(input: Var, function: impl FnOnce(Var, DType) -> Var) -> Result<Var> {
    promote(&[input])?.only_floats()?;
    floating(input, function)
}

/// `sigmoid(x)` and `1 - sigmoid(x)`, each accurate in both tails.
pub(super) fn logistic(x: Var, dtype: DType) -> (Var, Var) {
    let e = exp(-x.abs(), dtype);
    let share =
        |part: Var| if dtype.is_half() { part * (e + 1.0).recip_approx() } else { part.div_approx(e + 1.0) };
    // The slope is built anew, so that derivatives of every order avoid the kink of `abs`.
    let slope = move || {
        let (p, q) = logistic(x, dtype);
        p * q
    };
    (
        share(e.when(x.lt(0), 1.0)).with_gradient([x], move |g| [g * slope()]),
        share(e.unless(x.lt(0), 1.0)).with_gradient([x], move |g| [-g * slope()]),
    )
}

/// `1 / (1 + 2^z)` and 1 less that, in the fewest instructions, for the gate of a half type.
fn rough_logistic(z: Var) -> (Var, Var) {
    let p = (z.exp2_approx() + 1.0).recip_approx().with_gradient([z], move |g| {
        let (p, q) = rough_logistic(z);
        [g * (p * q * -LN_2)]
    });
    (p, 1.0 - p)
}

/// `log(1 + exp(x))` and `log(1 + exp(-x))`, without overflow.
pub(super) fn soft_ramps(x: Var, dtype: DType) -> (Var, Var) {
    let bend = Var::apply(ScalarOp::Log1pOfFraction, &[exp(-x.abs(), dtype)]);
    (
        (bend + x.unless(x.lt(0), 0)).with_gradient([x], move |g| [g * logistic(x, dtype).0]),
        (bend - x.when(x.lt(0), 0)).with_gradient([x], move |g| [-g * logistic(x, dtype).1]),
    )
}

fn exponential_linear(x: Var, above: f64, below: impl Term) -> Var {
    // The exponential sees no positive value, whose overflow would poison a gradient.
    let (below, low) = (below.beside(x), x.unless(x.gt(0), 0));
    (low.expm1() * below).when(x.lt(0), x * above).with_gradient([x, below], move |g| {
        [(g * above).when(x.gt(0), g * below * low.exp()), g * low.expm1()]
    })
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which is cheaper and does not cancel.
fn tanh_gelu(x: Var, dtype: DType) -> Var {
    const LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = LINEAR * 0.044_715;
    let square = x * x;
    let (gate, rest) = if dtype.is_half() {
        rough_logistic(x * square.fma(CUBIC * -LOG2_E, LINEAR * -LOG2_E))
    } else {
        logistic(x * square.fma(CUBIC, LINEAR), dtype)
    };
    (x * gate).with_gradient([x], move |g| [g * (gate * rest * x).fma(square.fma(3.0 * CUBIC, LINEAR), gate)])
}

const PEAK_DENSITY: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

fn density(x: Var) -> Var {
    (x * x * -0.5).exp() * PEAK_DENSITY
}

fn erf_gelu(x: Var, dtype: DType) -> Var {
    let (cdf, slope) = if dtype.is_half() {
        rough_cdf_and_slope(x, dtype)
    } else {
        let cdf = (x * FRAC_1_SQRT_2).erf().fma(0.5, 0.5);
        (cdf, x.fma(density(x), cdf))
    };
    (x * cdf).with_gradient([x], move |g| [g * slope])
}

/// The normal distribution's CDF and the slope of GELU for a half type, from one exponential and one
/// reciprocal.
///
/// The mass beyond `|x|` is `exp(-x^2 / 2)` times a polynomial in `t = 1 / (1 + k * |x|)`. Its
/// coefficients minimise the greatest relative error up to 14, past which bf16 underflows. That error
/// is 3.1e-5 for f16 and 2.2e-4 for bf16.
fn rough_cdf_and_slope(x: Var, dtype: DType) -> (Var, Var) {
    let (k, falling): (f64, &[f64]) = match dtype {
        DType::F16 => (0.3775, &[-0.090_660_318, 0.195_326_671, 0.087_261_340, 0.157_928_155, 0.150_129_141]),
        _ => (0.2975, &[0.219_080_645, 0.023_559_107, 0.140_712_198, 0.116_693_552]),
    };
    // With these scales `u * bell` is `|x|` times the density, so no constant costs a multiplication.
    let stretch = (0.5 * LOG2_E).sqrt();
    let height = PEAK_DENSITY / stretch;
    let u = x.abs() * stretch;
    let bell = (-u).fma(u, height.log2()).exp2_approx();
    let t = u.fma(k / stretch, 1.0).recip_approx();
    let polynomial = falling.iter().map(|c| (c / height).beside(t)).reduce(|sum, c| sum.fma(t, c));
    let polynomial = polynomial.expect("there are coefficients");
    let mirrored = |left: Var| left.when(x.lt(0), 1.0 - left);
    let slope = mirrored(polynomial.fma(t, -u) * bell);
    (mirrored(polynomial * t * bell), slope.with_gradient([x], move |g| [g * density(x) * (2.0 - x * x)]))
}
