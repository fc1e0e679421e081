//! What a device is to the planner: a target, and a compiler of programs.

use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Target;

use crate::Result;
use crate::plan::Code;

/// Turns programs into a device's code.
pub trait Codegen {
    /// The model's name, under which tuning results are stored.
    fn model(&self) -> &str;

    /// What to plan for. The reference interpreter has no plans.
    fn target(&self) -> Option<Target>;

    /// Compiles a program, or loads it from the disk cache.
    fn compile(&self, program: &Program) -> Result<Code>;

    /// Frees the code of dropped kernels, where that had to wait. It may wait for the device.
    fn collect(&self) {}
}
