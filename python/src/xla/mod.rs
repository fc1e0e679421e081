//! Prepared calls as custom calls of XLA's.
//!
//! An executable names its program by a digest, and may outlive all that Python knows of it. So programs are kept
//! until the process ends, and one that another process has compiled either finds the very same program or fails.

mod ffi;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{PoisonError, RwLock};
use std::{iter, ptr};

use hotfuse::{DeviceId, OnFault, RunOptions, Spec, Stream};
use pyo3::prelude::*;

use self::ffi::{Buffer, CallFrame, Status};
use crate::arguments::Few;
use crate::error::{catching, guarded};
use crate::function::{Prepared, open};

const SCRATCH_ALIGNMENT: usize = 256;

/// One program, with row-major tensors and no run-time scalars.
struct Program {
    /// For the CPU, or for each GPU.
    calls: Vec<hotfuse::Prepared>,
    on_fault: OnFault,
    /// The size of the last result. XLA promises it no alignment, so it has room for that.
    scratch_bytes: usize,
}

static PROGRAMS: RwLock<BTreeMap<Vec<u8>, &'static Program>> = RwLock::new(BTreeMap::new());

fn find(digest: &[u8]) -> Option<&'static Program> {
    PROGRAMS.read().unwrap_or_else(PoisonError::into_inner).get(digest).copied()
}

/// The bytes of scratch memory that the program of this digest takes, if it has been added.
#[pyfunction]
fn xla_scratch_bytes(digest: &str) -> Option<usize> {
    find(digest.as_bytes()).map(|program| program.scratch_bytes)
}

/// Lets executables run these calls. With `reports`, a GPU keeps a fault for `take_fault`, and does not assert.
#[pyfunction]
fn xla_add(digest: &str, calls: Vec<PyRef<'_, Prepared>>, reports: bool) -> usize {
    let calls: Vec<_> = calls.iter().map(|call| call.0.clone()).collect();
    let needed = calls.iter().map(hotfuse::Prepared::scratch_bytes).max().unwrap_or(0);
    let program = Program {
        calls,
        on_fault: if reports { OnFault::Report } else { OnFault::Assert },
        scratch_bytes: if needed > 0 { needed + SCRATCH_ALIGNMENT } else { 0 },
    };
    let mut programs = PROGRAMS.write().unwrap_or_else(PoisonError::into_inner);
    programs.entry(digest.into()).or_insert_with(|| Box::leak(Box::new(program))).scratch_bytes
}

/// Raises the fault that a GPU has kept, if there is one.
#[pyfunction]
fn take_fault(device: &str) -> PyResult<()> {
    guarded(|| open(device)?.take_fault())
}

/// A capsule with the handler for the CPU, or else for GPUs.
#[pyfunction]
fn xla_handler(py: Python<'_>, is_gpu: bool) -> PyResult<Bound<'_, PyAny>> {
    let handler = if is_gpu { handle::<true> } else { handle::<false> };
    // SAFETY: a function is never null, and needs no destructor.
    unsafe {
        Bound::from_owned_ptr_or_err(py, pyo3::ffi::PyCapsule_New(handler as *mut c_void, ptr::null(), None))
    }
}

extern "C" fn handle<const IS_GPU: bool>(frame: &CallFrame) -> Status {
    if frame.describe_handler() {
        return ptr::null_mut();
    }
    let gpu = match IS_GPU.then(|| frame.gpu()).transpose() {
        Ok(gpu) => gpu,
        Err(status) => return status,
    };
    match catching(|| run(frame, gpu)).and_then(|outcome| outcome) {
        Ok(()) => ptr::null_mut(),
        Err(message) => frame.error(&format!("hotfuse: {message}")),
    }
}

fn run(frame: &CallFrame, gpu: Option<(usize, *mut c_void)>) -> Result<(), String> {
    let program = frame.text("program").and_then(find).ok_or(
        "this executable has a fused function that was not lowered in this process: lower it here too, with the \
         same version of hotfuse",
    )?;
    let is_here = |call: &&hotfuse::Prepared| match call.device().id() {
        DeviceId::Cuda(ordinal) => gpu.is_some_and(|gpu| gpu.0 == ordinal),
        _ => gpu.is_none(),
    };
    let call = program.calls.iter().find(is_here).ok_or("the function was not prepared for this device")?;

    let (operands, mut results, mut options) = (frame.operands(), frame.results(), RunOptions::new());
    if program.scratch_bytes > 0 {
        let (scratch, outputs) = results.split_last().ok_or("the call has no scratch memory")?;
        let skipped = scratch.data.align_offset(SCRATCH_ALIGNMENT);
        let bytes = scratch.shape().iter().product::<i64>() as usize;
        options = options.scratch(scratch.data.wrapping_add(skipped), bytes.saturating_sub(skipped));
        results = outputs;
    }
    require_alike("operand", call.inputs(), operands)?;
    require_alike("result", call.outputs(), results)?;
    if let Some((_, stream)) = gpu {
        // SAFETY: XLA works in the primary context, and its stream outlasts the call.
        options = options.stream(unsafe { Stream::from_raw(stream) }).on_fault(program.on_fault);
    }
    let sources: Few<_> = operands.iter().map(|buffer| buffer.data.cast_const()).collect();
    let targets: Few<_> = results.iter().map(|buffer| buffer.data).collect();
    // SAFETY: the buffers are on this device and as prepared, since the lowering asks for row-major ones. XLA keeps
    // them for this call alone, in its stream's order.
    unsafe { call.run_raw(&sources, &[], &targets, &options) }.map_err(|error| error.to_string())
}

fn require_alike(role: &str, specs: &[Spec], buffers: &[&Buffer]) -> Result<(), String> {
    let is_alike = |(spec, buffer): (&Spec, &&Buffer)| {
        let shape = spec.shape().iter().map(|&extent| extent as i64);
        buffer.dtype() == Some(spec.dtype()) && shape.eq(buffer.shape().iter().copied())
    };
    if specs.len() == buffers.len() && iter::zip(specs, buffers).all(is_alike) {
        return Ok(());
    }
    let given: Vec<_> = buffers.iter().map(|buffer| (buffer.dtype(), buffer.shape())).collect();
    Err(format!("the {role}s were prepared as {specs:?}, but are {given:?}"))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(xla_scratch_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(xla_add, module)?)?;
    module.add_function(wrap_pyfunction!(take_fault, module)?)?;
    module.add_function(wrap_pyfunction!(xla_handler, module)?)
}
