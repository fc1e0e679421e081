//! Runs launches as the CPU back end's machine code.

use hotfuse_ir::launch::Launch;
use hotfuse_ir::target::Target;
use hotfuse_jit::cpu::codegen;
use memmap2::MmapMut;

use crate::interpret;
use crate::memory::Memory;

/// The kinds of CPU that this machine can stand for.
pub fn targets() -> Vec<Target> {
    let runs = |target: &Target| target.alignment() <= codegen::widest_vector();
    super::plan::CPUS.into_iter().filter(runs).collect()
}

pub fn run(launches: &[Launch], target: &Target, memory: &mut Memory) -> Result<(), String> {
    let Target::Cpu(cpu) = target else { unreachable!("{target:?} is not a CPU") };
    interpret::run(launches, target, &mut memory.clone())?;
    let mut arena = MmapMut::map_anon(memory.bytes.len()).unwrap();
    arena.copy_from_slice(&memory.bytes);
    for launch in launches {
        let code = codegen::compile(&launch.program, cpu).map_err(|error| format!("no code: {error}"))?;
        if code.vector_bytes() != cpu.vector_bytes {
            return Err("widening refused the code".into());
        }
        let mut workspace = MmapMut::map_anon(code.workspace_bytes().max(1)).unwrap();
        workspace.fill(0x7f);
        let start = arena.as_mut_ptr() as u64;
        let pointers = memory.regions(launch).into_iter().map(|region| start + region.origin as u64);
        let args: Vec<u64> = pointers.chain(memory.args(launch)).collect();
        // SAFETY: the interpreter has found every access of these launches in bounds, one thread runs
        // them all, and mappings are aligned to pages.
        let fault = unsafe { code.run(args.as_ptr(), workspace.as_mut_ptr(), 0..launch.blocks) };
        memory.fault = memory.fault.take().or(fault);
    }
    memory.bytes.copy_from_slice(&arena);
    Ok(())
}
