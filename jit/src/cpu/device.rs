//! The CPU as a back end: compiles with Cranelift, runs plans, and times a copy.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use hotfuse_ir::loops::Program;
use hotfuse_ir::target::{Cpu, Target};

use super::codegen;
use super::crew::{BYTES_A_NANO, Crew, NANOS_A_THREAD};
use super::run::{self, Kernel};
use super::spare::{SCRATCH, with_spare};
use super::threads::{Order, Threads};
use crate::backend::{Bindings, Codegen, Executor, Memory, Timer};
use crate::host::HostBuffer;
use crate::plan::{Code, CompiledPlan};
use crate::sync::Once;
use crate::{Counters, Result, Settings};

/// The host's processor.
pub struct CpuBackend {
    cpu: Cpu,
    model: Once<String>,
    threads: Threads,
    counters: Arc<Counters>,
}

impl CpuBackend {
    /// The host, within the settings.
    pub fn new(settings: &Settings, counters: Arc<Counters>) -> Self {
        let vector_bytes = codegen::widest_vector().min(settings.cpu_vector_bytes);
        let cpu = Cpu { vector_bytes, threads: settings.threads as u32 };
        Self { cpu, model: Once::new(), threads: Threads::new(settings.threads), counters }
    }
}

impl Codegen for CpuBackend {
    fn model(&self) -> &str {
        self.model.get_or_init(super::model)
    }

    fn target(&self) -> Option<Target> {
        Some(Target::Cpu(self.cpu))
    }

    fn compile(&self, program: &Program) -> Result<Code> {
        let code = codegen::compile(program, &self.cpu)?;
        self.counters.compiled.add(1);
        Ok(Code {
            spilled_bytes: 0,
            registers: 0,
            loaded: Box::new(Kernel { code, counters: self.counters.clone() }),
        })
    }
}

impl Executor for CpuBackend {
    unsafe fn run(&self, plan: &CompiledPlan, bindings: &Bindings<'_>) -> Result<()> {
        let crew = Crew { threads: &self.threads, openmp: bindings.openmp, order: Order::Forwards };
        // SAFETY: the caller's promise, and the scratch is the caller's or this call's alone.
        let run = |scratch| unsafe { run::plan(crew, plan, bindings, scratch) };
        match bindings.scratch_for(plan) {
            Some(scratch) => run(scratch),
            None => with_spare(&SCRATCH, plan.scratch_bytes, run)?,
        }
    }
}

impl Memory for CpuBackend {}

impl Timer for CpuBackend {
    fn copy_time(&self, bytes: usize) -> Result<Duration> {
        const LINE: usize = 64;

        let lines = (bytes / 2).div_ceil(LINE).max(1);
        let (source, destination) = (HostBuffer::new(lines * LINE)?, HostBuffer::new(lines * LINE)?);
        let (from, to) = (source.address(), destination.address());
        // SAFETY: the buffer is ours, and has this size. Untouched pages would all be one page.
        unsafe { ptr::write_bytes(from as *mut u8, 1, lines * LINE) };

        let memory_copy = |range: Range<u64>| {
            let (start, length) = (range.start as usize * LINE, (range.end - range.start) as usize * LINE);
            // SAFETY: the range is inside both buffers, and no other thread has it.
            unsafe { ptr::copy_nonoverlapping((from + start) as *const u8, (to + start) as *mut u8, length) }
        };
        let elementwise = |range: Range<u64>| {
            let (start, count) = (range.start as usize * LINE, (range.end - range.start) as usize * LINE / 4);
            // SAFETY: as above. The memory copy has run first, so both buffers are initialised.
            let (from, to) = unsafe {
                let from = slice::from_raw_parts((from + start) as *const u32, count);
                (from, slice::from_raw_parts_mut((to + start) as *mut u32, count))
            };
            to.iter_mut().zip(from).for_each(|(to, from)| *to = !from);
        };

        let threads = self.threads.count().min(1 + bytes / (BYTES_A_NANO * NANOS_A_THREAD) as usize);
        let time = |grain: usize, task: &(dyn Fn(Range<u64>) + Sync)| {
            self.time(1, &mut |_, _| {
                self.threads.run(threads, lines as u64, grain as u64, Order::Forwards, task);
                Ok(())
            })
        };
        // One piece a thread lets the C library choose streaming stores for a long copy.
        Ok(time(lines.div_ceil(threads), &memory_copy)?.min(time(1024, &elementwise)?))
    }
}
