//! The listing of what each pass of the compiler made.

use hotfuse_ir::launch::{Arg, Launch};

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
    /// The loops that each launch is lowered to.
    Loops,
}

impl Explanation {
    /// The compiler's own listing of a stage.
    pub fn listing(&self, stage: Stage) -> String {
        let launches = self.launches.iter().map(|info| &info.launch);
        let parts: Vec<_> = match stage {
            Stage::Graph => vec![self.problem.to_string()],
            Stage::Kernels => self.kernels.iter().map(ToString::to_string).collect(),
            Stage::Schedules => launches.map(|launch| format!("{}\n", launch.schedule)).collect(),
            Stage::Loops => launches.map(loops).collect(),
        };
        parts.join("\n")
    }
}

/// A launch's grid, what its parameters are bound to, and its program.
fn loops(Launch { program, blocks, buffers, args, .. }: &Launch) -> String {
    let buffers = buffers.iter().enumerate().map(|(number, slot)| format!(", buffer{number} = {slot}"));
    let args = args.iter().enumerate().map(|(number, arg)| match arg {
        Arg::Fixed(value) => format!(", arg{number} = {value}"),
        Arg::Param(scalar) => format!(", arg{number} = scalar{scalar}"),
    });
    format!(
        "{blocks} blocks of {} lanes{}\n{program}",
        program.lanes,
        buffers.chain(args).collect::<String>()
    )
}
