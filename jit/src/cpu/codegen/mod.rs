//! Compiles a program to machine code for this CPU, through Cranelift.
//!
//! Cranelift's vectors stop at 128 bits. With AVX2, the emitter writes code in which each register
//! stands for 256 bits, and [`widen`] re-encodes it. If that refuses, the program is emitted again
//! with twice the registers.

mod access;
mod apply;
mod bits;
mod builder;
mod control;
mod convert;
mod emit;
mod executable;
mod faults;
mod isa;
mod lanes;
mod magnitudes;
mod math;
mod nans;
mod record;
mod rounded;
mod scattered;
mod sources;
mod special;
mod support;
#[cfg(test)]
mod tests;
mod transfer;
mod unread;
mod vector;
mod widen;
mod word;

use std::ops::Range;
use std::sync::atomic::Ordering;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::{CompiledCode, Context};
use hotfuse_ir::fault::{Check, Fault};
use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Cpu;
use memmap2::Mmap;

use crate::sync::Once;
use crate::{Error, Result};
use builder::Builder;
pub use isa::Features;
use isa::Isa;
use record::Record;
use special::Special;
use support::{Entry, SUPPORT, Support};

/// The bytes of the widest vectors that this machine runs.
pub fn widest_vector() -> u32 {
    if isa::host_widens() { 32 } else { 16 }
}

/// A request that the runs which were given it end early, with their results unfinished.
pub struct Stop(Support);

impl Stop {
    /// Makes the request.
    pub fn request(&self) {
        self.0.stop.store(1, Ordering::Relaxed);
    }

    /// Whether it has been made.
    pub fn is_requested(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed) != 0
    }
}

impl Default for Stop {
    fn default() -> Self {
        Self(Support::new())
    }
}

/// A compiled program. It owns its pages.
#[derive(Debug)]
pub struct Code {
    pages: Mmap,
    workspace_bytes: usize,
    vector_bytes: u32,
    checks: Vec<Check>,
    record_offset: usize,
}

impl Code {
    /// The memory that each thread needs while it runs blocks.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// The width of the vector registers that the code uses.
    pub fn vector_bytes(&self) -> u32 {
        self.vector_bytes
    }

    /// Runs some of a launch's blocks, in order and on this thread, and returns their first fault.
    ///
    /// # Safety
    ///
    /// `args` points to the address of each of the program's buffers and then to its arguments, which
    /// keep all that these blocks read and write in bounds and free of races. `workspace` is aligned to
    /// 64 bytes, and nothing else uses its first [`Self::workspace_bytes`] meanwhile.
    pub unsafe fn run(&self, args: *const u64, workspace: *mut u8, blocks: Range<u64>) -> Option<Fault> {
        // SAFETY: the caller's promise.
        unsafe { self.run_until(None, args, workspace, blocks) }
    }

    /// As [`Self::run`], but a stoppable program ends as soon as `stop` is requested.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    pub unsafe fn run_until(
        &self,
        stop: Option<&Stop>,
        args: *const u64,
        workspace: *mut u8,
        blocks: Range<u64>,
    ) -> Option<Fault> {
        if blocks.is_empty() {
            return None;
        }
        // SAFETY: the pages start with a function of this signature, for this machine, and the caller
        // vouches for the memory that it reaches. The workspace of a program with checks holds a record.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.pages.as_ptr());
            let record =
                (!self.checks.is_empty()).then(|| workspace.add(self.record_offset).cast::<Record>());
            record.inspect(|record| record.write(Record::default()));
            entry(args, workspace, blocks.start, blocks.end, stop.map_or(&SUPPORT, |stop| &stop.0));
            (*record?).fault(&self.checks)
        }
    }
}

/// Compiles a program to run on this machine, with vectors no wider than those of `cpu`.
pub fn compile(program: &Program, cpu: &Cpu) -> Result<Code> {
    compile_for(program, Isa::host()?, is_wide(program, cpu) && isa::host_widens())
}

/// The program in Cranelift's IR as this machine compiles it, for people to read.
pub fn clif(program: &Program, cpu: &Cpu) -> String {
    let text = Isa::host().and_then(|isa| clif_for(program, cpu, isa.features));
    text.unwrap_or_else(|error| format!("; {error}\n"))
}

/// The program in Cranelift's IR for a machine with these features, which need not be this one.
pub fn clif_for(program: &Program, cpu: &Cpu, features: Features) -> Result<String> {
    let wide = is_wide(program, cpu);
    let (function, specials) = translate(program, features, wide)?;
    let heading = if wide { "; Each vector is widened to 256 bits after register allocation.\n" } else { "" };
    let legend =
        specials.iter().enumerate().map(|(tag, special)| format!("; @{tag:04x} becomes {special:?}\n"));
    Ok(format!("{heading}{}{}", function.display(), legend.collect::<String>()))
}

fn is_wide(program: &Program, cpu: &Cpu) -> bool {
    cpu.vector_bytes == 32 && program.lanes == 8
}

fn compile_for(program: &Program, isa: &Isa, wide: bool) -> Result<Code> {
    let (function, specials) = translate(program, isa.features, wide)?;
    let compiled = select_instructions(function, isa, wide)?;
    let mapped = if wide {
        build_iced_tables();
        match widen::widen(&compiled, &specials) {
            Ok(code) => executable::map(&code),
            Err(refusal) => {
                tracing::warn!(%refusal, "a kernel runs with 128-bit vectors, since widening refused it");
                return compile_for(program, isa, false);
            }
        }
    } else {
        executable::map(compiled.code_buffer())
    };
    let workspace = emit::workspace_layout(program);
    Ok(Code {
        pages: mapped.map_err(|error| Error::Compile(format!("cannot map executable memory: {error}")))?,
        workspace_bytes: workspace.size as usize,
        checks: program.checks.clone(),
        record_offset: workspace.record as usize,
        vector_bytes: if wide { 32 } else { 16 },
    })
}

/// iced makes its tables on first use, under locks that a fork must not find held.
fn build_iced_tables() {
    static BUILT: Once<()> = Once::new();

    BUILT.get_or_init(|| {
        let nop = iced_x86::Decoder::new(64, &[0x90], 0).decode();
        std::hint::black_box((nop.op_code(), iced_x86::Encoder::new(64).encode(&nop, 0).is_ok()));
    });
}

fn translate(program: &Program, features: Features, wide: bool) -> Result<(Function, Vec<Special>)> {
    if !matches!(program.lanes, 4 | 8) && program.registers.iter().any(|ty| ty.vector) {
        return Err(Error::Compile(format!("a CPU's vectors have 4 or 8 lanes, not {}", program.lanes)));
    }
    let builder = Builder::new(features, wide);
    emit::emit(&builder, program);
    Ok(builder.finish())
}

fn select_instructions(function: Function, isa: &Isa, wide: bool) -> Result<CompiledCode> {
    let backend = if wide { &isa.before_widening } else { &isa.backend };
    let failed = |reason: String| Error::Compile(format!("Cranelift failed: {reason}"));
    let mut context = Context::for_function(function);
    context
        .compile(&**backend, &mut ControlPlane::default())
        .map_err(|error| failed(format!("{:?}", error.inner)))?;
    let compiled = context.take_compiled_code().ok_or_else(|| failed("it gave no code".into()))?;
    match compiled.buffer.relocs() {
        [] => Ok(compiled),
        [first, ..] => Err(failed(format!("the code needs to be linked with {:?}", first.target))),
    }
}
