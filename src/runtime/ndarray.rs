//! `ndarray`'s arrays as views, with their strides.

use std::marker::PhantomData;

use hotfuse_jit::Geometry;
use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::view::Access;
use crate::{Element, Result, View};

impl<'a> View<'a> {
    /// An input.
    pub fn from_array<T: Element, D: Dimension>(array: ArrayView<'a, T, D>) -> Result<Self> {
        let whole = array.as_slice_memory_order().is_some();
        Self::strided(array.as_ptr(), array.shape(), array.strides(), whole, Access::Read)
    }

    /// An input or an output.
    pub fn from_array_mut<T: Element, D: Dimension>(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let whole = array.as_slice_memory_order().is_some();
        Self::strided(array.as_mut_ptr(), array.shape(), array.strides(), whole, Access::ReadWrite)
    }

    fn strided<T: Element>(
        first: *const T,
        shape: &[usize],
        strides: &[isize],
        whole: bool,
        access: Access,
    ) -> Result<Self> {
        let geometry = Geometry::new(T::DTYPE.to_ir(), shape, strides)?;
        let address = first.expose_provenance();
        // The gaps of an array are not borrowed, so no other view may be made of one that has any.
        let span = if whole { geometry.span() } else { 0..0 };
        let bounds = address.wrapping_add_signed(span.start)..address.wrapping_add_signed(span.end);
        Ok(Self { address, geometry, bounds, access, borrow: PhantomData })
    }
}
