//! The arguments of a call.

use hotfuse_jit::Geometry;
use hotfuse_jit::call::Operand;
use smallvec::SmallVec;

use super::view::Access;
use crate::error::bail;
use crate::{Result, Scalar, Spec, Tensor, View};

/// A list that stays on the stack for ordinary calls.
pub(super) type Few<T> = SmallVec<[T; 32]>;

/// One argument: a `&`[`Tensor`], a `&`[`View`], or a number as a run-time scalar, each through `into`.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(pub(super) Source<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Source<'a> {
    Tensor(&'a Tensor),
    View(&'a View<'a>),
    Scalar(Scalar),
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Source::Tensor(tensor))
    }
}

impl<'a, 'data: 'a> From<&'a View<'data>> for Arg<'a> {
    fn from(view: &'a View<'data>) -> Self {
        Self(Source::View(view))
    }
}

macro_rules! scalar_args {
    ($($number:ty),+) => {$(
        impl From<$number> for Arg<'_> {
            fn from(value: $number) -> Self {
                Self(Source::Scalar(Scalar::from(value)))
            }
        }
    )+};
}

scalar_args!(Scalar, bool, i32, i64, f32, f64);

/// `N` arguments: an array of one kind, such as `[&x, &g]`, or a tuple of any, such as `(&x, 0.5)`.
///
/// Only this crate implements it.
pub trait Args<'a, const N: usize>: Sealed {
    #[doc(hidden)]
    fn into_args(self) -> [Arg<'a>; N];
}

pub trait Sealed {}

impl<A, const N: usize> Sealed for [A; N] {}

impl<'a, A: Into<Arg<'a>>, const N: usize> Args<'a, N> for [A; N] {
    fn into_args(self) -> [Arg<'a>; N] {
        self.map(Into::into)
    }
}

macro_rules! tuple_args {
    ($($count:literal: $($name:ident)*;)+) => {$(
        impl<$($name),*> Sealed for ($($name,)*) {}

        impl<'a, $($name: Into<Arg<'a>>),*> Args<'a, $count> for ($($name,)*) {
            #[allow(non_snake_case)]
            fn into_args(self) -> [Arg<'a>; $count] {
                let ($($name,)*) = self;
                [$($name.into()),*]
            }
        }
    )+};
}

tuple_args! {
    0: ; 1: A; 2: A B; 3: A B C; 4: A B C D; 5: A B C D E; 6: A B C D E F; 7: A B C D E F G;
    8: A B C D E F G H; 9: A B C D E F G H I; 10: A B C D E F G H I J; 11: A B C D E F G H I J K;
    12: A B C D E F G H I J K L;
}

impl<'a> Arg<'a> {
    /// Its description.
    pub fn spec(&self) -> Spec {
        match self.0 {
            Source::Tensor(tensor) => tensor.spec(),
            Source::View(view) => view.spec(),
            Source::Scalar(scalar) => Spec::scalar(scalar.dtype()),
        }
    }

    pub(super) fn operand(&self) -> Operand<'a> {
        match self.0 {
            Source::Tensor(tensor) => Operand::Tensor(&tensor.geometry),
            Source::View(view) => Operand::Tensor(&view.geometry),
            Source::Scalar(scalar) => Operand::Scalar(scalar.dtype().to_ir()),
        }
    }

    /// Its geometry as the output of this number.
    pub(super) fn output(&self, index: usize) -> Result<&'a Geometry> {
        match self.0 {
            Source::Tensor(tensor) => Ok(&tensor.geometry),
            Source::View(view) if view.access != Access::Read => Ok(&view.geometry),
            Source::View(_) => {
                bail!(Argument, "output {index} is a read-only view: make it with View::new_mut")
            }
            Source::Scalar(_) => {
                bail!(Argument, "output {index} is a number, and must be a tensor or a view")
            }
        }
    }
}
