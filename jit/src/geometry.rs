//! A tensor's dtype, shape and strides, checked once so that address arithmetic cannot overflow.

use std::fmt;
use std::ops::Range;

use hotfuse_ir::DType;
use hotfuse_ir::graph::Shape;
use hotfuse_ir::problem::Layout;
use smallvec::SmallVec;

use crate::{Error, Result};

/// The most axes of a tensor.
pub const MAX_AXES: usize = 8;
/// The most elements of a tensor, and the longest distance between two of them.
pub const MAX_ELEMENTS: u64 = 1 << 40;

/// Where a tensor's elements lie, relative to the one whose coordinates are all zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    dtype: DType,
    shape: SmallVec<[usize; 6]>,
    strides: SmallVec<[isize; 6]>,
    span: Range<isize>,
}

impl Geometry {
    /// A tensor with these strides, which count elements.
    pub fn new(dtype: DType, shape: &[usize], strides: &[isize]) -> Result<Self> {
        check_shape(shape)?;
        if shape.len() != strides.len() {
            return Err(Error::Argument(format!(
                "the shape {shape:?} has {} axes, but there are {} strides",
                shape.len(),
                strides.len()
            )));
        }
        let (mut low, mut high) = (0_i128, 1_i128);
        for (&extent, &stride) in shape.iter().zip(strides) {
            let reach = (extent.max(1) as i128 - 1) * stride as i128;
            low += reach.min(0);
            high += reach.max(0);
        }
        let size = i128::from(dtype.bytes());
        if high - low > MAX_ELEMENTS.into() || isize::try_from((high - low) * size).is_err() {
            return Err(Error::Limit(format!(
                "the shape {shape:?} with strides {strides:?} passes the limit of 2^40 elements"
            )));
        }
        let span = if shape.contains(&0) { 0..0 } else { (low * size) as isize..(high * size) as isize };
        Ok(Self { dtype, shape: SmallVec::from_slice(shape), strides: SmallVec::from_slice(strides), span })
    }

    /// A row-major tensor.
    pub fn dense(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::in_order(dtype, shape, 0..shape.len())
    }

    /// A dense tensor with its axes in this order, from the outermost to the innermost.
    pub fn in_order(
        dtype: DType,
        shape: &[usize],
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Self> {
        check_shape(shape)?;
        let mut strides = SmallVec::<[isize; MAX_AXES]>::from_elem(0, shape.len());
        let mut stride = 1_isize;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1) as isize);
        }
        Self::new(dtype, shape, &strides)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The strides, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The byte offsets of the lowest element and of the end of the highest.
    pub fn span(&self) -> Range<isize> {
        self.span.clone()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// The size of the elements when they are dense.
    pub fn bytes(&self) -> usize {
        self.len() * self.element_bytes()
    }

    /// The size of one element.
    pub fn element_bytes(&self) -> usize {
        self.dtype.bytes() as usize
    }

    /// The extent and stride of each axis along which there is more than one element.
    pub fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(extent, _)| extent > 1)
    }

    /// Whether the elements are dense and in row-major order.
    pub fn is_row_major(&self) -> bool {
        let next =
            |expected: isize, (extent, stride)| (stride == expected).then_some(stride * extent as isize);
        self.is_empty() || self.long_axes().rev().try_fold(1, next).is_some()
    }

    /// Whether both have the same elements at the same offsets.
    pub fn coincides_with(&self, other: &Self) -> bool {
        // One loop over a few axes is quicker than two calls to compare memory.
        let mut axes = self.shape.iter().zip(&self.strides).zip(other.shape.iter().zip(&other.strides));
        self.dtype == other.dtype
            && self.shape.len() == other.shape.len()
            && axes.all(|(mine, theirs)| {
                mine.0 == theirs.0 && (mine.1 == theirs.1 || *mine.0 == 1 || self.is_empty())
            })
    }

    /// Whether two elements may share an address. Axes that interleave count as doing so.
    pub fn may_overlap_itself(&self) -> bool {
        let mut axes: SmallVec<[_; MAX_AXES]> = self.long_axes().collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride.unsigned_abs());
        let widen = |reach: usize, &(extent, stride): &(usize, isize)| {
            (stride.unsigned_abs() > reach).then(|| reach + (extent - 1) * stride.unsigned_abs())
        };
        !self.is_empty() && axes.iter().try_fold(0, widen).is_none()
    }

    /// The axes from the outermost in memory to the innermost. Those whose strides say nothing, being
    /// broadcast or of extent 1, keep their places.
    pub fn axis_order(&self) -> SmallVec<[usize; MAX_AXES]> {
        let telling = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] != 0;
        let mut order: SmallVec<[usize; MAX_AXES]> = (0..self.shape.len()).collect();
        let mut sorted: SmallVec<[usize; MAX_AXES]> = order.iter().copied().filter(telling).collect();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        for (place, axis) in (0..self.shape.len()).filter(telling).zip(sorted) {
            order[place] = axis;
        }
        order
    }

    /// The first axis that is longer than 1, if it is the outermost in memory or is broadcast. No other stride then
    /// has to change with its extent.
    pub fn leading_axis(&self) -> Option<usize> {
        let axis = self.shape.iter().position(|&extent| extent > 1).filter(|_| !self.is_empty())?;
        let (stride, span) =
            (usize::try_from(self.strides[axis]).ok()?, self.span.len() / self.element_bytes());
        (stride == 0 || span <= self.shape[axis] * stride).then_some(axis)
    }

    /// Calls `visit` with each element's byte offset, in row-major order.
    pub fn for_each_offset(&self, mut visit: impl FnMut(isize)) {
        let size = self.element_bytes() as isize;
        let mut axes: SmallVec<[_; MAX_AXES]> =
            self.long_axes().map(|(extent, stride)| (0, extent, stride * size)).collect();
        let mut offset = 0;
        for _ in 0..self.len() {
            visit(offset);
            for (position, extent, stride) in axes.iter_mut().rev() {
                *position += 1;
                offset += *stride;
                if position < extent {
                    break;
                }
                offset -= *stride * *extent as isize;
                *position = 0;
            }
        }
    }

    /// Copies the elements of a tensor in the host's memory, in row-major order.
    ///
    /// # Safety
    /// The tensor at `from` must be readable, and `to` must have room for [`bytes`](Self::bytes) elsewhere.
    pub unsafe fn gather(&self, from: usize, mut to: *mut u8) {
        let size = self.element_bytes();
        self.for_each_offset(|offset| {
            // SAFETY: the caller's promise.
            unsafe {
                to.copy_from_nonoverlapping(from.wrapping_add_signed(offset) as *const u8, size);
                to = to.add(size);
            }
        });
    }

    /// The shape as the graph has it.
    pub fn graph_shape(&self) -> Shape {
        self.shape.iter().map(|&extent| extent as u64).collect()
    }

    /// The layout as the planner has it.
    pub fn layout(&self) -> Layout {
        // The stride of an axis of extent 1 is unchecked, and may be anything.
        let stride = |(&extent, &stride): (&usize, &isize)| if extent > 1 { stride as i64 } else { 0 };
        Layout { strides: self.shape.iter().zip(&self.strides).map(stride).collect(), misalignment: 0 }
    }
}

fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_AXES {
        return Err(Error::Limit(format!("a tensor has {} axes, and the limit is {MAX_AXES}", shape.len())));
    }
    let count = shape.iter().fold(1_u64, |count, &extent| count.saturating_mul(extent.max(1) as u64));
    if count > MAX_ELEMENTS.min(isize::MAX as u64 / 8) {
        return Err(Error::Limit(format!("the shape {shape:?} passes the limit of 2^40 elements")));
    }
    Ok(())
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())?;
        if !self.is_row_major() {
            write!(f, " with strides {:?}", self.strides())?;
        }
        Ok(())
    }
}
