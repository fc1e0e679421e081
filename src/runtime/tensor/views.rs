//! Views of a tensor, which share its memory.

use hotfuse_jit::Geometry;

use super::Tensor;
use crate::Result;
use crate::error::{bail, ensure};
use crate::runtime::view::{holding, locate};

impl Tensor {
    /// A view whose first element is `offset` elements from this tensor's. Strides count elements, and may
    /// be zero or negative. Every element must lie in the memory that was first allocated.
    pub fn as_strided(
        &self,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: isize,
    ) -> Result<Self> {
        let geometry = Geometry::new(self.geometry.dtype(), shape.as_ref(), strides.as_ref())?;
        let address = locate(&geometry, self.address, offset, &self.storage.bounds())?;
        Ok(Self { storage: self.storage.clone(), address, geometry })
    }

    /// A view whose axis `i` is this tensor's axis `order[i]`.
    pub fn permute(&self, order: impl AsRef<[usize]>) -> Result<Self> {
        let (order, rank) = (order.as_ref(), self.shape().len());
        let complete = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(complete, Shape, "{order:?} is not an order of the axes of {}", self.geometry);
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape()[axis]).collect();
        let strides: Vec<isize> = order.iter().map(|&axis| self.strides()[axis]).collect();
        self.as_strided(shape, strides, 0)
    }

    /// A view of `length` positions along an axis, from `start` on.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        match shape.get_mut(axis) {
            Some(extent) if start.checked_add(length).is_some_and(|end| end <= *extent) => *extent = length,
            _ => {
                bail!(Shape, "{} has no {length} positions from {start} on along axis {axis}", self.geometry)
            }
        }
        // It can wrap only for an empty view, whose offset is ignored.
        self.as_strided(shape, self.strides(), self.strides()[axis].wrapping_mul(start as isize))
    }

    /// A view of a row-major tensor's elements in another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let geometry = &self.geometry;
        ensure!(
            geometry.is_row_major(),
            Shape,
            "{geometry} is not row-major: copy it first, or reshape it inside the function"
        );
        let reshaped = holding(self.dtype(), geometry.len(), shape.as_ref())?;
        self.as_strided(reshaped.shape(), reshaped.strides(), 0)
    }

    /// A view that repeats the tensor along new leading axes and along those of extent 1.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let mut strides = vec![0; shape.len()];
        let mut fits = shape.len() >= self.shape().len();
        let old = self.shape().iter().zip(self.strides()).rev();
        for ((&extent, stride), (&old_extent, &old_stride)) in shape.iter().zip(&mut strides).rev().zip(old) {
            fits &= old_extent == extent || old_extent == 1;
            *stride = if old_extent == extent { old_stride } else { 0 };
        }
        ensure!(fits, Shape, "{} does not broadcast to {shape:?}", self.geometry);
        self.as_strided(shape, strides, 0)
    }
}
