//! Compiles for aarch64, whatever this machine is.

use std::sync::OnceLock;

use hotfuse_ir::loops::Program;

use super::super::isa::Isa;
use super::super::{select_instructions, translate};

/// Fails if Cranelift lacks an instruction for the program, or would call a library instead.
pub fn check_compiles(program: &Program) {
    static ARM: OnceLock<Isa> = OnceLock::new();
    let builder = || cranelift_codegen::isa::lookup_by_name("aarch64-unknown-linux-gnu").unwrap();
    let isa = ARM.get_or_init(|| Isa::new(builder()).unwrap());
    select_instructions(translate(program, isa.features, false).unwrap().0, isa, false).unwrap();
}
