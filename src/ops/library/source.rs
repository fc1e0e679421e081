//! Masks, and tensors that are made from nothing but their positions.

use hotfuse_ir::{DType, Scalar};

use crate::error::{bail, ensure};
use crate::ops::axes;
use crate::ops::promote::{fitted, promote, range_of_factor};
use crate::trace::tape::default_float;
use crate::trace::{Extent, Var, index_dtype};
use crate::{Expr, Result};

operations! {
    /// Zeroes what lies above `diagonal` in the last two axes. That part is not read.
    pub fn tril(input: Expr) Tril[diagonal: Int = 0] -> Expr {
        triangle(input, diagonal, Var::le)?
    }

    /// Zeroes what lies below `diagonal` in the last two axes. That part is not read.
    pub fn triu(input: Expr) Triu[diagonal: Int = 0] -> Expr {
        triangle(input, diagonal, Var::ge)?
    }

    /// From `start` up to but not including `end`. With one argument, from 0 up to that.
    pub fn arange(start: Number) Arange[end: Number, step: Number = 1; dtype: DType] -> Expr {
        let (start, end) = match end {
            Some(end) => (constant(start)?, constant(end)?),
            None => (Scalar::int(DType::I64, 0), constant(start)?),
        };
        range(start, end, constant(step)?, dtype)?
    }

    /// Zeros, in f32 by default.
    pub fn zeros(size: Ints) Zeros[; dtype: DType] -> Expr {
        Var::constant(Scalar::int(dtype.unwrap_or(default_float()), 0), &axes::shape(&size)?)
    }

    /// Ones, in f32 by default.
    pub fn ones(size: Ints) Ones[; dtype: DType] -> Expr {
        Var::constant(Scalar::int(dtype.unwrap_or(default_float()), 1), &axes::shape(&size)?)
    }

    /// One value everywhere: by default bool, i64 or f32, as the value is.
    pub fn full(size: Ints, fill_value: Number) Full[; dtype: DType] -> Expr {
        filled(fill_value, dtype.unwrap_or(promote(&[fill_value])?.tensor().dtype), &axes::shape(&size)?)?
    }

    /// Zeros in the shape of `input`, and by default its dtype.
    pub fn zeros_like(input: Expr) ZerosLike[; dtype: DType] -> Expr {
        Var::constant(Scalar::int(dtype.unwrap_or(input.dtype()), 0), &input.shape())
    }

    /// Ones in the shape of `input`, and by default its dtype.
    pub fn ones_like(input: Expr) OnesLike[; dtype: DType] -> Expr {
        Var::constant(Scalar::int(dtype.unwrap_or(input.dtype()), 1), &input.shape())
    }

    /// One value in the shape of `input`, and by default its dtype.
    pub fn full_like(input: Expr, fill_value: Number) FullLike[; dtype: DType] -> Expr {
        filled(fill_value, dtype.unwrap_or(input.dtype()), &input.shape())?
    }
}

fn filled(value: Var, dtype: DType, shape: &[Extent]) -> Result<Var> {
    // On a CPU, PyTorch lets a single half overflow to infinity.
    let is_single = shape.iter().all(|&extent| extent == Extent::ONE);
    Ok(fitted(value, if is_single { range_of_factor(value, dtype) } else { dtype })?
        .cast(dtype)
        .broadcast(shape))
}

/// Keeps the elements where `keeps(column, row + diagonal)` holds.
fn triangle(input: Var, diagonal: i64, keeps: fn(Var, Var) -> Var) -> Result<Var> {
    let shape = input.shape();
    ensure!(shape.len() >= 2, Shape, "{input} has fewer than 2 axes");
    let matrix = &shape[shape.len() - 2..];
    let dtype = index_dtype(matrix[0].max(matrix[1]));
    let side = matrix[usize::from(diagonal > 0)];
    let diagonal =
        if side < diagonal.unsigned_abs() { side.exact() as i64 * diagonal.signum() } else { diagonal };
    Ok(input.when(keeps(Var::iota(dtype, matrix, 1), Var::iota(dtype, matrix, 0) + diagonal), 0))
}

fn constant(bound: Var) -> Result<Scalar> {
    let Some(value) = bound.known() else {
        bail!(Argument, "the bounds set the shape, so they cannot be {bound}")
    };
    Ok(value)
}

fn range(start: Scalar, end: Scalar, step: Scalar, dtype: Option<DType>) -> Result<Var> {
    // For i64 alone, PyTorch truncates the bounds before it counts the steps.
    let truncated = |bound: Scalar| dtype == Some(DType::I64) && bound.to_f64().is_finite();
    let [start, end, step] =
        [start, end, step].map(|bound| if truncated(bound) { bound.cast(DType::I64) } else { bound });
    let whole = [start, end, step].iter().all(|bound| !bound.dtype().is_float());
    let dtype = dtype.unwrap_or(if whole { DType::I64 } else { default_float() });
    ensure!(dtype != DType::Bool, DType, "bool tensors are not supported; cast afterwards");
    let steps = if whole && step.to_i64() != 0 {
        let (span, step) = (i128::from(end.to_i64()) - i128::from(start.to_i64()), i128::from(step.to_i64()));
        span.unsigned_abs().div_ceil(step.unsigned_abs()) as f64 * (span.signum() * step.signum()) as f64
    } else {
        (end.to_f64() - start.to_f64()) / step.to_f64()
    };
    ensure!(
        (0.0..f64::INFINITY).contains(&steps),
        Argument,
        "steps of {step} do not lead from {start} to {end}"
    );
    let shape = axes::shape(&[steps.ceil() as i64])?;
    // Small whole numbers are exact in i32, which is cheaper than the general i64 or f64.
    let exact = match [start, end, step].iter().all(|bound| bound.to_f64().abs() < 1e9) {
        true if whole => DType::I32,
        _ if whole || !dtype.is_float() => DType::I64,
        _ => DType::F64,
    };
    let [start, step] = [start, step].map(|value| Var::constant(value.cast(exact), &[]));
    Ok((Var::iota(index_dtype(shape[0]), &shape, 0).cast(exact) * step + start).cast(dtype))
}
