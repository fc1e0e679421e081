//! Plans: the launches of one call, first as an outline and then with their code.

use std::sync::Arc;

use hotfuse_ir::kernel::{Buffer, Kernel};
use hotfuse_ir::launch::{Arg, Launch, Slot};
use hotfuse_ir::loops::{Program, Stmt};
use hotfuse_ir::lower::Extents;
use hotfuse_ir::partition::{Cut, partition};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::backend::Code;
use crate::call::CPU_ALIGNS_FROM;
use crate::schedule;

/// The instructions of a block that takes a CPU some milliseconds at the least, and perhaps a hundred.
const LONG_BLOCK: u64 = 1 << 27;

/// Launches that are ready to run, in order.
#[derive(Default)]
pub struct Plan {
    /// The launches.
    pub steps: Vec<Step>,
    /// The scratch memory that a run needs.
    pub scratch_bytes: usize,
}

/// What a run needs of a [`Launch`].
pub struct Step {
    /// The code, which this keeps loaded.
    pub code: Arc<Code>,
    /// The number of blocks.
    pub blocks: u64,
    /// The lanes of a block.
    pub lanes: u32,
    /// The memory behind each pointer.
    pub buffers: Vec<Slot>,
    /// The value of each argument.
    pub args: Vec<Arg>,
    /// The bytes that it reads and writes.
    pub bytes: u64,
    /// A rough count of its scalar instructions.
    pub work: u64,
}

impl Plan {
    /// Adds launches, each with the code of its program.
    pub fn extend(&mut self, launches: &[Launch], codes: &[Arc<Code>]) {
        for (launch, code) in launches.iter().zip(codes) {
            self.scratch_bytes = self.scratch_bytes.max(launch.scratch_bytes as usize);
            self.steps.push(Step {
                code: code.clone(),
                blocks: launch.blocks,
                lanes: launch.program.lanes,
                buffers: launch.buffers.clone(),
                args: launch.args.clone(),
                bytes: launch.bytes_read.saturating_add(launch.bytes_written),
                work: launch.work,
            });
        }
    }
}

/// A plan before anything is compiled.
pub struct Outline {
    /// Each kernel, with its launches.
    pub kernels: Vec<(Kernel, Vec<Launch>)>,
    /// Why values go through memory.
    pub cuts: Vec<Cut>,
}

impl Outline {
    /// Plans with the schedules that `choose` gives.
    pub fn new(problem: &Problem, target: &Target, choose: impl Fn(&Kernel) -> Schedule) -> Self {
        let partition = partition(problem, &schedule::limits(target));
        let lower = |kernel| {
            let launches = launches(&kernel, &choose(&kernel), target, Extents::Inner);
            (kernel, launches)
        };
        Self { kernels: partition.kernels.into_iter().map(lower).collect(), cuts: partition.cuts }
    }
}

/// The launches of a kernel, which rely on no more alignment than a run checks.
pub(crate) fn launches(kernel: &Kernel, chosen: &Schedule, target: &Target, extents: Extents) -> Vec<Launch> {
    let may_stream = |slot: Slot| {
        let bytes = |buffer: &Buffer| buffer.span.end.abs_diff(buffer.span.start) * buffer.dtype.bytes();
        let mut own = kernel.buffers.iter().filter(|buffer| buffer.slot == slot);
        matches!(slot, Slot::Scratch(_)) || own.all(|buffer| bytes(buffer) >= CPU_ALIGNS_FROM as u64)
    };
    let mut launches = schedule::launches(kernel, chosen, target, extents);
    for Launch { program, buffers, work, blocks, .. } in &mut launches {
        program.stoppable = matches!(target, Target::Cpu(_)) && *work / (*blocks).max(1) > LONG_BLOCK;
        Stmt::walk(&mut program.body, &mut |stmt| {
            if let Stmt::Store(store) = stmt {
                store.streams = store.streams && may_stream(buffers[store.to.buffer]);
            }
        });
    }
    launches
}

/// A program as CUDA source or as Cranelift IR.
pub fn source(program: &Program, target: &Target) -> String {
    match target {
        Target::Gpu(_) => crate::cuda::emit::source(program),
        #[cfg(feature = "cpu")]
        Target::Cpu(cpu) => crate::cpu::codegen::clif(program, cpu),
        #[cfg(not(feature = "cpu"))]
        Target::Cpu(_) => "; this build has no `cpu` feature\n".into(),
    }
}
