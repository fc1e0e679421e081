//! Reads at positions that are data, which every lookup and Python's indexing by tensors come down to.

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::keys::{Keys, are_few};
use super::ramps::{Ramp, are_distinct};
use crate::Result;
use crate::error::ensure;
use crate::trace::{Extent, Shape, Var};

/// Indices along one axis, which have been checked.
#[derive(Clone, Copy)]
pub(super) struct Places {
    /// As i64.
    pub at: Var,
    /// False, and a fault, where an index names no position.
    pub exists: Var,
}

impl Places {
    /// Indices from 0 up to `extent`. The message's `{}` stand for a bad one and for the extent.
    pub fn checked(indices: Var, extent: Extent, message: &str) -> Self {
        let (at, count) = (indices.cast(DType::I64), Var::size(extent, DType::I64));
        if is_surely_below(at, extent) {
            return Self { at, exists: Var::constant(Scalar::bool(true), &at.shape()) };
        }
        let exists = at.ge(0) & at.lt(count);
        Self { at, exists: exists.checked(exists, message, at, count) }
    }

    pub fn from_start(indices: Var, extent: Extent) -> Self {
        Self::checked(indices, extent, OUT_OF_RANGE)
    }

    /// A negative index counts from the end.
    pub fn from_either_end(indices: Var, extent: Extent) -> Self {
        let (at, count) = (indices.cast(DType::I64), Var::size(extent, DType::I64));
        if is_surely_below(at, extent) {
            return Self::from_start(at, extent);
        }
        let exists = at.ge(-count) & at.lt(count);
        Self { at: (at + count).when(at.lt(0), at), exists: exists.checked(exists, OUT_OF_RANGE, at, count) }
    }

    /// Whether each line of `values` has one that goes somewhere for each of `len` positions.
    pub fn are_all(self, values: Var, axis: usize, len: u64) -> bool {
        self.exists.range().0 == 1 && values.shape()[axis] == len
    }

    /// The same places in another shape.
    pub fn map(self, view: impl Fn(Var) -> Var) -> Self {
        Self { at: view(self.at), exists: view(self.exists) }
    }

    /// The places in two neighbouring axes as places in their product. The second has this extent.
    pub fn then(self, inner: Self, extent: Extent) -> Self {
        Self { at: self.at * Var::size(extent, DType::I64) + inner.at, exists: self.exists & inner.exists }
    }
}

fn is_surely_below(indices: Var, extent: Extent) -> bool {
    let (low, high) = indices.range();
    low >= 0 && extent > high.unsigned_abs()
}

const OUT_OF_RANGE: &str = "index {} is out of range for a length of {}";

/// Refuses indices that are not i32 or i64, and any for an axis with no positions.
pub(super) fn require_indices(indices: Var, source: Var, extent: Extent) -> Result<()> {
    ensure!(
        matches!(indices.dtype(), DType::I32 | DType::I64),
        DType,
        "indices must be i32 or i64, not {indices}"
    );
    ensure!(extent > 0 || indices.is_empty(), Shape, "{source} has no positions for the indices {indices}");
    Ok(())
}

/// A shape with this many axes of extent 1 before it, and that many after it.
pub(super) fn surrounded(before: usize, shape: &[Extent], after: usize) -> Shape {
    let ones = |count| std::iter::repeat_n(Extent::ONE, count);
    ones(before).chain(shape.iter().copied()).chain(ones(after)).collect()
}

/// The whole slices of `source` that some places name along `axis`. The places' axes stand in for that one.
pub(super) fn slices_at(source: Var, axis: usize, places: Places) -> Var {
    let (shape, mut lined_up) = (places.at.shape(), source.shape());
    lined_up.insert_many(axis, surrounded(shape.len(), &[], 0));
    let own = axis + shape.len();
    if let Some(ramp) = Ramp::of(places.at, lined_up[own]) {
        lined_up.remove(own);
        lined_up[axis + ramp.along] = shape[ramp.along];
        let slices = ramp.slices(source, axis).reshape(&lined_up);
        lined_up[axis..own].copy_from_slice(&shape);
        return slices.broadcast(&lined_up);
    }
    slices_beside(source.reshape(&lined_up), own, places)
}

/// The same where `source` has the places' axes just before `axis`, each with their extent or with 1.
pub(super) fn slices_beside(source: Var, axis: usize, places: Places) -> Var {
    let shape = surrounded(axis - places.at.rank(), &places.at.shape(), source.rank() - axis);
    elements_at(source, axis, places.map(|x| x.reshape(&shape)))
}

/// From each line along `axis`, the element at its place, without that axis. The places have extent 1 there, and along
/// the other axes both are broadcast. One that does not exist gives NaN, or 0 if the dtype has none.
pub(super) fn elements_at(source: Var, axis: usize, Places { at, exists }: Places) -> Var {
    let places = Places { at, exists };
    let taken = source
        .nearest(axis, at)
        .with_fallible_gradient([source], move |g| Ok([returned(g, source, axis, places)?]));
    let missing = if source.dtype().is_float() { f64::NAN } else { 0.0 };
    taken.when(exists, missing).without_axis(axis)
}

/// From each line of `source` along `axis`, the elements that the same line of some places names.
pub(super) fn along(source: Var, axis: usize, places: Places) -> Var {
    elements_at(source.with_axis(axis), axis + 1, places.map(|x| x.with_axis(axis + 1)))
}

/// The gradient by its source of [`elements_at`], in a shape that the source broadcasts to.
fn returned(g: Var, source: Var, axis: usize, places: Places) -> Result<Var> {
    let (shape, read) = (source.shape(), g.shape());
    // The reads that differ only along these axes share a line.
    let (sharing, mut order): (Vec<usize>, Vec<usize>) =
        (0..shape.len()).partition(|&other| other == axis || shape[other] == 1);
    let count: Extent = sharing.iter().map(|&other| read[other]).product();
    let lines = order.iter().map(|&other| places.at.shape()[other]).product();
    if g.is_empty() || are_few(count, shape[axis], source.count(), lines) {
        return Ok(g.when(places.at.one_hot(axis, shape[axis]), 0));
    }
    let line = order.partition_point(|&other| other < axis);
    let others = order.clone();
    order.splice(line..line, sharing.iter().copied());
    let lined_up = |x: Var| {
        let mut full = x.shape();
        sharing.iter().for_each(|&other| full[other] = read[other]);
        let mut merged: Shape = others.iter().map(|&other| full[other]).collect();
        merged.insert(line, count);
        x.broadcast(&full).permute(&order).reshape(&merged)
    };
    Ok(sums_at(lined_up(g), line, places.map(lined_up), shape[axis].exact(), source.dtype())?.reshape(&shape))
}

/// The adjoint of [`along`]: lines of `len` places, each with the sum of the floats that go there. They are for a tensor of `dtype`.
pub(super) fn sums_at(values: Var, axis: usize, places: Places, len: u64, dtype: DType) -> Result<Var> {
    let keys = Keys::new(places.at, places.exists, axis, len);
    let sums = if are_distinct(places.at, axis, len.into()) && !keys.suit_comparing(values) {
        let (shape, terms) = (keys.of_places(values), (values.wide() + 0.0).cast(dtype));
        if places.are_all(values, axis, len) {
            Var::placed(&shape, terms, axis, places.at)
        } else {
            let zeros = Var::constant(Scalar::int(dtype, 0), &shape);
            zeros.put(terms, places.exists, &[(axis, places.at)], Collisions::Agree)
        }
    } else if keys.are_rare(values) && keys.merge_plainly(ScalarOp::Add, dtype) {
        keys.in_turn(Reduction::SUM, values.wide())
    } else if dtype.is_half() && (keys.are_rare(values) || keys.are_scarce(values)) {
        keys.scarce_totals(Reduction::SUM, values.wide(), dtype)?
    } else {
        keys.totals(Reduction::SUM, values.wide())?
    };
    Ok(sums.with_gradient([values], move |g| [along(g, axis, places).when(places.exists, 0)]))
}

/// Indices without the copies that `expand` has made of their lines along `axis`.
pub(super) fn unexpanded(indices: Var, axis: usize) -> Var {
    let core = indices.unbroadcast();
    let mut shape = if core.rank() == 0 { surrounded(indices.rank(), &[], 0) } else { core.shape() };
    shape[axis] = indices.shape()[axis];
    core.broadcast(&shape)
}
