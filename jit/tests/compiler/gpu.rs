//! Compiles launches with NVRTC, and runs them on a real GPU.

use std::sync::{Arc, LazyLock, Mutex};

use hotfuse_ir::launch::Launch;
use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Target;
use hotfuse_jit::Error;
use hotfuse_jit::backend::{Bindings, Codegen, Executor, Memory as _};
use hotfuse_jit::cuda::nvrtc::Nvrtc;
use hotfuse_jit::cuda::{CudaBackend, emit};
use hotfuse_jit::plan::CompiledPlan;

use crate::memory::{Memory, Region};

static NVRTC: LazyLock<Arc<Nvrtc>> = LazyLock::new(|| Nvrtc::find(None).unwrap());
static GPU: LazyLock<CudaBackend> = LazyLock::new(|| CudaBackend::new(0, None, Arc::default()).unwrap());
static CHECKING: Mutex<()> = Mutex::new(());

/// Panics with the compiler's log unless the program compiles for this compute capability.
pub fn assert_compiles(program: &Program, arch: u32) {
    let image =
        NVRTC.compile(&emit::source(program), arch).unwrap_or_else(|error| panic!("sm_{arch}: {error}"));
    assert!(image.bytes.starts_with(b"\x7fELF"), "sm_{arch}: NVRTC made no cubin");
}

pub fn target() -> Target {
    GPU.target().unwrap()
}

/// Runs the launches in order, on a copy of memory that has their scratch, and copies it back.
pub fn run(launches: &[Launch], memory: &mut Memory) -> Result<(), String> {
    try_run(launches, memory).map_err(|error| format!("device error: {error}"))
}

fn try_run(launches: &[Launch], memory: &mut Memory) -> hotfuse_jit::Result<()> {
    let codes = launches.iter().map(|launch| GPU.compile(&launch.program).map(Arc::new));
    let mut plan = CompiledPlan::default();
    plan.extend(launches, &codes.collect::<Result<Vec<_>, _>>()?);
    let arena = GPU.allocate(memory.bytes.len())?;
    let start = arena.address();
    let addresses =
        |regions: &[Region]| regions.iter().map(|region| start + region.origin).collect::<Vec<_>>();
    let (inputs, outputs) = (addresses(&memory.inputs), addresses(&memory.outputs));
    let scalars: Vec<u64> = memory.params.iter().map(|param| param.bits()).collect();
    let scratch = Some((start + memory.scratch, plan.scratch_bytes));
    let bindings =
        Bindings { inputs: &inputs, outputs: &outputs, scalars: &scalars, scratch, ..Bindings::default() };
    // The device has one record of faults.
    let has_checks = launches.iter().any(|launch| !launch.program.checks.is_empty());
    let _alone = has_checks.then(|| CHECKING.lock());
    // SAFETY: the arena is this call's own, and holds every region as the launches were made for.
    unsafe {
        GPU.upload(&memory.bytes, start)?;
        GPU.run(&plan, &bindings)?;
        GPU.download(start, memory.bytes.as_mut_ptr(), memory.bytes.len())?;
    }
    if has_checks && let Err(Error::Data(fault)) = GPU.take_fault() {
        memory.fault = Some(fault);
    }
    Ok(())
}
