//! Builds generated CUDA with the host's C++ compiler, and runs it with threads as fibers.
//!
//! It finds faults of indexing, alignment and synchronisation. Only a run on a GPU is proof.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{fs, thread};

use hotfuse_ir::launch::{Launch, Parameters};
use hotfuse_ir::loops::Program;
use hotfuse_jit::cuda::emit;
use hotfuse_templates::Template;
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::memory::Memory;

/// The object code of the runtime, which is the same for every executable.
static RUNTIME: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = folder_with_headers();
    compile(folder.path(), include_str!("runtime.cpp"), &["-O1", "-c", "-o", "runtime.o"]);
    fs::read(folder.path().join("runtime.o")).unwrap()
});

/// Many kernels in one program, since starting the compiler costs more than a kernel does.
pub struct Executable {
    folder: TempDir,
    numbers: FxHashMap<Program, usize>,
}

impl Executable {
    pub fn build<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Self {
        Self::build_edited(programs, |kernel| kernel.to_owned())
    }

    /// Builds kernels whose text is edited first, to show that the runtime notices.
    pub fn build_edited<'a>(
        programs: impl IntoIterator<Item = &'a Program>,
        edit: impl Fn(&str) -> String,
    ) -> Self {
        let mut text = String::from("#include \"device.h\"\n");
        let portable = Template::ALL.into_iter().filter(|&file| file.is_portable() && file != Template::Base);
        text.extend(portable.map(Template::source));
        let mut table = String::new();
        let mut numbers = FxHashMap::default();
        for program in programs {
            if numbers.contains_key(program) {
                continue;
            }
            let name = format!("kernel{}", numbers.len());
            numbers.insert(program.clone(), numbers.len());
            let source = emit::source(program);
            let kernel = &source[source.find("extern \"C\" __global__").unwrap()..];
            text += &edit(kernel).replace(&emit::entry(program), &name);
            let words: Vec<_> =
                (0..program.buffers.len() + program.args.len()).map(|i| format!("w[{i}]")).collect();
            let parameters = program.table.as_ref().map_or(words.join(", "), |table| {
                format!("*(const Table<{}, {}>*)w", table.rows, table.words())
            });
            writeln!(table, "[](const host::Word* w) {{ {name}({parameters}); }},").unwrap();
        }
        writeln!(text, "void (*const host::kernels[])(const host::Word*) = {{\n{table}nullptr}};").unwrap();
        let folder = folder_with_headers();
        fs::write(folder.path().join("runtime.o"), &*RUNTIME).unwrap();
        compile(folder.path(), &text, &["-O0", "runtime.o", "-o", "kernels"]);
        Self { folder, numbers }
    }

    /// Runs the launches in order, on memory that has their scratch.
    pub fn run(&self, launches: &[Launch], memory: &mut Memory) -> Result<(), String> {
        let mut words = vec![launches.len() as u64];
        for launch in launches {
            let program = &launch.program;
            let together = if program.is_cooperative() { launch.blocks } else { program.cluster.into() };
            words.extend([self.numbers[program] as u64, program.lanes.into(), together]);
            words.extend([
                launch.schedule.contains("slabs").into(),
                program.polls().into(),
                launch.blocks,
                launch.buffers.len() as u64,
            ]);
            for (region, buffer) in memory.regions(launch).iter().zip(program.buffers.iter().cycle()) {
                words.extend([region.origin, region.bytes.start, region.bytes.end].map(|at| at as u64));
                words.push(buffer.written.into());
            }
            words.push(launch.args.len() as u64);
            words.extend(memory.args(launch));
            let table = table_of(launch);
            words.push(table.len() as u64);
            words.extend(table.into_iter().flatten());
        }
        let size = (memory.bytes.len() as u64).to_ne_bytes();
        let input = [&size, &memory.bytes[..], bytemuck::cast_slice(&words)].concat();
        let mut child = Command::new(self.folder.path().join("kernels"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A failure to write means that the child has stopped, and its status says why.
        let writer = thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        if !output.status.success() {
            return Err(format!("{} ({})", String::from_utf8_lossy(&output.stderr), output.status));
        }
        writer.join().unwrap().unwrap();
        memory.bytes = output.stdout;
        if launches.iter().any(|launch| !launch.program.checks.is_empty()) {
            memory.fault = memory.recorded_fault();
        }
        Ok(())
    }
}

/// Each word of a launch's table, as 0 and a number, or as 1 and the position of a parameter.
fn table_of(launch: &Launch) -> Vec<[u64; 2]> {
    let (Some(table), members) = (&launch.program.table, &launch.formulas.members) else { return Vec::new() };
    let positions = Vec::from_iter(0..(launch.buffers.len() + launch.args.len()) as u64);
    let packed = Parameters::new(&positions, launch.buffers.len(), members).packed(table);
    packed.into_iter().enumerate().map(|(at, word)| [u64::from(at >= table.rows / 2), word]).collect()
}

fn folder_with_headers() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("device.h"), include_str!("device.h")).unwrap();
    fs::write(folder.path().join("base.cuh"), Template::Base.source()).unwrap();
    folder
}

fn compile(folder: &Path, text: &str, options: &[&str]) {
    fs::write(folder.join("source.cpp"), text).unwrap();
    let output = Command::new("g++")
        .args(["-std=c++17", "-pipe", "-ffp-contract=off", "-fno-strict-aliasing", "-fcf-protection=none"])
        // Signed overflow and oversized shifts are undefined on a GPU too.
        .args(["-fsanitize=signed-integer-overflow,shift-exponent", "-fsanitize-undefined-trap-on-error"])
        .arg("source.cpp")
        .args(options)
        .current_dir(folder)
        .output()
        .expect("this test needs g++, version 12 or later");
    assert!(output.status.success(), "{:.4000}", String::from_utf8_lossy(&output.stderr));
}
