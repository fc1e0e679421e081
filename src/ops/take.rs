//! Reads at positions that are data, which every lookup and Python's indexing by tensors come down to.

use hotfuse_ir::DType;

use crate::Result;
use crate::error::ensure;
use crate::trace::{Extent, Shape, Var};

/// A gradient compares each index with each position of its line. That is in proportion to the data while a line
/// has at most this many positions, or this many indices.
const FEW: u64 = 32;
/// The comparisons that cost too little to matter.
const NEGLIGIBLE: u64 = 1 << 22;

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
        let exists = at.ge(0) & at.lt(count);
        Self { at, exists: exists.checked(exists, message, at, count) }
    }

    pub fn from_start(indices: Var, extent: Extent) -> Self {
        Self::checked(indices, extent, OUT_OF_RANGE)
    }

    /// A negative index counts from the end.
    pub fn from_either_end(indices: Var, extent: Extent) -> Self {
        let (at, count) = (indices.cast(DType::I64), Var::size(extent, DType::I64));
        let exists = at.ge(-count) & at.lt(count);
        Self { at: (at + count).when(at.lt(0), at), exists: exists.checked(exists, OUT_OF_RANGE, at, count) }
    }

    /// The places in two neighbouring axes as places in their product. The second has this extent.
    pub fn then(self, inner: Self, extent: Extent) -> Self {
        Self { at: self.at * Var::size(extent, DType::I64) + inner.at, exists: self.exists & inner.exists }
    }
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
    let shape = places.at.shape();
    let [at, exists] =
        [places.at, places.exists].map(|x| x.reshape(&surrounded(axis, &shape, source.rank() - axis)));
    let mut lined_up = source.shape();
    lined_up.insert_many(axis, surrounded(shape.len(), &[], 0));
    elements_at(source.reshape(&lined_up), axis + shape.len(), Places { at, exists })
}

/// From each line along `axis`, the element at its place, without that axis. The places have extent 1 there, and along
/// the other axes both are broadcast. One that does not exist gives NaN, or 0 if the dtype has none.
pub(super) fn elements_at(source: Var, axis: usize, Places { at, exists }: Places) -> Var {
    let (shape, len) = (source.shape(), source.shape()[axis]);
    let source = source.with_fallible_gradient([source], move |g| {
        let sharing = shape.iter().zip(at.shape()).filter(|&(&own, _)| own == 1).map(|(_, extent)| extent);
        let (indices, elements): (Extent, Extent) = (sharing.product(), shape.iter().copied().product());
        ensure!(
            len <= FEW || indices <= FEW || indices * elements <= NEGLIGIBLE,
            Unsupported,
            "the gradient of {indices} reads from a line of {len} is not supported: it is a scatter, and without \
             one, a large tensor can have at most {FEW} reads from each line, or lines of at most {FEW}"
        );
        Ok([g])
    });
    let missing = if source.dtype().is_float() { f64::NAN } else { 0.0 };
    let taken = source.nearest(axis, at).when(exists, missing);
    let mut shape = taken.shape();
    shape.remove(axis);
    taken.reshape(&shape)
}
