//! Prints a program through the emitter of its target.

use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Target;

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
