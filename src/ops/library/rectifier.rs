//! The activations that are made of straight pieces. Each passes NaN on.

use hotfuse_ir::DType;

use super::activation::activation;
use crate::error::ensure;
use crate::ops::promote::{fitted, fitted_as, fitted_wide, promote, range_of_factor, require_float};
use crate::trace::{Extent, Shape, Term, Var};
use crate::{Expr, Result};

operations! {
    /// `input` where it is positive, else 0.
    pub fn relu(input: Operand)[inplace: Refused = false] -> Expr {
        let common = promote(&[input])?.numeric()?;
        let (input, x) = (input.cast(common.dtype), common.wide(input));
        common.finish(input.unless(x.lt(0), 0).with_gradient([input], move |g| [g.unless(x.le(0), 0)]))
    }

    /// `input` held within 0 and 6.
    pub fn relu6(input: Expr)[inplace: Refused = false] -> Expr {
        bounded(input, 0.beside(input), 6.beside(input))?
    }

    /// `input` held within the bounds. The gradient is 0 at a bound.
    pub fn hardtanh(input: Expr)
    Hardtanh[min_val: Number = -1.0, max_val: Number = 1.0, inplace: Refused = false] -> Expr {
        let mut low = min_val.required(|low, high| !low.gt(high), "`min_val` {} is above `max_val` {}", max_val)?;
        if input.dtype() == DType::U8 {
            // A fraction is dropped first.
            low = low.required(|low, most| !low.le(most), "u8 cannot have a negative bound, such as {}", -1.0)?;
        }
        bounded(input, low, max_val)?
    }

    /// `input` where it is positive, else `negative_slope * input`.
    pub fn leaky_relu(input: Operand) LeakyRelu[negative_slope: Number = 0.01, inplace: Refused = false] -> Expr {
        let negative_slope = fitted_wide(negative_slope, input)?;
        activation(input, |x, _| sloped(x, negative_slope.cast(x.dtype())))?
    }

    /// `leaky_relu` with a learnt slope: one, or one for each channel of axis 1.
    pub fn prelu(input: Expr, weight: Expr) -> Expr {
        require_float(input.dtype())?;
        ensure!(weight.dtype() == input.dtype(), DType, "{input} and the weight {weight} must have one dtype");
        let (channels, slopes) = (input.shape().get(1).copied().unwrap_or(Extent::ONE), weight.count());
        ensure!(
            weight.rank() <= 1 && (slopes == 1 || slopes == channels),
            Shape,
            "the weight {weight} must be one slope, or a vector of one for each of the {channels} channels of {input}"
        );
        sloped(input.wide(), along_channels(weight.wide(), input.rank())).cast(input.dtype())
    }

    /// `relu6(input + 3) / 6`.
    pub fn hardsigmoid(input: Operand)[inplace: Refused = false] -> Expr {
        activation(input, |x, _| {
            hard_gate(x).with_gradient([x], move |g| [(g * (1.0 / 6.0)).when(x.abs().lt(3), 0)])
        })?
    }

    /// `input * hardsigmoid(input)`.
    pub fn hardswish(input: Operand)[inplace: Refused = false] -> Expr {
        activation(input, |x, _| {
            (x * hard_gate(x)).with_gradient([x], move |g| {
                [(g * ((x + 1.5) * (1.0 / 3.0))).when(x.lt(3), g).unless(x.le(-3), 0)]
            })
        })?
    }

    /// 0 where `abs(input)` is at most `lambd`, else `input`.
    pub fn hardshrink(input: Expr) Hardshrink[lambd: Number = 0.5] -> Expr {
        require_float(input.dtype())?;
        let lambd = fitted(lambd, input.dtype())?;
        input.unless(input.wide().abs().le(lambd.cast(input.dtype()).wide()), 0)
    }

    /// `input` moved towards 0 by `lambd`, and no further.
    pub fn softshrink(input: Operand) Softshrink[lambd: Number = 0.5] -> Expr {
        let lambd = fitted(lambd, input.dtype())?;
        let in_range = |lambd: Var, least| lambd.ge(least) & lambd.lt(f64::INFINITY);
        let lambd = lambd.required(in_range, "`lambd` must be finite and not negative, but is {}", 0.0)?;
        activation(input, |x, _| {
            let lambd = lambd.cast(x.dtype());
            let shrunk = (x - lambd.copysign(x)).with_gradient([x, lambd], move |g| [g, -g * x.sign()]);
            shrunk.unless(x.abs().le(lambd), 0)
        })?
    }

    /// `value` where `input` is at most `threshold`, else `input`.
    pub fn threshold(input: Expr, threshold: Number, value: Number)[inplace: Refused = false] -> Expr {
        let x = promote(&[input])?.numeric()?.wide(input);
        let (threshold, value) = (fitted(threshold, x.dtype())?, fitted(value, input.dtype())?);
        input.unless(x.le(threshold.cast(x.dtype())), value.cast(input.dtype()))
    }
}

/// A vector of one value a channel, or a single value, shaped to broadcast along axis 1 of `rank` axes.
pub(super) fn along_channels(values: Var, rank: usize) -> Var {
    values.reshape(
        &(0..rank).map(|axis| if axis == 1 { values.count() } else { Extent::ONE }).collect::<Shape>(),
    )
}

fn bounded(input: Var, low: Var, high: Var) -> Result<Var> {
    let x = promote(&[input])?.numeric()?.wide(input);
    // Beside integers, a fraction is dropped before a bound's range is checked.
    let fit = |bound: Var| {
        let seen = if x.dtype().is_int() && bound.dtype().is_float() { bound.wide().trunc() } else { bound };
        fitted_as(bound, seen, range_of_factor(bound, input.dtype())).map(|bound| bound.cast(x.dtype()))
    };
    let (low, high) = (fit(low)?, fit(high)?);
    let y = x.max(low).min(high).with_gradient([x, low, high], move |g| {
        [g.unless(x.le(low) | x.ge(high), 0), g.when(x.le(low), 0), g.when(x.ge(high), 0)]
    });
    Ok(y.cast(input.dtype()))
}

fn sloped(x: Var, slope: Var) -> Var {
    let positive = x.gt(0);
    x.when(positive, x * slope)
        .with_gradient([x, slope], move |g| [g.when(positive, g * slope), (g * x).unless(positive, 0)])
}

fn hard_gate(x: Var) -> Var {
    (x + 3.0).max(0).min(6) * (1.0 / 6.0)
}
