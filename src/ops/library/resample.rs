//! Resizing, by the nearest element, linearly or by cubics. The axes are resampled one after another.

use hotfuse_ir::DType;

use super::pad::repeating;
use crate::error::{bail, ensure};
use crate::ops::argument::InterpolationMode;
use crate::ops::promote::require_float;
use crate::ops::take::surrounded;
use crate::trace::{Extent, Machine, Shape, Var, check_shape, index_dtype};
use crate::{Expr, Result};

operations! {
    /// Resizes the axes after the first two, to `size` or by `scale_factor`. The mode is `'nearest'`, `'nearest-exact'`,
    /// `'linear'`, `'bilinear'`, `'trilinear'` or `'bicubic'`.
    pub fn interpolate(input: Expr) Interpolate[
        size: Ints, scale_factor: Floats, mode: InterpolationMode = "nearest", align_corners: Flag,
        recompute_scale_factor: Flag, antialias: Flag = false
    ] -> Expr {
        ensure!(!antialias, Unsupported, "`antialias` is not supported");
        let (shape, method) = (input.shape(), Method::new(input, mode, align_corners)?);
        let is_recomputed = recompute_scale_factor == Some(true);
        let lens: Vec<u64> = shape[2..].iter().map(|extent| extent.exact()).collect();
        let targets: Vec<(i64, Option<f64>)> = match (size, scale_factor) {
            (Some(size), None) if !is_recomputed => for_each_axis(size, input)?.into_iter().map(|size| (size, None)).collect(),
            (None, Some(factors)) => {
                let scaled = |(factor, &len): (f64, &u64)| ((len as f64 * factor) as i64, (!is_recomputed).then_some(factor));
                for_each_axis(factors, input)?.into_iter().zip(&lens).map(scaled).collect()
            }
            _ => bail!(Argument, "give either `size`, or `scale_factor` with any `recompute_scale_factor`"),
        };
        let is_filled = shape[1..].iter().all(|&extent| extent > 0) && targets.iter().all(|&(to, _)| to > 0);
        ensure!(is_filled, Shape, "only the batch may be empty, in {input} and in the result");
        let line = |(axis, (&from, &(to, factor))): (usize, (&u64, &(i64, Option<f64>)))| Line::new(method, axis, [from, to as u64], factor);
        let lines: Vec<_> = (2..).zip(lens.iter().zip(&targets)).map(line).collect();
        let resampled = |mut y: Var| {
            for group in lines.chunk_by(|a, b| a.only_copies && b.only_copies).rev() {
                let mut shape = y.shape();
                group.iter().for_each(|line| shape[line.axis] = line.to.into());
                check_shape(&shape)?;
                y = if group[0].only_copies { copied(y, &shape) } else { group[0].resample(y) };
            }
            Ok(y)
        };
        let y = match method {
            Method::Nearest { .. } => repeating(input, resampled)?,
            _ => resampled(input.wide())?.cast(input.dtype()),
        };
        y.ordered_like(input)
    }
}

/// Each element repeated so as to fill a shape. All axes go at once, so that the gradient is one sum.
fn copied(x: Var, shape: &[Extent]) -> Var {
    let (mut once, mut repeated) = (Shape::new(), Shape::new());
    for (from, &to) in x.shape().into_iter().zip(shape) {
        once.push(from);
        repeated.push(from);
        if from != to {
            once.push(Extent::ONE);
            repeated.push(to / from);
        }
    }
    x.reshape(&once).broadcast(&repeated).reshape(shape)
}

/// One value for each axis that is resized, or one for all of them.
fn for_each_axis<T: Copy>(values: Vec<T>, input: Var) -> Result<Vec<T>> {
    let (count, given) = (input.rank() - 2, values.len());
    ensure!(given == count || given == 1, Shape, "{input} has {count} axes to resize, and not {given}");
    Ok(values.into_iter().cycle().take(count).collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The element in which a result's start lies, or its centre.
    Nearest { by_centre: bool },
    /// The two around a result's centre. With `aligned`, the centres of both ends coincide.
    Linear { aligned: bool },
    /// Likewise the four, by Keys' cubic convolution. Those beyond an end repeat its element.
    Cubic { aligned: bool },
}

impl Method {
    fn is_aligned(self) -> bool {
        matches!(self, Self::Linear { aligned: true } | Self::Cubic { aligned: true })
    }

    fn new(input: Var, mode: InterpolationMode, align_corners: Option<bool>) -> Result<Self> {
        let ranks = match mode {
            InterpolationMode::Linear => 3..=3,
            InterpolationMode::Bilinear | InterpolationMode::Bicubic => 4..=4,
            InterpolationMode::Trilinear => 5..=5,
            _ => 3..=5,
        };
        ensure!(
            ranks.contains(&input.rank()),
            Shape,
            "this mode does not take the {} axes of {input}",
            input.rank()
        );
        if ranks.start() == ranks.end() {
            require_float(input.dtype())?;
            let aligned = align_corners == Some(true);
            return Ok(if mode == InterpolationMode::Bicubic {
                Self::Cubic { aligned }
            } else {
                Self::Linear { aligned }
            });
        }
        ensure!(align_corners.is_none(), Argument, "`align_corners` is only for the linear and cubic modes");
        ensure!(
            input.dtype().is_float() || input.dtype() == DType::U8,
            DType,
            "expected floats or u8, not {input}"
        );
        Ok(Self::Nearest { by_centre: mode == InterpolationMode::NearestExact })
    }
}

/// The resampling of one axis.
#[derive(Clone, Copy)]
struct Line {
    method: Method,
    axis: usize,
    /// Its lengths before and after.
    from: u64,
    to: u64,
    factor: Option<f64>,
    /// Whether all that happens is that each element is repeated equally often.
    only_copies: bool,
}

/// A position in the source, with its weight unless it is the only one.
type Tap = (Var, Option<Var>);

impl Line {
    fn new(method: Method, axis: usize, [from, to]: [u64; 2], factor: Option<f64>) -> Self {
        let line = Self { method, axis, from, to, factor, only_copies: false };
        Self { only_copies: line.repeats_evenly(), ..line }
    }

    /// How many results each element has, if that is the same for all.
    fn period(self) -> Option<u64> {
        let period = self.to / self.from;
        (self.to.is_multiple_of(self.from) && self.step() * period as f64 == 1.0).then_some(period)
    }

    fn shape_of(self, x: Var, len: u64) -> Shape {
        let mut shape = x.shape();
        shape[self.axis] = len.into();
        shape
    }

    /// How far the source moves from one result to the next.
    fn step(self) -> f64 {
        match (self.method.is_aligned(), self.factor) {
            _ if self.from == self.to && !matches!(self.method, Method::Cubic { .. }) => 1.0,
            (true, _) if self.to == 1 => 0.0,
            (true, _) => (self.from - 1) as f64 / (self.to - 1) as f64,
            (_, Some(factor)) => 1.0 / factor,
            _ => self.from as f64 / self.to as f64,
        }
    }

    /// What the results at some positions read. As in PyTorch, that is worked out in f32 unless the data is in f64.
    fn taps(self, positions: Var, dtype: DType) -> Vec<Tap> {
        let (at, last) =
            (positions.cast(if dtype == DType::F64 { dtype } else { DType::F32 }), self.from as i64 - 1);
        let index = |source: Var| source.cast(positions.dtype()).min(last);
        let source = match self.method {
            Method::Nearest { by_centre } => {
                let source = if by_centre { at + 0.5 } else { at } * self.step();
                return vec![(index(source.cast(DType::F32)), None)];
            }
            _ if self.method.is_aligned() => at * self.step(),
            Method::Linear { .. } => (at + 0.5).fma(self.step(), -0.5).max(0),
            Method::Cubic { .. } => (at + 0.5).fma(self.step(), -0.5),
        };
        let is_cubic = matches!(self.method, Method::Cubic { .. });
        let first = index(if is_cubic { source.floor() } else { source });
        let t = (source - first.cast(source.dtype())).min(1);
        if !is_cubic {
            return vec![(first, Some(1.0 - t)), ((first + 1).min(last), Some(t))];
        }
        // The kernel's slope at a distance of 1, as in PyTorch.
        const A: f64 = -0.75;
        let near = |t: Var| (t.fma(A + 2.0, -A - 3.0) * t).fma(t, 1.0);
        let far = |t: Var, rest: Var| t * A * rest * rest;
        let weights = [far(t, 1.0 - t), near(t), near(1.0 - t), far(1.0 - t, t)];
        (-1_i64..)
            .zip(weights)
            .map(|(offset, weight)| ((first + offset).max(0).min(last), Some(weight)))
            .collect()
    }

    /// The same taps by arithmetic on indices, where a linear resampling enlarges by a power of two. Neighbours are then known
    /// to share their elements, and their weights are constants. A CPU is quicker with its tables of positions.
    fn periodic_taps(self, positions: Var, dtype: DType) -> Option<Vec<Tap>> {
        const MOST_EXACT: u64 = 1 << 22;
        let is_plain = self.method == Method::Linear { aligned: false }
            && self.to <= MOST_EXACT
            && Machine::current() == Machine::Gpu;
        let period = self.period().filter(|period| is_plain && period.is_power_of_two() && *period > 1)?;
        let (half, last) = (period as i64 / 2, self.from as i64 - 1);
        let (next, phase) = ((positions + half) / period as i64, (positions + half) % period as i64);
        let [is_first, is_last] = [positions.lt(half), positions.ge(self.to as i64 - half)];
        let t = ((phase.cast(dtype) + 0.5) * self.step()).unless(is_first, 0);
        let second = next.unless(is_first, last.min(1)).unless(is_last, last);
        Some(vec![((next - 1).unless(is_first, 0), Some(1.0 - t)), (second, Some(t))])
    }

    fn repeats_evenly(self) -> bool {
        const MOST_CHECKED: u64 = 1 << 16;
        let Method::Nearest { by_centre } = self.method else {
            return self.from == self.to && matches!(self.method, Method::Linear { .. });
        };
        // Rounding may move the first copy of an element to the one before.
        let source = |at: u64| ((at as f32 + if by_centre { 0.5 } else { 0.0 }) * self.step() as f32) as u64;
        let is_exact =
            |copies: u64| self.to <= MOST_CHECKED && (0..self.to).all(|at| source(at) == at / copies);
        self.period().is_some_and(|copies| copies.is_power_of_two() || is_exact(copies))
    }

    fn resample(self, x: Var) -> Var {
        let (axis, shape) = (self.axis, self.shape_of(x, self.to));
        let lined_up = surrounded(axis, &[self.to.into()], x.rank() - axis);
        let positions = Var::iota(index_dtype(self.from.max(self.to)), &lined_up, axis);
        let taps =
            self.periodic_taps(positions, x.dtype()).unwrap_or_else(|| self.taps(positions, x.dtype()));
        let sum = taps.into_iter().fold(None, |sum, (at, weight)| {
            let element = x.with_axis(axis).nearest(axis + 1, at.cast(DType::I64));
            Some(
                weight.map_or(element, |weight| sum.map_or(element * weight, |sum| element.fma(weight, sum))),
            )
        });
        let y = sum.expect("there is a tap").reshape(&shape);
        y.with_gradient([x], move |g| [self.transposed(g)])
    }

    /// The gradient. The results that read an element are neighbours, so it gathers those and needs no scatter.
    fn transposed(self, g: Var) -> Var {
        let (axis, step) = (self.axis, self.step());
        // Their centres lie in a stretch of this many source elements.
        let reach = match self.method {
            Method::Nearest { .. } => 1.0,
            Method::Linear { .. } => 2.0,
            Method::Cubic { .. } => 4.0,
        };
        // Where a result's centre is past its position, and how far before an element that stretch starts.
        let (centre, earliest) = match self.method {
            Method::Nearest { by_centre } => (if by_centre { 0.5 } else { 0.0 }, 0.0),
            _ if self.method.is_aligned() => (0.0, reach / 2.0),
            _ => (0.5, reach / 2.0 - 0.5),
        };
        // Four roundings to f32 move a centre by less than this many results.
        let margin = self.to as f64 * 4.0 * f64::from(f32::EPSILON);
        let count = ((reach / step + 2.0 * margin) as u64).saturating_add(1).min(self.to);
        let lined_up = surrounded(axis, &[self.from.into(), count.into()], g.rank() - axis);
        let [own, offset] = [axis, axis + 1].map(|along| Var::iota(DType::I64, &lined_up, along));
        let start = (own.cast(DType::F64) - earliest)
            .fma(step.recip(), 1.0 - centre - margin)
            .floor()
            .cast(DType::I64);
        let readers = start.max(0).min((self.to - count) as i64) + offset;
        let readers = readers.cast(index_dtype(self.from.max(self.to)));
        let seeds = g.with_axis(axis).with_axis(axis).nearest(axis + 2, readers.cast(DType::I64));
        let shares = self.taps(readers, g.dtype()).into_iter().map(|(at, weight)| {
            let is_own = at.eq(own.cast(at.dtype()));
            (is_own, weight.map(|weight| weight.when(is_own, 0)))
        });
        let join = |a: Tap, b: Tap| (a.0 | b.0, a.1.zip(b.1).map(|(a, b)| a + b));
        let (is_read, weight) = shares.reduce(join).expect("there is a tap");
        let total = weight.map_or(seeds, |weight| seeds * weight).when(is_read, 0).sum(&[axis + 1]);
        total.reshape(&self.shape_of(g, self.from)).with_gradient([g], move |h| [self.resample(h)])
    }
}
