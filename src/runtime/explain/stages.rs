//! The listing of what each pass of the compiler made.

use hotfuse_compiler::lower::{self, Extents};
use hotfuse_compiler::online_softmax;
use hotfuse_compiler::plan::{self, PlannedKernel};
use hotfuse_ir::launch::{self, Arg, Launch};
use hotfuse_jit::sync;

use super::Explanation;

/// A form that a function takes on its way to [source](Explanation::source).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The traced graph of primitives.
    Graph,
    /// The kernels that it is fused into.
    Kernels,
    /// How each launch is mapped on to the device.
    Schedules,
    /// The kernels that those schedules call for: with split reductions in two, and softmax's passes merged.
    Decomposed,
    /// The loops that each launch is lowered to.
    Loops,
    /// The same, with each reduction across threads built from shuffles, shared memory and barriers.
    Collectives,
}

impl Explanation {
    /// The compiler's own listing of a stage.
    pub fn listing(&self, stage: Stage) -> String {
        let (launches, kernels) = (self.launches.iter().map(|info| &info.launch), self.kernels.iter());
        let (target, size) = (&self.target, self.sizes.value());
        let parts: Vec<_> = sync::with_room(|| match stage {
            Stage::Graph => vec![self.problem.to_string()],
            Stage::Kernels => kernels.map(|planned| planned.at(size).to_string()).collect(),
            Stage::Schedules => launches.map(|launch| format!("{}\n", launch.schedule)).collect(),
            Stage::Decomposed => kernels
                .flat_map(|planned| {
                    let (kernel, schedule) = (planned.at(size), &planned.schedule);
                    let merged = online_softmax::merge_passes(&kernel, schedule, &target.capabilities());
                    lower::split(&merged, schedule, target)
                })
                .map(|(kernel, states)| {
                    let note = |&(buffer, count): &(usize, u64)| {
                        format!(
                            "  each of {count} blocks has its own part of {}\n",
                            kernel.buffers[buffer].slot
                        )
                    };
                    kernel.to_string() + &states.iter().map(note).collect::<String>()
                })
                .collect(),
            Stage::Loops => {
                let lowered = |planned: &PlannedKernel| {
                    let alone = plan::loops(&planned.kernel, &planned.schedule, target, Extents::Inner);
                    planned.for_members(alone, target)
                };
                let mut launches: Vec<_> = kernels.flat_map(lowered).collect();
                launch::resize(&mut launches, size);
                launches.iter().map(loops).collect()
            }
            Stage::Collectives => launches.map(loops).collect(),
        });
        parts.join("\n")
    }
}

/// A launch's grid, what its parameters are bound to for its first member, and its program.
fn loops(Launch { program, blocks, buffers, args, .. }: &Launch) -> String {
    let buffers = buffers[..program.buffers.len()]
        .iter()
        .enumerate()
        .map(|(number, slot)| format!(", buffer{number} = {slot}"));
    let args = args[..program.args.len()].iter().enumerate().map(|(number, arg)| match arg {
        Arg::Fixed(value) => format!(", arg{number} = {value}"),
        Arg::Param(scalar) => format!(", arg{number} = scalar{scalar}"),
    });
    format!(
        "{blocks} blocks of {} lanes{}\n{program}",
        program.lanes,
        buffers.chain(args).collect::<String>()
    )
}
