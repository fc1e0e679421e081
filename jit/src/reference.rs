//! The reference interpreter as a device.

use std::ptr;
use std::time::Duration;

use hotfuse_ir::Scalar;
use hotfuse_ir::loops::Program;
use hotfuse_ir::reference::{Array, evaluate_with_checks};
use hotfuse_ir::target::Target;

use crate::backend::{Bindings, Codegen, Executor, Memory, Timer};
use crate::call::{Shaped, Traced};
use crate::host::vec_with_room;
use crate::plan::{Code, CompiledPlan};
use crate::{Error, Geometry, Result};

/// Host memory, and nothing to compile.
pub(crate) struct Reference;

pub(crate) fn no_kernels() -> Error {
    Error::Device("the reference device interprets a program, and has no kernels: use cpu or cuda".into())
}

impl Codegen for Reference {
    fn model(&self) -> &str {
        "reference interpreter"
    }

    fn target(&self) -> Option<Target> {
        None
    }

    fn compile(&self, _: &Program) -> Result<Code> {
        Err(no_kernels())
    }
}

impl Executor for Reference {
    unsafe fn run(&self, _: &CompiledPlan, _: &Bindings<'_>) -> Result<()> {
        Err(no_kernels())
    }
}

impl Memory for Reference {}

impl Timer for Reference {
    fn copy_time(&self, _: usize) -> Result<Duration> {
        Err(no_kernels())
    }
}

/// Reads every input before it writes any output, so they may overlap in any way.
///
/// # Safety
/// As for [`Engine::run`](crate::Engine::run).
pub(crate) unsafe fn run(shaped: &Shaped, bindings: &Bindings<'_>) -> Result<()> {
    let read = |(geometry, &address): (&Geometry, &usize)| {
        let mut bytes = vec_with_room(geometry.bytes())?;
        // SAFETY: the caller vouches for the tensor, and `gather` fills the room that was reserved.
        unsafe {
            geometry.gather(address, bytes.as_mut_ptr());
            bytes.set_len(geometry.bytes());
        }
        Ok(Array::from_bytes(geometry.dtype(), &geometry.graph_shape(), bytes))
    };
    let inputs: Vec<Array> = shaped.inputs.iter().zip(bindings.inputs).map(read).collect::<Result<_>>()?;
    let scalars =
        shaped.scalars.iter().zip(bindings.scalars).map(|(&dtype, &bits)| Scalar::from_bits(dtype, bits));
    let Traced { graph, outputs: nodes, .. } = &shaped.program.traced;
    let (results, fault) = evaluate_with_checks(graph, &inputs, &scalars.collect::<Vec<_>>(), nodes)
        .map_err(|error| Error::OutOfMemory { memory: "host", bytes: error.bytes })?;

    for ((result, geometry), &address) in results.iter().zip(&shaped.outputs).zip(bindings.outputs) {
        let (size, mut values) = (geometry.element_bytes(), result.scalars());
        geometry.for_each_offset(|offset| {
            let bits = values.next().map_or(0, Scalar::bits).to_le_bytes();
            // SAFETY: this is an element of the output, for which the caller vouches.
            unsafe {
                ptr::copy_nonoverlapping(bits.as_ptr(), address.wrapping_add_signed(offset) as *mut u8, size)
            };
        });
    }
    bindings.outcome(fault)
}
