//! Translates a [`Program`] into self-contained CUDA C++. It needs neither a driver nor NVRTC.
//!
//! The kernel takes one pointer for each buffer, then 64 bits for each argument, or else one [table](Program::table). It runs on a grid of
//! one dimension, in blocks of [`Program::lanes`] threads with [`shared_bytes`] of shared memory, and is compiled
//! with `--fmad=false`.

mod batches;
mod bytes;
mod cooperation;
mod extrema;
mod memory;
mod observers;
mod pairs;
mod scalar;
mod scatter;
mod statements;
mod table;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use hotfuse_ir::loops::{Program, Reg};
use hotfuse_templates::Template;
use rustc_hash::{FxHashMap, FxHashSet};

use self::bytes::Bytes;
pub use self::cooperation::shared_bytes;
use self::extrema::Extrema;
use self::memory::Run;
use self::pairs::Pairs;
use self::writer::Writer;

/// The name of the program's kernel in its source.
pub fn entry(program: &Program) -> String {
    format!("hotfuse_{}", if program.name.is_empty() { "kernel" } else { &program.name })
}

/// The source of the program's kernel, after the helpers that it calls.
pub fn source(program: &Program) -> String {
    let mut emitter = Emitter::new(program);
    if program.table.is_some() {
        emitter.include(Template::Table);
    }
    emitter.declare_shared();
    let (early, rest) = program.body.split_at(program.head_start);
    emitter.statements(early);
    if !program.start.beside {
        emitter.out.line("begin_kernel();");
    }
    emitter.statements(rest);
    let kernel = emitter.kernel();
    let mut source = String::new();
    for template in &emitter.templates {
        source.push_str(template.source());
        source.push('\n');
    }
    source + &kernel
}

/// The state of one translation.
struct Emitter<'a> {
    program: &'a Program,
    /// The kernel's body so far.
    out: Writer,
    templates: BTreeSet<Template>,
    /// A name or a literal for each register that is defined so far.
    names: Vec<String>,
    /// For each register of a half type, whether anything sees its value before a store rounds it.
    observed: Vec<bool>,
    /// Those that have left their rounding to a store.
    unrounded: FxHashSet<Reg>,
    /// For each f32 register, whether a tiny value of it has to be exact.
    seen_if_tiny: Vec<bool>,
    bytes: Bytes,
    /// The elements of runs, each with its run and its place there.
    elements: FxHashMap<Reg, (Reg, u32)>,
    /// The factors whose product's upper half has been taken, which gives the lower one too.
    wide_products: FxHashSet<[Reg; 2]>,
    /// The registers that have been made ready to divide by, in the present block or one around it.
    divisors: Vec<Reg>,
    extrema: Extrema,
    pairs: Pairs,
    runs: FxHashMap<Reg, Run>,
    /// How many opaque copies each loaded run has had.
    copies: FxHashMap<Reg, u32>,
    /// The counters of the loops around the present statement.
    counters: Vec<Reg>,
    /// For each buffer that is merged into atomically, the type of the helper that does so.
    mergers: BTreeMap<usize, String>,
}

impl<'a> Emitter<'a> {
    fn new(program: &'a Program) -> Self {
        Self {
            program,
            out: Writer::indented(1),
            templates: BTreeSet::from([Template::Base, Template::Start]),
            names: vec![String::new(); program.registers.len()],
            observed: observers::observed(program),
            unrounded: FxHashSet::default(),
            seen_if_tiny: observers::seen_if_tiny(program),
            bytes: Bytes::default(),
            elements: FxHashMap::default(),
            wide_products: FxHashSet::default(),
            divisors: Vec::new(),
            extrema: Extrema::of(program),
            pairs: Pairs::of(program),
            runs: FxHashMap::default(),
            copies: FxHashMap::default(),
            counters: Vec::new(),
            mergers: BTreeMap::new(),
        }
    }

    fn include(&mut self, template: Template) {
        self.templates.extend(iter::successors(Some(template), |it| it.needs()));
    }

    fn name(&self, reg: Reg) -> &str {
        &self.names[reg.0 as usize]
    }

    /// The whole function, around its body.
    fn kernel(&self) -> String {
        let program = self.program;
        let mut out = Writer::indented(0);
        let cluster = match program.cluster {
            0 | 1 => String::new(),
            blocks => format!(" __cluster_dims__({blocks}, 1, 1)"),
        };
        let resident = if program.resident > 0 { format!(", {}", program.resident) } else { String::new() };
        out.line(format_args!(
            "extern \"C\" __global__ void __launch_bounds__({}{resident}){cluster}",
            program.lanes
        ));
        let pointers = program.buffers.iter().enumerate().map(|(number, buffer)| {
            let constant = if buffer.written { "" } else { "const " };
            let element = memory::element_type(buffer.dtype);
            (format!("{constant}{element}* __restrict__"), self.buffer_name(number))
        });
        let args = (0..program.args.len()).map(|number| ("u64".into(), format!("arg{number}")));
        let parameters: Vec<_> = pointers.chain(args).collect();
        let entry = entry(program);
        if let Some(table) = &program.table {
            out.open(format_args!("{entry}({})", table::parameter(table)));
            table::look_up(&mut out, table, &parameters);
        } else {
            let declared: Vec<_> = parameters.iter().map(|(ty, name)| format!("{ty} {name}")).collect();
            out.open(format_args!("{entry}({})", declared.join(", ")));
        }
        if program.start.beside || program.start.yields {
            out.line("admit_next();");
        }
        for (number, array) in program.arrays.iter().enumerate() {
            out.line(format_args!("{} kept{number}[{}];", scalar::value_type(array.entry.dtype), array.len));
        }
        for (&buffer, merger) in &self.mergers {
            out.line(format_args!("const {merger} merger{buffer} = {{{}}};", self.buffer_name(buffer)));
            out.line(format_args!("merger{buffer}.open();"));
        }
        out.append(&self.out);
        self.mergers.keys().for_each(|buffer| out.line(format_args!("merger{buffer}.close();")));
        if program.start.beside {
            out.line("if (blockIdx.x == 0) await_previous();");
        }
        out.close();
        out.finish()
    }
}
