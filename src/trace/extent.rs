//! An extent as operations see it: a number that may be a multiple of the outer size.
//!
//! Whatever an operation learns of one narrows the sizes that the trace holds for. So an operation is right at every
//! size by construction: comparing keeps the sizes that give the same answer, and taking the plain number keeps one.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Product;
use std::ops::{Div, Mul};

use hotfuse_ir::graph::AsSizes;
use hotfuse_ir::size::{Outer, Size};
use hotfuse_jit::{MAX_AXES, MAX_ELEMENTS};
use smallvec::SmallVec;

use super::tape::{self, Var};
use crate::Result;
use crate::error::ensure;

/// The extent of an axis, or a product of extents.
#[derive(Clone, Copy)]
pub(crate) struct Extent(Size);

/// The extents of a tensor's axes.
pub(crate) type Shape = SmallVec<[Extent; 6]>;

impl Extent {
    pub const ONE: Self = Self(Size { value: 1, varies: false });

    /// The shape of an input, which may have the outer size along one axis.
    pub(super) fn declared(shape: &[usize], outer_axis: Option<usize>) -> Shape {
        let extent = |(axis, &value)| Self(Size { value: value as u64, varies: outer_axis == Some(axis) });
        shape.iter().enumerate().map(extent).collect()
    }

    /// The plain number. If it follows from the outer size, the trace then holds for the present one alone.
    pub fn exact(self) -> u64 {
        self.with(Self::ONE, |outer, size, _| {
            if size.varies {
                outer.pin();
            }
            size.value
        })
    }

    fn with<T>(self, other: Self, work: impl FnOnce(&mut Outer, Size, Size) -> T) -> T {
        match self.0.varies || other.0.varies {
            true => tape::with(|tape| work(&mut tape.graph.outer, self.0, other.0)),
            false => work(&mut Outer::default(), self.0, other.0),
        }
    }
}

/// Refuses a shape past the limits. Empty axes count as 1, since strides still multiply the others.
pub(crate) fn check_shape(shape: &[Extent]) -> Result<()> {
    let axes = shape.len();
    ensure!(axes <= MAX_AXES, Limit, "a tensor of {axes} axes is past the limit of {MAX_AXES}");
    let elements: Extent = shape.iter().map(|&extent| extent.max(Extent::ONE)).product();
    // Near the limits, a plan for a larger outer size might be refused where that for the call's own is not.
    let is_allowed = elements < MAX_ELEMENTS / 256 || elements.exact() <= MAX_ELEMENTS;
    ensure!(is_allowed, Limit, "the shape {shape:?} is past the limit of 2^40 elements");
    Ok(())
}

impl Var {
    pub fn shape(self) -> Shape {
        tape::with(|tape| tape.graph[tape.node(self)].sizes()).into_iter().map(Extent).collect()
    }

    /// The number of elements.
    pub fn count(self) -> Extent {
        self.shape().into_iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        tape::with(|tape| tape.graph[tape.node(self)].is_empty())
    }
}

impl From<u64> for Extent {
    fn from(value: u64) -> Self {
        Self(value.into())
    }
}

impl From<Extent> for Size {
    fn from(extent: Extent) -> Self {
        extent.0
    }
}

impl Ord for Extent {
    fn cmp(&self, other: &Self) -> Ordering {
        self.with(*other, Outer::compare)
    }
}

impl Eq for Extent {}

impl<T: Copy + Into<Extent>> PartialOrd<T> for Extent {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(self.cmp(&(*other).into()))
    }
}

impl<T: Copy + Into<Extent>> PartialEq<T> for Extent {
    fn eq(&self, other: &T) -> bool {
        self.cmp(&(*other).into()).is_eq()
    }
}

/// It saturates.
impl Mul for Extent {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self(self.with(other, Outer::multiply))
    }
}

impl Div for Extent {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self(self.with(other, Outer::divide))
    }
}

impl Product for Extent {
    fn product<I: Iterator<Item = Self>>(extents: I) -> Self {
        extents.fold(Self::ONE, Mul::mul)
    }
}

/// The present value, for the message of an error that ends the trace.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}
