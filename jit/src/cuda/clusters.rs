//! Finds the largest cluster that works: a slice of a GPU may have no room for eight blocks side by side.

use std::ptr;
use std::sync::Arc;

use super::compiler::Compiler;
use super::driver::{Description, check};
use super::memory::Pool;
use super::module::Loader;
use super::sys;
use crate::Result;

/// The first NVRTC with `st.async`, by which the blocks of a cluster exchange their partial results.
const FIRST_NVRTC: (u32, u32) = (12, 1);

/// The driver answers only for a kernel.
const PROBE: &str = "extern \"C\" __global__ void __launch_bounds__(1024) probe() {}\n";

/// The most blocks in a cluster, even if each block takes a whole multiprocessor.
pub(super) fn largest(description: &Description, compiler: &Compiler, pool: &Arc<Pool>) -> Result<u32> {
    let gpu = &description.gpu;
    if gpu.max_cluster == 1 || gpu.arch < 90 || compiler.nvrtc.version() < FIRST_NVRTC {
        return Ok(1);
    }
    // The probe goes through the disk cache, but is not counted among the user's kernels.
    let Compiler { nvrtc, arch, disk, .. } = compiler;
    let uncounted =
        Compiler { nvrtc: nvrtc.clone(), arch: *arch, disk: disk.clone(), counters: Arc::default() };
    let mut probe =
        Arc::new(Loader::new(pool.clone(), Arc::default())).load(&uncounted.image(PROBE)?, "probe")?;
    probe.ask_for_shared(gpu.all_shared_bytes())?;

    let config = sys::CUlaunchConfig {
        gridDimX: gpu.max_cluster,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1024,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: gpu.all_shared_bytes(),
        hStream: pool.stream.raw(),
        attrs: ptr::null_mut(),
        numAttrs: 0,
    };
    let (_entered, mut blocks) = (pool.context.enter_relaxed()?, 0);
    // SAFETY: the context is current, the kernel is loaded, and the pointers are to locals.
    let status = unsafe { sys::cuOccupancyMaxPotentialClusterSize(&mut blocks, probe.function(), &config) };
    check(status, "tell the largest cluster")?;
    Ok(1 << (blocks as u32).clamp(1, gpu.max_cluster).ilog2())
}
