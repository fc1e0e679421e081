//! A host's own memory, borrowed as a tensor.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use hotfuse_jit::Geometry;

use crate::error::ensure;
use crate::{Element, Result, Spec};

/// A borrowed slice as a tensor on the CPU. Calls read and write it where it lies.
///
/// A mutable view is like a [`Cell`]: it stays on its thread, and one call may take it both as an input
/// and as an output.
///
/// ```
/// # #[cfg(feature = "cpu")] {
/// let mut data = [1.0_f32, -2.0, 3.0, -4.0];
/// let x = hotfuse::View::new_mut(&mut data, [2, 2])?;
/// hotfuse::fuse(|[x]| x * 2.0).call_into([&x], [&x])?;
/// assert_eq!(data, [2.0, -4.0, 6.0, -8.0]);
/// # }
/// # Ok::<(), hotfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a> {
    pub(super) address: usize,
    pub(super) geometry: Geometry,
    /// The addresses that are all borrowed.
    pub(super) bounds: Range<usize>,
    pub(super) access: Access,
    pub(super) borrow: PhantomData<&'a Cell<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    ReadWrite,
}

impl<'a> View<'a> {
    /// A row-major input. The slice must have exactly the shape's elements.
    pub fn new<T: Element>(data: &'a [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::dense(data.as_ptr(), data.len(), shape.as_ref(), Access::Read)
    }

    /// A row-major input or output.
    pub fn new_mut<T: Element>(data: &'a mut [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::dense(data.as_mut_ptr(), data.len(), shape.as_ref(), Access::ReadWrite)
    }

    /// A row-major output. A call that succeeds has initialised every element of the view that it got.
    pub fn uninit<T: Element>(data: &'a mut [MaybeUninit<T>], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::dense(data.as_mut_ptr().cast::<T>(), data.len(), shape.as_ref(), Access::Write)
    }

    fn dense<T: Element>(start: *const T, count: usize, shape: &[usize], access: Access) -> Result<Self> {
        let geometry = holding(T::DTYPE, count, shape)?;
        let address = start.expose_provenance();
        Ok(Self {
            address,
            bounds: address..address + geometry.bytes(),
            geometry,
            access,
            borrow: PhantomData,
        })
    }

    /// Another view of the same slice, whose first element is `offset` elements from this one's. Strides
    /// count elements, and may be zero or negative. Every element must lie in the slice.
    pub fn as_strided(
        &self,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: isize,
    ) -> Result<Self> {
        let geometry = Geometry::new(self.geometry.dtype(), shape.as_ref(), strides.as_ref())?;
        let address = locate(&geometry, self.address, offset, &self.bounds)?;
        Ok(Self { address, geometry, ..self.clone() })
    }

    /// Its dtype, shape and strides.
    pub fn spec(&self) -> Spec {
        Spec::of(self.geometry.clone())
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({})", self.geometry)
    }
}

/// A row-major geometry that has exactly `count` elements.
pub(super) fn holding(dtype: crate::DType, count: usize, shape: &[usize]) -> Result<Geometry> {
    let geometry = Geometry::dense(dtype.to_ir(), shape)?;
    ensure!(
        geometry.len() == count,
        Shape,
        "the shape {shape:?} has {} elements, but there are {count}",
        geometry.len()
    );
    Ok(geometry)
}

/// The address `offset` elements from `origin`, if a tensor there lies within `bounds`.
pub(super) fn locate(
    geometry: &Geometry,
    origin: usize,
    offset: isize,
    bounds: &Range<usize>,
) -> Result<usize> {
    if geometry.is_empty() {
        return Ok(origin);
    }
    let (size, span) = (geometry.element_bytes() as i128, geometry.span());
    let address = origin as i128 + offset as i128 * size;
    let element = |byte: isize| (address + byte as i128 - bounds.start as i128) / size;
    let (first, end, count) = (element(span.start), element(span.end), bounds.len() as i128 / size);
    ensure!(
        first >= 0 && end <= count,
        Shape,
        "a view of {geometry} reaches elements {first}..{end} of memory that has {count}"
    );
    Ok(address as usize)
}
