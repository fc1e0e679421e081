//! The primitives on the tape that make, move and reduce elements, each with its gradient.

use hotfuse_ir::graph::{Reduction, Window};
use hotfuse_ir::{DType, Scalar};

use super::Term;
use super::extent::{Extent, Shape};
use super::tape::{self, Piece, Var};

/// The dtype that values of `dtype` are computed in.
pub(crate) fn wide_dtype(dtype: DType) -> DType {
    dtype.computed_in()
}

/// The narrowest dtype for positions up to `extent`, with room to add two of them.
pub(crate) fn index_dtype(extent: impl Into<Extent>) -> DType {
    if extent.into() < 1 << 30 { DType::I32 } else { DType::I64 }
}

impl Var {
    pub fn constant(value: Scalar, shape: &[Extent]) -> Self {
        let bits = Scalar::from_bits(value.dtype().carrier(), value.bits());
        Self::leaf(|graph| graph.constant(bits, shape)).carrying(value.dtype())
    }

    pub fn full_like(self, value: f64) -> Self {
        Self::constant(Scalar::float(self.dtype(), value), &self.shape())
    }

    /// A count that follows from shapes. It is passed at launch, so that one kernel serves many shapes.
    pub fn size(count: Extent, dtype: DType) -> Self {
        Self::leaf(|graph| graph.size(count)).cast(dtype)
    }

    /// Each position's coordinate along `axis`, with extent 1 along the other axes of `shape`.
    pub fn iota(dtype: DType, shape: &[Extent], axis: usize) -> Self {
        let line: Shape = (0..shape.len()).map(|i| if i == axis { shape[i] } else { Extent::ONE }).collect();
        Self::leaf(|graph| graph.iota(dtype, &line, axis))
    }

    pub fn broadcast(self, shape: &[Extent]) -> Self {
        Self::record(&[self], |graph, x| graph.broadcast(x[0], shape), |_, g| [g])
    }

    pub fn reshape(self, shape: &[Extent]) -> Self {
        Self::record(&[self], |graph, x| graph.reshape(x[0], shape), move |_, g| [g.reshape(&self.shape())])
    }

    /// With one more axis, of extent 1.
    pub fn with_axis(self, axis: usize) -> Self {
        let mut shape = self.shape();
        shape.insert(axis, Extent::ONE);
        self.reshape(&shape)
    }

    /// Without an axis of extent 1.
    pub fn without_axis(self, axis: usize) -> Self {
        let mut shape = self.shape();
        shape.remove(axis);
        self.reshape(&shape)
    }

    pub fn permute(self, order: &[usize]) -> Self {
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        Self::record(&[self], |graph, x| graph.permute(x[0], order), move |_, g| [g.permute(&inverse)])
    }

    /// `len` positions along `axis`, from `start` on, `step` apart.
    pub fn slice(self, axis: usize, start: u64, step: u64, len: u64) -> Self {
        let rule = move |_, g: Var| {
            let shape = self.shape();
            if step == 1 || len <= 1 {
                return [g.pad(axis, start, shape[axis].exact() - start - len, 0.0)];
            }
            let window =
                Window { axis, count: len, taps: 1, num: step, den: 1, dilation: 1, pad: -(start as i64) };
            let mut with_tap = g.shape();
            with_tap.push(Extent::ONE);
            [g.wide().reshape(&with_tap).fold(&[window], &shape)]
        };
        let slice = Self::record(&[self], |graph, x| graph.slice(x[0], axis, start, step as i64, len), rule);
        if step == 1 || len <= 1 {
            tape::with(|tape| tape.pieces.insert(slice, Piece { whole: self, axis, start }));
        }
        slice
    }

    pub fn flip(self, axis: usize) -> Self {
        let len = self.shape()[axis].exact();
        let last = len.saturating_sub(1);
        Self::record(&[self], |graph, x| graph.slice(x[0], axis, last, -1, len), move |_, g| [g.flip(axis)])
    }

    /// The 0-d `fill` gets no gradient.
    pub fn pad(self, axis: usize, before: u64, after: u64, fill: impl Term) -> Self {
        let (fill, len) = (fill.beside(self).node(), self.shape()[axis].exact());
        let rule = move |_, g: Var| [g.slice(axis, before, 1, len)];
        Self::record(&[self], |graph, x| graph.pad(x[0], axis, before, after, fill), rule)
    }

    pub fn concat(parts: &[Var], axis: usize) -> Self {
        let lens: Vec<u64> = parts.iter().map(|part| part.shape()[axis].exact()).collect();
        Self::record(parts, |graph, x| graph.concat(x, axis), move |_, g| g.split(axis, &lens))
    }

    /// Consecutive slices of these lengths.
    pub fn split(self, axis: usize, lens: &[u64]) -> Vec<Self> {
        let starts = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
        starts.zip(lens).map(|(start, &len)| self.slice(axis, start, 1, len)).collect()
    }

    /// The taps of `windows`, on new last axes. Those outside read the 0-d `fill`.
    pub fn unfold(self, windows: &[Window], fill: impl Term) -> Self {
        let (fill, saved) = (fill.beside(self).node(), windows.to_vec());
        let rule = move |_, g: Var| [g.wide().fold(&saved, &self.shape())];
        Self::record(&[self], |graph, x| graph.unfold(x[0], windows, fill), rule)
    }

    /// Adds the taps of `windows` back onto a tensor of `shape`.
    pub fn fold(self, windows: &[Window], shape: &[Extent]) -> Self {
        let saved = windows.to_vec();
        Self::record(
            &[self],
            |graph, x| graph.fold(x[0], windows, shape),
            move |_, g| [g.unfold(&saved, 0.0)],
        )
    }

    /// From each line along `axis`, the element that an i64 names, or 0 if there is none. `positions` has
    /// extent 1 there, and along the other axes both are broadcast.
    pub fn gather(self, axis: usize, positions: Var) -> Self {
        self.nearest(axis, positions).when(positions.is_below(self.shape()[axis]), 0)
    }

    /// The same, but a position outside the line takes the nearer end, with no gradient.
    pub fn nearest(self, axis: usize, positions: Var) -> Self {
        let (extent, at) = (self.shape()[axis], positions.node());
        let rule = move |_, g: Var| [g.when(positions.one_hot(axis, extent), 0)];
        Self::record(&[self], |graph, x| graph.gather(x[0], axis, at), rule)
    }

    /// Whether this i64 is a position on an axis of that extent.
    pub fn is_below(self, extent: Extent) -> Self {
        self.ge(0) & self.lt(extent.exact() as i64)
    }

    /// For each position along `axis`, whether this i64, which has extent 1 there, names it.
    pub fn one_hot(self, axis: usize, extent: Extent) -> Self {
        self.when(self.is_below(extent), -1).marks(axis, extent)
    }

    /// The same for an i64 that is a position or -1.
    pub fn marks(self, axis: usize, extent: Extent) -> Self {
        let (dtype, mut shape) = (index_dtype(extent), self.shape());
        shape[axis] = extent;
        Self::iota(dtype, &shape, axis).eq(self.cast(dtype))
    }

    /// Reduces `axes` and keeps them with extent 1. Only sums, products and extremes come with a gradient. The operation
    /// that uses another reduction gives its own, by `with_gradient`.
    pub fn reduce(self, reduction: Reduction, axes: &[usize]) -> Self {
        if ![Reduction::SUM, Reduction::PROD, Reduction::MAX, Reduction::MIN].contains(&reduction) {
            let (x, refusal) = (self.node(), "the gradient of this reduction is not supported");
            return Self::leaf(|graph| graph.reduce(reduction, &[x], axes)).refusing_gradient(self, refusal);
        }
        let saved = axes.to_vec();
        let rule = move |y, g| [self.reduction_gradient(reduction, &saved, y, g).broadcast(&self.shape())];
        Self::record(&[self], |graph, x| graph.reduce(reduction, x, axes), rule)
    }

    /// The least of `positions` where `ARG_MAX` or `ARG_MIN` finds its value.
    pub fn locate(self, reduction: Reduction, positions: Var, axes: &[usize]) -> Self {
        let operands = [self.node(), positions.node()];
        Self::leaf(|graph| graph.reduce(reduction, &operands, axes))
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::SUM, axes)
    }

    /// The running results along `axis`. Only those of `SUM` come with a gradient.
    pub fn scan(self, reduction: Reduction, axis: usize) -> Self {
        if reduction != Reduction::SUM {
            return Self::scan_of(reduction, [self], axis);
        }
        let rule = move |_, g: Var| [g.flip(axis).scan(reduction, axis).flip(axis)];
        Self::record(&[self], |graph, x| graph.scan(reduction, x, axis), rule)
    }

    /// The same for a reduction of several operands, with no gradient.
    pub fn scan_of<const N: usize>(reduction: Reduction, operands: [Var; N], axis: usize) -> Self {
        let operands = operands.map(Var::node);
        Self::leaf(|graph| graph.scan(reduction, &operands, axis))
    }

    /// The sum over the count. [`Self::moments`] is for where the variance is wanted too.
    pub fn mean(self, axes: &[usize]) -> Self {
        self.sum(axes) / self.size_of(axes)
    }

    /// The number of positions along `axes`, in this value's dtype.
    pub fn size_of(self, axes: &[usize]) -> Self {
        let shape = self.shape();
        Self::size(axes.iter().map(|&axis| shape[axis]).product(), self.dtype())
    }

    /// Undoes a broadcast from `shape`. A sum of half values stays wide.
    pub fn sum_to(self, shape: &[Extent]) -> Self {
        let full = self.shape();
        if full[..] == *shape {
            return self;
        }
        let added = full.len() - shape.len();
        let axes: Vec<usize> = (0..full.len())
            .filter(|&axis| full[axis] != axis.checked_sub(added).map_or(Extent::ONE, |i| shape[i]))
            .collect();
        if axes.is_empty() { self } else { self.wide().sum(&axes) }.reshape(shape)
    }

    fn reduction_gradient(self, reduction: Reduction, axes: &[usize], y: Var, g: Var) -> Var {
        if reduction == Reduction::SUM || reduction == Reduction::PROD && axes.is_empty() {
            g
        } else if reduction == Reduction::PROD {
            g * self.product_of_others(axes)
        } else {
            let ties = self.eq(y);
            let count = ties.cast(index_dtype(self.count())).sum(axes).max(1);
            (g / count.cast(g.dtype())).when(ties, 0.0)
        }
    }

    /// At each position, the product of the other values along `axes`, with no division by zero.
    fn product_of_others(self, axes: &[usize]) -> Var {
        let is_zero = self.eq(0);
        let nonzero = self.unless(is_zero, 1.0);
        let others = nonzero.reduce(Reduction::PROD, axes) / nonzero;
        let flags = is_zero.cast(index_dtype(self.count()));
        let other_zeros = flags.sum(axes) - flags;
        // A lone other zero stays a factor, which keeps the second derivative right.
        let zeros = self.when(is_zero, 0.0);
        let lone_zero = (zeros.sum(axes) - zeros).when(other_zeros.eq(1), 0.0);
        others.when(other_zeros.eq(0), others.when(others.abs().lt(f64::INFINITY), 0.0) * lone_zero)
    }
}
