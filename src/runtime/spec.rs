//! An argument's description: all that planning needs of it.

use std::fmt;

use hotfuse_jit::Geometry;
use hotfuse_jit::call::{Operand, Reach, for_each_meeting};

use crate::error::ensure;
use crate::{DType, Result};

/// A tensor's dtype, shape and strides, or a run-time scalar's dtype.
#[derive(Clone, PartialEq, Eq)]
pub struct Spec {
    /// That of a 0-d tensor, for a scalar.
    geometry: Geometry,
    scalar: bool,
}

impl Spec {
    /// A row-major tensor.
    pub fn tensor(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::of(Geometry::dense(dtype.to_ir(), shape.as_ref())?))
    }

    /// The same tensor with these strides, which count elements and may be zero or negative.
    pub fn with_strides(self, strides: impl AsRef<[isize]>) -> Result<Self> {
        ensure!(!self.scalar, Argument, "a run-time scalar has no strides");
        Ok(Self::of(Geometry::new(self.geometry.dtype(), self.shape(), strides.as_ref())?))
    }

    /// A run-time scalar of this dtype's category: `Bool`, `I64` or `F64`.
    pub fn scalar(dtype: DType) -> Self {
        let dtype = match dtype {
            DType::Bool => DType::Bool,
            _ if dtype.is_float() => DType::F64,
            _ => DType::I64,
        };
        Self {
            geometry: Geometry::dense(dtype.to_ir(), &[]).expect("no axes are within every limit"),
            scalar: true,
        }
    }

    /// The dtype.
    pub fn dtype(&self) -> DType {
        DType::from_ir(self.geometry.dtype())
    }

    /// The extents. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        self.geometry.strides()
    }

    /// The size of the elements when they are dense, as those of an output that hotfuse lays out are.
    pub fn bytes(&self) -> usize {
        self.geometry.bytes()
    }

    /// Whether this is a run-time scalar.
    pub fn is_scalar(&self) -> bool {
        self.scalar
    }

    /// Whether a tensor of this layout at `address` may share a byte with another. It errs only towards yes.
    pub fn may_overlap(&self, address: usize, other: &Self, other_address: usize) -> bool {
        self.geometry.may_meet(address, &other.geometry, other_address)
    }

    /// The first of some tensors that is written and may share a byte with another, and the first such other. Each
    /// comes with its address, and whether it is written.
    #[doc(hidden)]
    pub fn first_overlap(tensors: &[(&Self, usize, bool)]) -> Option<(usize, usize)> {
        let reach = |number: usize| {
            let (spec, address, is_written) = tensors[number];
            Reach { address, geometry: &spec.geometry, is_written }
        };
        let mut first = None;
        for_each_meeting(tensors.len(), reach, |a, b| {
            first = first.into_iter().chain([if tensors[a].2 { (a, b) } else { (b, a) }]).min();
        });
        first
    }

    pub(crate) fn of(geometry: Geometry) -> Self {
        Self { geometry, scalar: false }
    }

    pub(crate) fn operand(&self) -> Operand<'_> {
        if self.scalar { Operand::Scalar(self.geometry.dtype()) } else { Operand::Tensor(&self.geometry) }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operand().fmt(f)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spec({self})")
    }
}
