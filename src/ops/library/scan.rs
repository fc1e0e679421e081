//! Running results along an axis.

use hotfuse_ir::DType;
use hotfuse_ir::graph::Reduction;

use crate::ops::axes;
use crate::ops::promote::{promote, refuse_bool, require_float};
use crate::ops::running::{Chunks, previous, running};
use crate::trace::{Var, index_dtype};
use crate::{Expr, Result};

operations! {
    /// The running sum along `dim`. Integers and bools sum to i64.
    pub fn cumsum(input: Expr, dim: Int) Cumsum[; dtype: DType] -> Expr {
        let (axis, dtype) = (axes::axis(dim, input.rank())?, accumulated(input, dtype)?);
        if input.rank() == 0 {
            input.cast(dtype).wide().sum(&[]).cast(dtype)
        } else {
            let narrow = if dtype == DType::I64 && sums_fit_i32(input, axis) { DType::I32 } else { dtype };
            running(Reduction::SUM, input.cast(narrow).wide(), axis).cast(dtype)
        }
    }

    /// The running product along `dim`. Integers and bools multiply to i64.
    pub fn cumprod(input: Expr, dim: Int) Cumprod[; dtype: DType] -> Expr {
        let (axis, dtype) = (axes::axis(dim, input.rank())?, accumulated(input, dtype)?);
        let x = input.cast(dtype).wide();
        if input.rank() == 0 { x } else { running_product(x, axis) }.cast(dtype)
    }

    /// The greatest values so far along `dim`, and their last positions, which get the gradient.
    pub fn cummax(input: Expr, dim: Int) -> [Expr; 2] {
        running_extreme(Reduction::MAX, input, dim)?
    }

    /// The least values so far along `dim`, and their last positions, which get the gradient.
    pub fn cummin(input: Expr, dim: Int) -> [Expr; 2] {
        running_extreme(Reduction::MIN, input, dim)?
    }

    /// `log(cumsum(exp(input), dim))`, without overflow.
    pub fn logcumsumexp(input: Expr, dim: Int) -> Expr {
        let axis = axes::axis(dim, input.rank())?;
        if input.rank() == 0 || input.is_empty() {
            input
        } else {
            require_float(input.dtype())?;
            running_log_sum(input.wide(), axis).cast(input.dtype())
        }
    }

    /// Each `h = factor * h + input` along `dim`, from its start or its end. The first `h` is its `input`, and so is any
    /// whose `factor` is 0.
    pub fn linear_recurrence(input: Expr, factor: Operand, dim: Int) LinearRecurrence[; reverse: Flag = false] -> Expr {
        let (common, shape) = (promote(&[input, factor])?.only_floats()?, axes::broadcast_shape(&[input, factor])?);
        let axis = axes::existing_axis(dim, shape.len())?;
        let in_order = |x: Var| if reverse { x.flip(axis) } else { x };
        let [x, factor] = [input, factor].map(|x| in_order(common.wide(x).broadcast(&shape)));
        common.finish(in_order(recurrence(x, factor, axis)))
    }
}

fn accumulated(input: Var, dtype: Option<DType>) -> Result<DType> {
    let dtype = dtype.unwrap_or(if input.dtype().is_float() { input.dtype() } else { DType::I64 });
    refuse_bool(dtype)?;
    Ok(dtype)
}

/// Whether no sum along an axis can leave the range of an i32, whose scan takes half the registers of an i64's.
fn sums_fit_i32(input: Var, axis: usize) -> bool {
    let range = input.dtype().int_range();
    let greatest = range.map_or(u64::MAX, |(least, most)| least.unsigned_abs().max(most.unsigned_abs()));
    greatest.checked_mul(input.shape()[axis].exact()).is_some_and(|sum| sum <= i32::MAX as u64)
}

/// Its gradient divides by nothing, so zeros need no care.
fn running_product(x: Var, axis: usize) -> Var {
    running(Reduction::PROD, x, axis)
        .with_gradient([x], move |g| [previous(running_product(x, axis), axis, 1) * carried_back(g, x, axis)])
}

fn running_extreme(reduction: Reduction, input: Var, dim: i64) -> Result<[Var; 2]> {
    // PyTorch does not look at the dim of an empty tensor.
    let axis = if input.is_empty() { 0 } else { axes::axis(dim, input.rank())? };
    if input.rank() == 0 {
        return Ok([input, input.full_like(0.0).cast(DType::I64)]);
    }
    let (x, shape) = (input.wide(), input.shape());
    let values = running(reduction, x, axis);
    let leads = if x.dtype().is_float() { x.eq(values) | x.is_nan() } else { x.eq(values) };
    let positions = Var::iota(index_dtype(shape[axis]), &shape, axis).when(leads, 0);
    let values =
        values.with_gradient([x], move |g| [carried_back(g, (!leads).cast(g.dtype()), axis).when(leads, 0)]);
    Ok([values.cast(input.dtype()), running(Reduction::MAX, positions, axis).cast(DType::I64)])
}

fn running_log_sum(x: Var, axis: usize) -> Var {
    let y = match Chunks::of(x, axis) {
        None => x.scan(Reduction::LOG_SUM, axis),
        Some(chunks) => {
            let own = chunks.cut(x).scan(Reduction::LOG_SUM, axis + 1);
            let earlier = previous(running_log_sum(chunks.ends(own), axis), axis, f64::NEG_INFINITY);
            let drop = (-(own - earlier).abs()).unless(own.eq(earlier), 0);
            chunks.join(own.max(earlier) + drop.exp().log1p())
        }
    };
    y.with_gradient([x], move |g| {
        let y = running_log_sum(x, axis);
        // Until the first value above -inf, the sum has no share in anything.
        let share = |part: Var| (part - y).exp().unless(part.eq(f64::NEG_INFINITY), 0);
        [share(x) * carried_back(g, share(previous(y, axis, f64::NEG_INFINITY)), axis)]
    })
}

/// Each `h = factor * h + x`, of floats that have one shape.
fn recurrence(x: Var, factor: Var, axis: usize) -> Var {
    // Nothing comes before the first, so its factor must count for nothing even if it is not finite.
    let is_later = |x: Var, axis: usize| Var::iota(index_dtype(x.shape()[axis]), &x.shape(), axis).gt(0);
    let scan = |x: Var, factor: Var, axis: usize| {
        Var::scan_of(Reduction::RECURRENCE, [x, factor.when(is_later(x, axis), 0)], axis)
    };
    let y = match Chunks::of(x, axis) {
        None => scan(x, factor, axis),
        Some(chunks) => {
            let [x, factor] = [x, factor.when(is_later(x, axis), 0)].map(|x| chunks.cut(x));
            let restarts = factor.eq(0);
            let [whole, cleared] = [(factor, Reduction::PROD), (restarts, Reduction::MAX)]
                .map(|(x, reduction)| x.reduce(reduction, &[axis + 1]));
            let ends = recurrence(chunks.ends(scan(x, factor, axis + 1)), whole.unless(cleared, 0), axis);
            let continued =
                factor.fma(previous(ends, axis, 0), x).unless(is_later(x, axis + 1) | restarts, x);
            chunks.join(scan(continued, factor, axis + 1))
        }
    };
    y.with_gradient([x, factor], move |g| {
        let by_input = carried_back(g, factor, axis);
        let before = previous(recurrence(x, factor, axis), axis, 0);
        [by_input, (by_input * before).when(is_later(x, axis), 0)]
    })
}

/// The transpose of a recurrence: each element is its own `g`, plus the next one's result times that one's factor.
fn carried_back(g: Var, factor: Var, axis: usize) -> Var {
    recurrence(g.flip(axis), previous(factor.flip(axis), axis, 0), axis).flip(axis)
}
