//! The arguments of a call, and running a call on them safely.

use hotfuse_jit::Geometry;
use hotfuse_jit::backend::Bindings;
use hotfuse_jit::call::{Call, Operand};
use smallvec::SmallVec;

use super::tensor::Locks;
use super::view::Access;
use crate::error::{bail, ensure};
use crate::{Device, Result, Scalar, Spec, Tensor, View};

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

    fn check_device(&self, device: &Device, role: &str, index: usize) -> Result<()> {
        match self.0 {
            Source::Tensor(tensor) if tensor.device() != device => {
                let other =
                    if tensor.device().id() == device.id() { "another device opened as " } else { "" };
                bail!(
                    Argument,
                    "{role} {index} is on {other}{}, but the call runs on {device}",
                    tensor.device()
                )
            }
            Source::View(_) if !device.is_host() => {
                bail!(
                    Argument,
                    "{role} {index} is a view of the host's memory, but the call runs on {device}"
                )
            }
            _ => Ok(()),
        }
    }
}

/// Where a call's results go.
#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    /// To the caller's tensors and views.
    Supplied(&'a [Arg<'a>]),
    /// To tensors that nothing else has yet.
    Fresh(&'a [Tensor]),
}

/// Runs a call, with its tensors locked.
///
/// # Safety
/// The call must be the device's, and its signature must be that of these inputs and outputs, each of
/// which has passed [`Arg::output`].
pub(super) unsafe fn run(
    device: &Device,
    call: &Call,
    inputs: &[Arg<'_>],
    outputs: Destination<'_>,
) -> Result<()> {
    let (mut sources, mut scalars, mut targets) = (Few::new(), Few::new(), Few::new());
    let mut locks = Locks::default();
    for (index, input) in inputs.iter().enumerate() {
        input.check_device(device, "input", index)?;
        match input.0 {
            Source::Tensor(tensor) => {
                locks.want_to_read(&tensor.storage);
                sources.push(tensor.address);
            }
            Source::View(view) => {
                ensure!(view.access != Access::Write, Argument, "input {index} is an uninitialised view");
                sources.push(view.address);
            }
            Source::Scalar(scalar) => scalars.push(scalar.to_ir().bits()),
        }
    }
    match outputs {
        Destination::Fresh(tensors) => targets.extend(tensors.iter().map(|tensor| tensor.address)),
        Destination::Supplied(outputs) => {
            for (index, output) in outputs.iter().enumerate() {
                output.check_device(device, "output", index)?;
                match output.0 {
                    Source::Tensor(tensor) => {
                        locks.want_to_write(&tensor.storage);
                        targets.push(tensor.address);
                    }
                    Source::View(view) => targets.push(view.address),
                    Source::Scalar(_) => {}
                }
            }
        }
    }
    locks.acquire();
    let bindings = Bindings { inputs: &sources, outputs: &targets, scalars: &scalars, ..Bindings::default() };
    // SAFETY: each address is that of a tensor or view of the call's geometry, in this device's memory.
    // Tensors are locked, and a GPU's are only ever used on its own stream. Views are borrowed, mutable
    // ones by this thread alone, and the host finishes a call before it returns.
    Ok(unsafe { device.engine().run(call, &bindings) }?)
}
