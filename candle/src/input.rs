//! What a fused function takes.

use candle_core::{Tensor, Var};
use hotfuse::Scalar;

/// A [`Tensor`], a [`Var`] or a number. A number is a run-time scalar: a new value compiles nothing.
///
/// Only this crate implements it.
pub trait Input {
    #[doc(hidden)]
    fn value(&self) -> Value<&Tensor>;
}

/// An input, whose tensor is borrowed for a call or owned by a backward pass.
#[derive(Clone, Copy)]
pub enum Value<T> {
    Tensor(T),
    Scalar(Scalar),
}

impl<'a> Value<&'a Tensor> {
    #[inline]
    pub(crate) fn tensor(&self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = *self { Some(tensor) } else { None }
    }

    pub(crate) fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = *self { Some(scalar) } else { None }
    }

    pub(crate) fn owned(&self) -> Value<Tensor> {
        match *self {
            Self::Tensor(tensor) => Value::Tensor(tensor.clone()),
            Self::Scalar(scalar) => Value::Scalar(scalar),
        }
    }
}

impl Input for Value<Tensor> {
    #[inline]
    fn value(&self) -> Value<&Tensor> {
        match self {
            Self::Tensor(tensor) => tensor.value(),
            Self::Scalar(scalar) => scalar.value(),
        }
    }
}

impl Input for Tensor {
    #[inline]
    fn value(&self) -> Value<&Tensor> {
        Value::Tensor(self)
    }
}

impl Input for Var {
    #[inline]
    fn value(&self) -> Value<&Tensor> {
        self.as_tensor().value()
    }
}

impl<T: Input + ?Sized> Input for &T {
    #[inline]
    fn value(&self) -> Value<&Tensor> {
        T::value(self)
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Input for $number {
            #[inline]
            fn value(&self) -> Value<&Tensor> {
                Value::Scalar((*self).into())
            }
        }
    )+};
}

numbers!(Scalar, bool, i32, i64, f32, f64);
