//! Functions whose numbers of inputs and outputs are in their types.

use std::ops::Deref;

use smallvec::SmallVec;

use super::DynFunction;
use crate::{Args, Device, Expr, Result, Tensor};

/// Makes a fused function of a closure, which takes an array of expressions and returns one or an array.
///
/// The closure runs for each new combination of dtypes, shapes and strides, except that one run serves a range of
/// batch sizes if it does not read that size. So what it builds should depend only on its inputs. A number that changes
/// between calls belongs among those.
///
/// ```
/// use hotfuse::{Device, Tensor};
///
/// let step = hotfuse::fuse(|[weight, gradient, rate]| weight - gradient * rate);
/// let device = Device::reference()?;
/// let weight = Tensor::from_slice(&device, &[1.0_f32, 2.0], [2])?;
/// let gradient = Tensor::from_slice(&device, &[4.0_f32, -4.0], [2])?;
/// let [updated] = step.call((&weight, &gradient, 0.25))?;
/// assert_eq!(updated.to_vec::<f32>()?, [0.0, 3.0]);
/// # Ok::<(), hotfuse::Error>(())
/// ```
pub fn fuse<const I: usize, const O: usize, R: Outputs<O>>(
    body: impl Fn([Expr; I]) -> R + Send + Sync + 'static,
) -> Function<I, O> {
    let body =
        move |inputs: &[Expr]| Ok(body(std::array::from_fn(|index| inputs[index])).into_outputs().into());
    Function(DynFunction::define(Some(I), Vec::new(), Vec::new(), Box::new(body)))
}

/// What the closure of [`fuse`] returns: one expression, or an array of `N`.
///
/// Only this crate implements it.
pub trait Outputs<const N: usize>: Sealed {
    #[doc(hidden)]
    fn into_outputs(self) -> [Expr; N];
}

pub trait Sealed {}

impl Sealed for Expr {}

impl<const N: usize> Sealed for [Expr; N] {}

impl Outputs<1> for Expr {
    fn into_outputs(self) -> [Expr; 1] {
        [self]
    }
}

impl<const N: usize> Outputs<N> for [Expr; N] {
    fn into_outputs(self) -> [Expr; N] {
        self
    }
}

/// A fused function of `I` inputs and `O` outputs, made by [`fuse`]. It dereferences to a [`DynFunction`],
/// which can also prepare and explain.
#[derive(Clone, Debug)]
pub struct Function<const I: usize, const O: usize>(DynFunction);

impl<const I: usize, const O: usize> Function<I, O> {
    /// As [`DynFunction::call`].
    pub fn call<'a>(&self, inputs: impl Args<'a, I>) -> Result<[Tensor; O]> {
        let mut outputs = SmallVec::<[Tensor; 4]>::new();
        self.0.call_allocating(&inputs.into_args(), &mut outputs)?;
        let mut outputs = outputs.drain(..);
        Ok(std::array::from_fn(|_| outputs.next().expect("the closure returns O outputs")))
    }

    /// As [`DynFunction::call_into`].
    pub fn call_into<'a>(&self, inputs: impl Args<'a, I>, outputs: impl Args<'a, O>) -> Result<()> {
        self.0.call_into(&inputs.into_args(), &outputs.into_args())
    }

    /// As [`DynFunction::on`].
    pub fn on(&self, device: &Device) -> Self {
        Self(self.0.on(device))
    }
}

impl<const I: usize, const O: usize> Deref for Function<I, O> {
    type Target = DynFunction;

    fn deref(&self) -> &DynFunction {
        &self.0
    }
}

impl<const I: usize, const O: usize> From<Function<I, O>> for DynFunction {
    fn from(function: Function<I, O>) -> Self {
        function.0
    }
}
