//! Padding: with a value, or with the tensor's own elements.

use hotfuse_ir::{DType, Scalar};

use crate::error::{bail, ensure};
use crate::ops::argument::PadMode;
use crate::ops::promote::fitted_as;
use crate::trace::{Term, Var, check_shape};
use crate::{Expr, Result};

operations! {
    /// Adds `value`, or what `'reflect'`, `'replicate'` or `'circular'` takes from `input`, before and after axes, by
    /// pairs of `pad` from the last axis back. A negative amount cuts.
    pub fn pad(input: Expr, pad: Ints) Pad[mode: PadMode = "constant", value: Number] -> Expr {
        ensure!(pad.len() % 2 == 0, Argument, "`pad` must hold pairs, but is {pad:?}");
        ensure!(pad.len() / 2 <= input.rank(), Shape, "{pad:?} pads more axes than {input} has");
        if mode == PadMode::Constant {
            with_value(input, &pad, value)?
        } else {
            let is_idle = value.is_none_or(|value| value.known().is_some_and(|value| value.to_f64() == 0.0));
            ensure!(is_idle, Argument, "only the mode 'constant' takes a `value`");
            with_own_elements(input, &pad, mode)?
        }
    }
}

fn with_value(input: Var, pairs: &[i64], value: Option<Var>) -> Result<Var> {
    // PyTorch takes the value as a float, so a negative one does not wrap into u8.
    let value = value.map(|value| fitted_as(value, value.cast(DType::F64), input.dtype())).transpose()?;
    let fill = value.map_or_else(|| 0.beside(input), |value| value.cast(input.dtype()));
    let y = padded(input, pairs, fill)?;
    let Some(value) = value.filter(|value| value.known().is_none()) else { return Ok(y) };
    // One sum over all of the border rounds once, where one for each axis would not.
    let [kept, added] = [true, false].map(Scalar::bool);
    let inside = padded(Var::constant(kept, &input.shape()), pairs, Var::constant(added, &[]))?;
    Ok(y.with_gradient([y, value], move |g| [g, g.unless(inside, 0)]))
}

fn padded(x: Var, pairs: &[i64], fill: Var) -> Result<Var> {
    let mut sides = (0..x.rank()).rev().zip(pairs.chunks(2));
    sides.try_fold(x, |x, (axis, pair)| pad_axis(x, axis, pair[0], pair[1], fill))
}

fn pad_axis(x: Var, axis: usize, before: i64, after: i64, fill: Var) -> Result<Var> {
    let cut = |amount: i64| amount.min(0).unsigned_abs();
    let added = |amount: i64| amount.max(0) as u64;
    let mut shape = x.shape();
    let Some(kept) = shape[axis].exact().checked_sub(cut(before).saturating_add(cut(after))) else {
        bail!(Shape, "padding by {before} and {after} cuts more than axis {axis} of {x} has");
    };
    shape[axis] = kept.saturating_add(added(before)).saturating_add(added(after)).into();
    check_shape(&shape)?;
    Ok(x.slice(axis, cut(before), 1, kept).pad(axis, added(before), added(after), fill))
}

fn with_own_elements(input: Var, pairs: &[i64], mode: PadMode) -> Result<Var> {
    let (shape, count) = (input.shape(), pairs.len() / 2);
    let suits = (1..=3).contains(&count) && (1..=2).contains(&(shape.len() - count));
    ensure!(
        suits,
        Shape,
        "this mode pads 1 to 3 axes that 1 or 2 others precede, so not {input} by {pairs:?}"
    );
    if mode != PadMode::Circular {
        ensure!(input.dtype() != DType::Bool, DType, "bool tensors are not supported; cast first");
        let is_filled = shape[shape.len() - count - 1..].iter().all(|&extent| extent > 0);
        ensure!(is_filled, Shape, "only the batch of {input} may be empty");
    }
    let extended = |x: Var| {
        let mut sides = (0..shape.len()).rev().zip(pairs.chunks(2));
        sides.try_fold(x, |x, (axis, pair)| extend(x, axis, [pair[0], pair[1]], mode))
    };
    Ok(repeating(input, extended)?.ordered_like(input))
}

fn extend(x: Var, axis: usize, amounts: [i64; 2], mode: PadMode) -> Result<Var> {
    let [before, after] = amounts.map(|amount| amount.max(0) as u64);
    let cut = |x: Var| pad_axis(x, axis, amounts[0].min(0), amounts[1].min(0), 0.beside(x));
    // PyTorch wraps around what is left after the cuts, but mirrors the whole.
    let x = if mode == PadMode::Circular { cut(x)? } else { x };
    let (mut shape, len) = (x.shape(), x.shape()[axis].exact());
    let most = match mode {
        PadMode::Reflect => len - 1,
        PadMode::Circular => len,
        _ => u64::MAX,
    };
    ensure!(before.max(after) <= most, Shape, "axis {axis} of {x} is too short to be padded by {amounts:?}");
    shape[axis] = len.saturating_add(before).saturating_add(after).into();
    check_shape(&shape)?;
    let mut edge = |at: u64, copies: u64| {
        shape[axis] = copies.into();
        x.slice(axis, at, 1, 1).broadcast(&shape)
    };
    let [start, end] = match mode {
        PadMode::Reflect => {
            [x.slice(axis, 1, 1, before), x.slice(axis, len - 1 - after, 1, after)].map(|x| x.flip(axis))
        }
        PadMode::Circular => [x.slice(axis, len - before, 1, before), x.slice(axis, 0, 1, after)],
        _ => [edge(0, before), edge(len - 1, after)],
    };
    let whole = Var::concat(&[start, x, end], axis);
    if mode == PadMode::Circular {
        return Ok(whole);
    }
    let y = cut(whole)?;
    ensure!(y.shape()[axis] > 0, Shape, "padding by {amounts:?} leaves nothing of axis {axis} of {x}");
    Ok(y)
}

/// The result of a function that only moves elements, some to several places. Its gradient adds those up, and rounds once.
pub(super) fn repeating(input: Var, moved: impl Fn(Var) -> Result<Var>) -> Result<Var> {
    let widened = moved(input.wide())?.cast(input.dtype());
    Ok(if input.dtype().is_half() {
        moved(input.detach())?.with_gradient([widened], |g| [g])
    } else {
        widened
    })
}
