//! Runs a call on tensors and views: checks where they are, locks them, and hands over their addresses.

use hotfuse_jit::backend::{Bindings, OnFault};
use hotfuse_jit::call::Call;

use super::arg::{Few, Source};
use super::tensor::Locks;
use super::view::Access;
use crate::error::{bail, ensure};
use crate::{Arg, Device, Result, Tensor};

/// Where a call's results go.
#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    /// To the caller's tensors and views.
    Supplied(&'a [Arg<'a>]),
    /// To tensors that nothing else has yet.
    Fresh(&'a [Tensor]),
}

/// What a run is told besides its arguments.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub on_fault: OnFault,
    /// The key of its random draws, in place of the device's next.
    pub key: Option<u64>,
}

impl Manner {
    pub const USUAL: Self = Self { on_fault: OnFault::Report, key: None };
}

/// Whether a call takes the key of its random draws, after this many scalars of the user's.
pub(super) fn takes_key(call: &Call, scalars: usize) -> bool {
    call.shaped.scalars.len() > scalars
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
    Manner { on_fault, key }: Manner,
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
    if takes_key(call, scalars.len()) {
        scalars.push(key.unwrap_or_else(|| device.next_key()));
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
    let bindings =
        Bindings { inputs: &sources, outputs: &targets, scalars: &scalars, on_fault, ..Bindings::default() };
    // SAFETY: each address is that of a tensor or view of the call's geometry, in this device's memory.
    // Tensors are locked, and a GPU's are only ever used on its own stream. Views are borrowed, mutable
    // ones by this thread alone, and the host finishes a call before it returns.
    Ok(unsafe { device.engine().run(call, &bindings) }?)
}

impl Arg<'_> {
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
