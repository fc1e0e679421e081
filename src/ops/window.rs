//! The geometry of pools: checks their arguments, and gives their windows and the positions of their taps.

use hotfuse_ir::graph::{Reduction, Window, element_count};
use hotfuse_ir::{DType, Scalar};

use crate::Result;
use crate::error::ensure;
use crate::limits::MAX_WINDOW;
use crate::trace::{Extent, Shape, Term, Var, check_shape, index_dtype};

/// A pool's arguments, each with one value or one an axis.
pub(super) struct Geometry {
    pub kernel_size: Vec<i64>,
    pub stride: Option<Vec<i64>>,
    pub padding: Vec<i64>,
    pub dilation: Vec<i64>,
    pub ceil_mode: bool,
}

/// Windows over the last axes of a tensor.
#[derive(Clone)]
pub(super) struct Pool {
    pub windows: Vec<Window>,
    /// The axes that an adaptive pool covers with one window. They are plain reductions.
    pub whole_axes: Vec<usize>,
    input: Shape,
    output: Shape,
    /// Holds every position, padding included.
    index: DType,
}

impl Geometry {
    /// The windows over the last `dims` axes of `input`.
    pub fn over(&self, input: Var, dims: usize) -> Result<Pool> {
        let shape = pooled_shape(input, dims)?;
        let first = shape.len() - dims;
        ensure!(shape[first - 1] > 0, Shape, "{input} has no channels; only the batch axis may be empty");
        let kernel = sizes("kernel_size", &self.kernel_size, dims, 1)?;
        let stride = self.stride.as_ref().filter(|stride| !stride.is_empty()).unwrap_or(&self.kernel_size);
        let stride = sizes("stride", stride, dims, 1)?;
        let padding = sizes("padding", &self.padding, dims, 0)?;
        let dilation = sizes("dilation", &self.dilation, dims, 1)?;
        let mut windows = Vec::new();
        for i in 0..dims {
            let (extent, taps, num, pad) =
                (shape[first + i].exact() as i64, kernel[i], stride[i], padding[i]);
            ensure!(pad <= taps / 2, Argument, "`padding` {pad} is more than half of `kernel_size` {taps}");
            let room = extent + 2 * pad - dilation[i] * (taps - 1) - 1;
            let mut count = (room + if self.ceil_mode { num - 1 } else { 0 }).div_euclid(num) + 1;
            // A window that would start in the right padding is dropped.
            if self.ceil_mode && (count - 1) * num >= extent + pad {
                count -= 1;
            }
            ensure!(count > 0, Shape, "axis {} of {input} is too short for one window of {taps}", first + i);
            let [count, taps, num, dilation] = [count, taps, num, dilation[i]].map(|value| value as u64);
            windows.push(Window { axis: first + i, count, taps, num, den: 1, dilation, pad });
        }
        Pool::new(shape, windows, Vec::new())
    }
}

impl Pool {
    /// The windows that shrink or stretch the last `dims` axes of `input` to `output_size`.
    pub fn adaptive(input: Var, output_size: &[Option<i64>], dims: usize) -> Result<Self> {
        let shape = pooled_shape(input, dims)?;
        let (mut windows, mut whole_axes) = (Vec::new(), Vec::new());
        for (axis, count) in (shape.len() - dims..).zip(per_axis("output_size", output_size, dims)?) {
            let extent = shape[axis].exact();
            let count = count.map_or(Ok(extent as i64), |count| size("output_size", count, 0))? as u64;
            if count == 1 {
                whole_axes.push(axis);
            } else if count != extent {
                windows.push(adaptive_window(axis, extent, count));
            }
        }
        Self::new(shape, windows, whole_axes)
    }

    /// For an adaptive pool with uneven windows: the one from its output's shape back to its input's. Window `o` holds
    /// element `i` just where that pool's window `i` holds `o`, so the sums of each are the gradient of the other's.
    pub fn transposed(&self) -> Option<Self> {
        let is_uneven = self.windows.iter().any(|window| window.den > 1);
        if !is_uneven || self.windows.iter().any(|window| window.count == 0) {
            return None;
        }
        let back = |window: &Window| adaptive_window(window.axis, window.count, self.extent(window));
        Self::new(self.output.clone(), self.windows.iter().map(back).collect(), Vec::new()).ok()
    }

    /// The pools that do this one's work in turn: itself, or where windows overlap much, one for each axis from the last.
    /// `trip` is the number of taps that take as long as a result's trip through memory.
    pub fn in_passes(&self, trip: f64) -> Result<Vec<Self>> {
        let (mut passes, mut shape) = (Vec::new(), self.input.clone());
        for &window in self.windows.iter().rev() {
            shape = passes.push_mut(Self::new(shape, vec![window], Vec::new())?).output.clone();
        }
        let work = |pool: &Self| {
            let results: f64 = self.windows.iter().map(|it| pool.output[it.axis].exact() as f64).product();
            results * (pool.windows.iter().map(|it| it.taps as f64).product::<f64>() + trip)
        };
        // A dilated window may have no element, and so no position to pass on.
        let pays = passes.iter().map(work).sum::<f64>() < work(self)
            && self.windows.iter().all(|it| it.dilation == 1);
        Ok(if pays { passes } else { vec![self.clone()] })
    }

    fn new(input: Shape, windows: Vec<Window>, whole_axes: Vec<usize>) -> Result<Self> {
        let taps = element_count(&windows.iter().map(|window| window.taps).collect::<Vec<_>>());
        ensure!(taps <= MAX_WINDOW, Limit, "a window of {taps} taps is past the limit of {MAX_WINDOW}");
        let mut output = input.clone();
        windows.iter().for_each(|window| output[window.axis] = window.count.into());
        check_shape(&output)?;
        let reach = |window: &Window| window.count.saturating_mul(window.num).saturating_add(window.span());
        let reaches: Vec<_> =
            windows.iter().map(|window| reach(window).max(input[window.axis].exact())).collect();
        ensure!(
            reaches.iter().all(|&reach| reach < 1 << 62),
            Limit,
            "the windows' positions do not fit in i64"
        );
        Ok(Self { index: index_dtype(element_count(&reaches)), windows, whole_axes, input, output })
    }

    /// The extent of the input along the window's axis.
    pub fn extent(&self, window: &Window) -> u64 {
        self.input[window.axis].exact()
    }

    /// The shape of the result.
    pub fn output(&self) -> &Shape {
        &self.output
    }

    pub fn tap_axes(&self) -> Vec<usize> {
        (self.input.len()..self.input.len() + self.windows.len()).collect()
    }

    /// Reduces each window's taps, and drops their axes.
    pub fn reduce(&self, taps: Var, reduction: Reduction) -> Var {
        taps.reduce(reduction, &self.tap_axes()).reshape(&self.output)
    }

    /// Each window's number along its axis, lined up with the output.
    pub fn window_numbers(&self, window: &Window) -> Var {
        Var::iota(self.index, &self.output, window.axis)
    }

    /// Each tap's number within window `number`, lined up with the taps.
    pub fn tap_numbers(&self, number: usize) -> Var {
        Var::iota(self.index, &self.taps_shape(), self.input.len() + number)
    }

    /// A value for each window, lined up with the taps.
    pub fn beside_taps(&self, x: Var) -> Var {
        let mut shape = x.shape();
        shape.resize(self.input.len() + self.windows.len(), Extent::ONE);
        x.reshape(&shape)
    }

    /// Each tap's row-major position among the pooled axes. One in the padding comes after all others.
    pub fn tap_positions(&self) -> Var {
        let outside = Var::constant(Scalar::highest(self.index), &[]);
        let (mut flat, mut inside) = (0.beside(outside), Var::constant(Scalar::bool(true), &[]));
        for (number, window) in self.windows.iter().enumerate() {
            let (extent, stride) = (self.extent(window) as i64, window.num as i64);
            let start = Var::iota(self.index, &self.taps_shape(), window.axis) * stride - window.pad;
            let at = start + self.tap_numbers(number) * window.dilation as i64;
            if window.pad > 0 {
                inside = inside & at.ge(0);
            }
            if (window.count as i64 - 1) * stride - window.pad + window.span() as i64 > extent {
                inside = inside & at.lt(extent);
            }
            flat = flat * extent + at;
        }
        flat.when(inside, outside)
    }

    fn taps_shape(&self) -> Shape {
        self.output.iter().copied().chain(self.windows.iter().map(|window| window.taps.into())).collect()
    }
}

/// `count` windows that cover an axis of this extent.
fn adaptive_window(axis: usize, extent: u64, count: u64) -> Window {
    let shared = greatest_common_divisor(extent, count);
    let (num, den) = (extent / shared, (count / shared).max(1));
    // The longest window is the one that starts furthest into an element.
    let taps = (num + den - 1).div_ceil(den);
    Window { axis, count, taps, num, den, dilation: 1, pad: 0 }
}

fn pooled_shape(input: Var, dims: usize) -> Result<Shape> {
    let shape = input.shape();
    let (least, most) = (dims + 1, dims + 2);
    ensure!((least..=most).contains(&shape.len()), Shape, "expected {least} or {most} axes, not {input}");
    ensure!(!shape[shape.len() - dims..].contains(&0.into()), Shape, "{input} is empty along a pooled axis");
    Ok(shape)
}

fn per_axis<T: Copy>(name: &str, values: &[T], dims: usize) -> Result<Vec<T>> {
    let given = values.len();
    ensure!(given == 1 || given == dims, Argument, "`{name}` has {given} values for {dims} pooled axes");
    Ok(values.iter().copied().cycle().take(dims).collect())
}

fn sizes(name: &str, values: &[i64], dims: usize, least: i64) -> Result<Vec<i64>> {
    per_axis(name, values, dims)?.into_iter().map(|value| size(name, value, least)).collect()
}

fn size(name: &str, value: i64, least: i64) -> Result<i64> {
    ensure!(value >= least, Argument, "`{name}` must be at least {least}, not {value}");
    ensure!(value <= i32::MAX.into(), Limit, "`{name}` {value} is past the limit of {}", i32::MAX);
    Ok(value)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
