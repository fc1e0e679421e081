//! Pools. Each reduces the taps of an unfold, so its gradient is a gather and needs no atomics.

use hotfuse_ir::DType;
use hotfuse_ir::graph::{Reduction, Window};

use super::selection::along;
use crate::error::ensure;
use crate::ops::Value;
use crate::ops::promote::{refuse_bool, require_float};
use crate::ops::window::{Geometry, Pool};
use crate::trace::{Term, Var};
use crate::{Expr, Result};

/// The taps that take as long as a trip through memory, and those that do where each is a candidate for a position.
const TRIP: f64 = 24.0;
const TRIP_WITH_POSITIONS: f64 = 5.0;

operations! {
    /// The mean of each window along the last axis.
    pub fn avg_pool1d(input: Expr, kernel_size: Ints)
    AvgPool1d[stride: Ints, padding: Ints = 0, ceil_mode: Flag = false, count_include_pad: Flag = true] -> Expr {
        let geometry = Geometry { kernel_size, stride, padding, dilation: vec![1], ceil_mode };
        average(input, &geometry.over(input, 1)?, count_include_pad, None)?
    }

    /// The mean of each window over the last two axes.
    pub fn avg_pool2d(input: Expr, kernel_size: Ints) AvgPool2d[
        stride: Ints, padding: Ints = 0, ceil_mode: Flag = false, count_include_pad: Flag = true, divisor_override: Int
    ] -> Expr {
        let geometry = Geometry { kernel_size, stride, padding, dilation: vec![1], ceil_mode };
        average(input, &geometry.over(input, 2)?, count_include_pad, divisor_override)?
    }

    /// The mean of each window over the last three axes.
    pub fn avg_pool3d(input: Expr, kernel_size: Ints) AvgPool3d[
        stride: Ints, padding: Ints = 0, ceil_mode: Flag = false, count_include_pad: Flag = true, divisor_override: Int
    ] -> Expr {
        let pool = Geometry { kernel_size, stride, padding, dilation: vec![1], ceil_mode }.over(input, 3)?;
        let fits = pool.windows.iter().all(|window| window.taps <= pool.extent(window));
        ensure!(fits, Shape, "{input} is smaller than `kernel_size`");
        average(input, &pool, count_include_pad, divisor_override)?
    }

    /// The greatest value of each window along the last axis, and with `return_indices` its position.
    pub fn max_pool1d(input: Expr, kernel_size: Ints) MaxPool1d[
        stride: Ints, padding: Ints = 0, dilation: Ints = 1, ceil_mode: Flag = false, return_indices: Switch = false
    ] -> Expr {
        greatest(input, &Geometry { kernel_size, stride, padding, dilation, ceil_mode }.over(input, 1)?, return_indices)?
    }

    /// The greatest value of each window over the last two axes, and with `return_indices` its flat position.
    pub fn max_pool2d(input: Expr, kernel_size: Ints) MaxPool2d[
        stride: Ints, padding: Ints = 0, dilation: Ints = 1, ceil_mode: Flag = false, return_indices: Switch = false
    ] -> Expr {
        greatest(input, &Geometry { kernel_size, stride, padding, dilation, ceil_mode }.over(input, 2)?, return_indices)?
    }

    /// The greatest value of each window over the last three axes, and with `return_indices` its flat position.
    pub fn max_pool3d(input: Expr, kernel_size: Ints) MaxPool3d[
        stride: Ints, padding: Ints = 0, dilation: Ints = 1, ceil_mode: Flag = false, return_indices: Switch = false
    ] -> Expr {
        greatest(input, &Geometry { kernel_size, stride, padding, dilation, ceil_mode }.over(input, 3)?, return_indices)?
    }

    /// A max pool's gradient from the indices that it gave, for a host that has kept those.
    fn max_pool_backward as "_max_pool_backward"(seed: Expr, input: Expr, indices: Expr, kernel_size: Ints)
    [stride: Ints, padding: Ints = 0, dilation: Ints = 1, ceil_mode: Flag = false] -> Expr {
        let dims = kernel_size.len();
        let pool = Geometry { kernel_size, stride, padding, dilation, ceil_mode }.over(input, dims)?;
        let (positions, shape) = (pool.tap_positions(), pool.output());
        ensure!(seed.shape() == *shape && indices.shape() == *shape, Shape, "expected two tensors of shape {shape:?}");
        let chosen = positions.eq(pool.beside_taps(indices.cast(positions.dtype())));
        pool.beside_taps(seed.wide()).when(chosen, 0).fold(&pool.windows, &input.shape()).cast(seed.dtype())
    }

    /// The means of `output_size` windows that cover the last axis.
    pub fn adaptive_avg_pool1d(input: Expr, output_size: Extents) -> Expr {
        adaptive_average(input, &Pool::adaptive(input, &output_size, 1)?)?
    }

    /// The means of `output_size` windows that cover the last two axes. `None` keeps an axis as it is.
    pub fn adaptive_avg_pool2d(input: Expr, output_size: Extents) -> Expr {
        adaptive_average(input, &Pool::adaptive(input, &output_size, 2)?)?
    }

    /// The means of `output_size` windows that cover the last three axes. `None` keeps an axis as it is.
    pub fn adaptive_avg_pool3d(input: Expr, output_size: Extents) -> Expr {
        adaptive_average(input, &Pool::adaptive(input, &output_size, 3)?)?
    }
}

macro_rules! with_indices {
    ($($method:ident: $name:literal, $Options:ident;)+) => {
        impl Expr {$(
            #[doc = concat!("[`Self::", $name, "`], and each maximum's flat position in the pooled axes.")]
            #[track_caller]
            pub fn $method(
                self,
                kernel_size: impl crate::argument::Argument<crate::argument::Ints>,
                options: impl Into<$Options>,
            ) -> [Expr; 2] {
                let keywords = options.into().set("return_indices", true.into()).0;
                crate::expr::invoke($name, vec![self.into(), kernel_size.into_value()], keywords)
            }
        )+}
    };
}

with_indices! {
    max_pool1d_with_indices: "max_pool1d", MaxPool1d;
    max_pool2d_with_indices: "max_pool2d", MaxPool2d;
    max_pool3d_with_indices: "max_pool3d", MaxPool3d;
}

fn average(input: Var, pool: &Pool, count_include_pad: bool, divisor_override: Option<i64>) -> Result<Var> {
    if input.dtype() != DType::I64 {
        require_float(input.dtype())?;
    }
    ensure!(divisor_override != Some(0), Argument, "`divisor_override` cannot be 0");
    let add_up = |x: Var, pass: &Pool| pass.reduce(x.unfold(&pass.windows, 0), Reduction::SUM);
    let sums = pool.in_passes(TRIP)?.iter().fold(input.wide(), add_up);
    let divisor = divisor_override.map_or_else(
        || product(pool.windows.iter().map(|window| counted_taps(pool, window, count_include_pad)), sums),
        |divisor| divisor.beside(sums),
    );
    let means = if input.dtype().is_float() { sums * (1.0 / divisor) } else { sums / divisor };
    Ok(means.cast(input.dtype()).ordered_like(input))
}

/// The product of counts, in the dtype of `like`.
fn product(counts: impl Iterator<Item = Var>, like: Var) -> Var {
    counts.fold(1.beside(like), |product, count| product * count.cast(like.dtype()))
}

/// How many taps of each window count towards its mean. Only the ends that some window passes are
/// tested, and by selects, which fold away in a kernel's interior.
fn counted_taps(pool: &Pool, window: &Window, count_include_pad: bool) -> Var {
    let (taps, stride) = (window.taps as i64, window.num as i64);
    let start = pool.window_numbers(window) * stride - window.pad;
    let limit = pool.extent(window) as i64 + if count_include_pad { window.pad } else { 0 };
    let mut count = taps.beside(start);
    if window.pad > 0 && !count_include_pad {
        count = count + start.when(start.lt(0), 0);
    }
    if (window.count as i64 - 1) * stride - window.pad + taps > limit {
        let overhang = start + (taps - limit);
        count = count - overhang.when(overhang.gt(0), 0);
    }
    count
}

fn greatest(input: Var, pool: &Pool, return_indices: bool) -> Result<Value> {
    refuse_bool(input.dtype())?;
    let (mut located, mut positions, mut stride) = (input, None::<Var>, 1);
    for pass in pool.in_passes(TRIP_WITH_POSITIONS)? {
        let [peaks, own] = locate_peaks(located, &pass);
        let (axis, extent) = (pass.windows[0].axis, pass.extent(&pass.windows[0]));
        positions = Some(positions.map_or(own, |inner| own * stride + along(inner, axis, own)));
        (located, stride) = (peaks, stride * extent as i64);
    }
    let peaks = pool.in_passes(TRIP)?.iter().fold(input, |x, pass| locate_peaks(x, pass)[0]);
    let values = peaks.with_gradient([located], |g| [g]).cast(input.dtype()).ordered_like(input);
    match positions.filter(|_| return_indices) {
        Some(positions) => Ok([values, positions.ordered_like(input)].into()),
        None => Ok(values.into()),
    }
}

/// Each window's greatest value, and its row-major position among the pooled axes.
fn locate_peaks(x: Var, pool: &Pool) -> [Var; 2] {
    let (taps, positions) = (x.wide().unfold(&pool.windows, f64::NEG_INFINITY), pool.tap_positions());
    // PyTorch takes the first of equal values but the last of several NaNs, so those count backwards from -1.
    let found =
        taps.locate(Reduction::ARG_MAX, positions.unless(taps.is_nan(), !positions), &pool.tap_axes());
    let chosen = found.max(!found);
    let (peaks, kept_shape) = (pool.reduce(taps, Reduction::MAX), chosen.shape());
    let peaks = peaks.with_gradient([taps], move |g| [g.reshape(&kept_shape).when(positions.eq(chosen), 0)]);
    [peaks, chosen.reshape(pool.output()).cast(DType::I64)]
}

fn adaptive_average(input: Var, pool: &Pool) -> Result<Var> {
    require_float(input.dtype())?;
    let mut x = input.wide();
    if !pool.windows.is_empty() {
        let mut sums = adaptive_sums(x, pool);
        // A fold would search for the windows over each element, with three divisions of its position.
        if let Some(transposed) = pool.transposed() {
            sums = sums.with_gradient([x], move |g| [adaptive_sums(g, &transposed)]);
        }
        x = sums * (1.0 / product(pool.windows.iter().map(|window| adaptive_lengths(pool, window)), x));
    }
    if !pool.whole_axes.is_empty() {
        x = x.mean(&pool.whole_axes);
    }
    Ok(x.cast(input.dtype()).ordered_like(input))
}

fn adaptive_sums(x: Var, pool: &Pool) -> Var {
    let mut taps = x.unfold(&pool.windows, 0);
    for (number, window) in pool.windows.iter().enumerate().filter(|(_, window)| window.den > 1) {
        // Both sides count in fractions of an element, from the window's first one.
        let (num, den) = (window.num as i64, window.den as i64);
        let end = pool.beside_taps(pool.window_numbers(window)) * num % den + num;
        taps = taps.when((pool.tap_numbers(number) * den).lt(end), 0);
    }
    pool.reduce(taps, Reduction::SUM)
}

/// Window `o` runs from `floor(o * num / den)` to `ceil((o + 1) * num / den)`.
fn adaptive_lengths(pool: &Pool, window: &Window) -> Var {
    let (num, den) = (window.num as i64, window.den as i64);
    let start = pool.window_numbers(window) * num;
    if den == 1 { num.beside(start) } else { (start + (num + den - 1)) / den - start / den }
}
