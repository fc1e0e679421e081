//! Reductions over axes.

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::{DType, ScalarOp};

use super::arithmetic::extreme_of_two;
use super::logic::is_finite;
use crate::error::bail;
use crate::expr::invoke;
use crate::ops::argument::{Argument, Int, Kind};
use crate::ops::promote::{promote, refuse_bool, require_float};
use crate::ops::{Value, axes};
use crate::trace::{Extent, Shape, Term, Var, index_dtype, wide_dtype};
use crate::{Expr, Result};

operations! {
    /// The sum over `dim`, or over every axis. Integers and bools sum to i64.
    pub fn sum(input: Expr) Sum[dim: Ints, keepdim: Flag = false; dtype: DType] -> Expr {
        accumulate(Reduction::SUM, input, &Over::new(input, dim, keepdim)?, dtype)
    }

    /// A sum of which only the result is rounded to `dtype`, for a host whose own operation ends so.
    fn rounded_sum as "_rounded_sum"(input: Expr, dim: Ints, dtype: DType) -> Expr {
        require_float(input.dtype())?;
        let over = Over::new(input, Some(dim), false)?;
        over.finish(input.wide().sum(&over.axes).cast(dtype))
    }

    /// The mean over `dim`, or over every axis.
    pub fn mean(input: Expr) Mean[dim: Ints, keepdim: Flag = false; dtype: DType] -> Expr {
        let (over, dtype) = (Over::new(input, dim, keepdim)?, dtype.unwrap_or(input.dtype()));
        require_float(dtype)?;
        // As in PyTorch, a half `dtype` rounds only the result.
        over.finish(input.cast(wide_dtype(dtype)).mean(&over.axes).cast(dtype))
    }

    /// The product over `dim`, or over every axis. Integers and bools multiply to i64.
    pub fn prod(input: Expr) Prod[dim: Ints, keepdim: Flag = false; dtype: DType] -> Expr {
        accumulate(Reduction::PROD, input, &Over::new(input, dim, keepdim)?, dtype)
    }

    /// The greatest value, or NaN if there is one. Values that tie share the gradient.
    pub fn amax(input: Expr) Amax[dim: Ints, keepdim: Flag = false] -> Expr {
        extreme(Reduction::MAX, input, &Over::new(input, dim, keepdim)?)?
    }

    /// The least value, or NaN if there is one. Values that tie share the gradient.
    pub fn amin(input: Expr) Amin[dim: Ints, keepdim: Flag = false] -> Expr {
        extreme(Reduction::MIN, input, &Over::new(input, dim, keepdim)?)?
    }

    /// With `dim`, the greatest values and their first positions. Without, `amax`; with a tensor, `maximum`.
    fn any_max as "max"(input: Expr)[dim: Untyped, keepdim: Flag = false] -> Expr {
        overloaded_extreme((ScalarOp::Max, Reduction::MAX, Reduction::ARG_MAX), input, dim, keepdim)?
    }

    /// With `dim`, the least values and their first positions. Without, `amin`; with a tensor, `minimum`.
    fn any_min as "min"(input: Expr)[dim: Untyped, keepdim: Flag = false] -> Expr {
        overloaded_extreme((ScalarOp::Min, Reduction::MIN, Reduction::ARG_MIN), input, dim, keepdim)?
    }

    /// The position of the first NaN, else of the first maximum. Without `dim`, in the flattened tensor.
    pub fn argmax(input: Expr) Argmax[dim: Int, keepdim: Flag = false] -> Expr {
        position_of(Reduction::ARG_MAX, input, dim, keepdim)?
    }

    /// The position of the first NaN, else of the first minimum. Without `dim`, in the flattened tensor.
    pub fn argmin(input: Expr) Argmin[dim: Int, keepdim: Flag = false] -> Expr {
        position_of(Reduction::ARG_MIN, input, dim, keepdim)?
    }

    /// Whether any value is nonzero.
    pub fn any(input: Expr) Any[dim: Ints, keepdim: Flag = false] -> Expr {
        quantify(Reduction::MAX, input, dim, keepdim)?
    }

    /// Whether every value is nonzero.
    pub fn all(input: Expr) All[dim: Ints, keepdim: Flag = false] -> Expr {
        quantify(Reduction::MIN, input, dim, keepdim)?
    }

    /// The variance: the squared deviations over the count less `correction`, which is 1 by default.
    pub fn var(input: Expr)
    Variance[dim: Ints, unbiased: Untyped, keepdim: Flag = false; correction: Number] -> Expr {
        let (over, x) = (Over::new(input, dim, keepdim)?, input.wide());
        let divisor = freedom(x, &over, unbiased, correction)?;
        over.finish(x.moments(&over.axes).variance(divisor).cast(input.dtype()))
    }

    /// The square root of `var`.
    pub fn std(input: Expr)
    Std[dim: Ints, unbiased: Untyped, keepdim: Flag = false; correction: Number] -> Expr {
        let (over, x) = (Over::new(input, dim, keepdim)?, input.wide());
        let divisor = freedom(x, &over, unbiased, correction)?;
        over.finish(x.moments(&over.axes).deviation(divisor).cast(input.dtype()))
    }

    /// `var` and `mean`, from one reduction.
    pub fn var_mean(input: Expr)
    VarMean[dim: Ints, unbiased: Untyped, keepdim: Flag = false; correction: Number] -> [Expr; 2] {
        let (over, x) = (Over::new(input, dim, keepdim)?, input.wide());
        let (divisor, moments) = (freedom(x, &over, unbiased, correction)?, x.moments(&over.axes));
        [moments.variance(divisor), moments.mean].map(|y| over.finish(y.cast(input.dtype())))
    }

    /// `log(sum(exp(input)))`, without overflow.
    pub fn logsumexp(input: Expr, dim: Ints) Logsumexp[keepdim: Flag = false] -> Expr {
        let (over, common) = (Over::new(input, Some(dim), keepdim)?, promote(&[input])?.floating());
        let x = common.wide(input);
        let peak = x.reduce(Reduction::MAX, &over.axes).detach();
        // These are the terms of a softmax, so the two share them. A maximum that is not finite is itself the result.
        let total = (x - peak).exp().sum(&over.axes).when(is_finite(peak), 1.0);
        over.finish(common.finish(total.log() + peak))
    }
}

impl Expr {
    /// The greatest values along `dim`, and their first positions, which get the whole gradient.
    #[track_caller]
    pub fn max(self, dim: impl Argument<Int>, keepdim: bool) -> [Expr; 2] {
        invoke("max", vec![self.into(), dim.into_value(), keepdim.into()], Vec::new())
    }

    /// The least values along `dim`, and their first positions, which get the whole gradient.
    #[track_caller]
    pub fn min(self, dim: impl Argument<Int>, keepdim: bool) -> [Expr; 2] {
        invoke("min", vec![self.into(), dim.into_value(), keepdim.into()], Vec::new())
    }
}

/// The axes that a reduction runs over, and the shape of its result.
pub(super) struct Over {
    pub axes: Vec<usize>,
    shape: Shape,
}

impl Over {
    /// No `dims`, or an empty list of them, means every axis.
    pub fn new(x: Var, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Self> {
        let axes = match dims {
            Some(dims) if !dims.is_empty() => axes::axes(&dims, x.rank())?,
            _ => (0..x.rank()).collect(),
        };
        let kept =
            |(axis, extent)| if axes.contains(&axis) { keepdim.then_some(Extent::ONE) } else { Some(extent) };
        Ok(Self { shape: x.shape().into_iter().enumerate().filter_map(kept).collect(), axes })
    }

    pub fn finish(&self, reduced: Var) -> Var {
        reduced.reshape(&self.shape)
    }

    pub fn require_values(&self, x: Var) -> Result<()> {
        match self.axes.iter().find(|&&axis| x.shape()[axis] == 0) {
            Some(axis) => bail!(Shape, "axis {axis} of {x} is empty, so it has no extreme value"),
            None => Ok(()),
        }
    }
}

fn accumulate(reduction: Reduction, input: Var, over: &Over, dtype: Option<DType>) -> Var {
    let dtype = dtype.unwrap_or(if input.dtype().is_float() { input.dtype() } else { DType::I64 });
    let reduction = match dtype {
        DType::Bool if reduction == Reduction::SUM => Reduction::MAX,
        DType::Bool => Reduction::MIN,
        _ => reduction,
    };
    over.finish(input.cast(dtype).wide().reduce(reduction, &over.axes).cast(dtype))
}

fn extreme(reduction: Reduction, input: Var, over: &Over) -> Result<Var> {
    over.require_values(input)?;
    Ok(over.finish(input.wide().reduce(reduction, &over.axes).cast(input.dtype())))
}

fn overloaded_extreme(
    (pairwise, value, position): (ScalarOp, Reduction, Reduction),
    input: Var,
    dim: Option<Value>,
    keepdim: bool,
) -> Result<Value> {
    let dim = match dim {
        None => return Ok(extreme(value, input, &Over::new(input, None, keepdim)?)?.into()),
        Some(other @ Value::Expr(_)) if !keepdim => {
            return Ok(extreme_of_two(pairwise, input, Expr::parse(other)?)?.into());
        }
        Some(dim) => Int::parse(dim).map_err(|error| error.about("`dim`"))?,
    };
    let over = Over::new(input, Some(vec![dim]), keepdim)?;
    over.require_values(input)?;
    let x = input.wide();
    let positions = positions_along(x, &over.axes);
    let first = x.locate(position, positions, &over.axes);
    let values = x.reduce(value, &over.axes).cast(input.dtype());
    let values = values.with_gradient([input], move |g| [g.when(positions.eq(first), 0.0)]);
    Ok([values, first.cast(DType::I64)].map(|y| over.finish(y)).into())
}

/// The coordinates along the one axis of `axes`, or 0 for a 0-d tensor, which has none.
fn positions_along(x: Var, axes: &[usize]) -> Var {
    let shape = x.shape();
    match axes.first() {
        Some(&axis) => Var::iota(index_dtype(shape[axis]), &shape, axis),
        None => x.full_like(0.0).cast(DType::I32),
    }
}

fn position_of(reduction: Reduction, input: Var, dim: Option<i64>, keepdim: bool) -> Result<Var> {
    refuse_bool(input.dtype())?;
    let over = Over::new(input, dim.map(|dim| vec![dim]), keepdim)?;
    over.require_values(input)?;
    let (x, axes) =
        if dim.is_some() { (input, &over.axes[..]) } else { (input.reshape(&[input.count()]), &[0][..]) };
    Ok(over.finish(x.wide().locate(reduction, positions_along(x, axes), axes).cast(DType::I64)))
}

fn quantify(reduction: Reduction, input: Var, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Var> {
    let dtype = if input.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
    let truths = input.wide().cast(DType::Bool);
    // Here alone, PyTorch reads an empty list as no axes.
    if dims.as_ref().is_some_and(Vec::is_empty) {
        return Ok(truths.cast(dtype));
    }
    let over = Over::new(input, dims, keepdim)?;
    Ok(over.finish(truths.reduce(reduction, &over.axes).cast(dtype)))
}

/// What a variance divides by.
fn freedom(x: Var, over: &Over, unbiased: Option<Value>, correction: Option<Var>) -> Result<Var> {
    require_float(x.dtype())?;
    let count = x.size_of(&over.axes);
    let correction = match (unbiased, correction) {
        (Some(_), Some(_)) => bail!(Argument, "`unbiased` and `correction` cannot both be given"),
        (Some(Value::Bool(unbiased)), None) => i64::from(unbiased).beside(x),
        (Some(other), None) => {
            bail!(Argument, "`unbiased`: expected True or False, not {}", other.describe())
        }
        (None, Some(correction)) => correction.cast(x.dtype()),
        (None, None) => 1.beside(x),
    };
    Ok((count - correction).max(0))
}
