//! A plan as a report, and as a Graphviz graph.

use std::collections::HashMap;
use std::fmt;

use bytesize::ByteSize;
use hotfuse_ir::launch::{Role, Slot};
use hotfuse_ir::target::Target;

use super::{Explanation, LaunchInfo};

/// A longer list shows this many items and a count.
const MOST_LISTED: usize = 24;

fn list<T: AsRef<str>>(items: &[T]) -> String {
    let shown: Vec<&str> = items.iter().take(MOST_LISTED).map(T::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn work_of(launch: &LaunchInfo) -> String {
    match (launch.launch.role, launch.operations.is_empty()) {
        (Role::Prepares, _) => "prepares scratch memory for the next".into(),
        (Role::Finishes, _) => "finishes the reductions".into(),
        (Role::Computes, true) => "a copy".into(),
        (Role::Computes, false) => list(&launch.operations),
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, scratch) = (self.launches.len(), ByteSize(self.scratch_bytes()));
        write!(f, "{count} launch{} ", if count == 1 { "" } else { "es" })?;
        let (blocks, lanes) = match self.target {
            Target::Gpu(gpu) => {
                write!(f, "on sm_{} with {} multiprocessors", gpu.arch, gpu.multiprocessors)?;
                ("block", "threads")
            }
            Target::Cpu(cpu) => {
                write!(f, "on the CPU with {}-bit vectors", 8 * cpu.vector_bytes)?;
                ("task", "lanes")
            }
        };
        writeln!(f, ", and {scratch} of scratch memory")?;
        for (role, tensors) in [("input ", &self.inputs), ("output", &self.outputs)] {
            tensors.iter().try_for_each(|(name, spec)| writeln!(f, "  {role}   {name}: {spec}"))?;
        }
        if let Some(sizes) = self.outer_sizes() {
            write!(f, "  serves   outer sizes from {} to {}", sizes.start(), sizes.end())?;
            match self.outer_multiple() {
                1 => writeln!(f)?,
                multiple => writeln!(f, " that are multiples of {multiple}")?,
            }
        }
        for (index, launch) in self.launches.iter().enumerate() {
            writeln!(f, "\nkernel {}: {}", index + 1, work_of(launch))?;
            writeln!(f, "  schedule {}", launch.schedule())?;
            let (count, width) = (launch.launch.blocks, launch.launch.program.lanes);
            let plural = if count == 1 { "" } else { "s" };
            writeln!(f, "  size     {count} {blocks}{plural} of {width} {lanes}")?;
            for (verb, bytes, writes) in
                [("reads ", launch.bytes_read(), false), ("writes", launch.bytes_written(), true)]
            {
                let slots = launch.accesses().filter(|&(_, written)| written == writes);
                let mut names: Vec<&str> = slots.map(|(slot, _)| self.name_of(slot)).collect();
                names.dedup();
                let colon = if names.is_empty() { "" } else { ": " };
                writeln!(f, "  {verb}   {}{colon}{}", ByteSize(bytes), list(&names))?;
            }
        }
        if !self.cuts.is_empty() {
            writeln!(f, "\nfusion stops at")?;
        }
        self.cuts.iter().try_for_each(|cut| writeln!(f, "  {}: {}", cut.value, cut.reason))
    }
}

impl Explanation {
    /// The plan in Graphviz's language: tensors, launches, and what flows between them.
    pub fn dot(&self) -> String {
        let label = |lines: &[&str]| {
            let escaped: Vec<String> =
                lines.iter().map(|line| line.replace('\\', "\\\\").replace('"', "\\\"")).collect();
            format!("label=\"{}\"", escaped.join("\\n"))
        };
        let mut lines = Vec::new();
        for (role, tensors) in [("input", &self.inputs), ("output", &self.outputs)] {
            for (index, (name, spec)) in tensors.iter().enumerate() {
                lines.push(format!("{role}{index} [{}];", label(&[name, &spec.to_string()])));
            }
        }
        // Scratch memory is reused, so a read belongs to the last launch that wrote there.
        let mut writers = HashMap::new();
        for (index, launch) in self.launches.iter().enumerate() {
            let (kernel, title) = (format!("kernel{index}"), format!("kernel {}", index + 1));
            lines.push(format!(
                "{kernel} [shape=box, {}];",
                label(&[&title, &work_of(launch), launch.schedule()])
            ));
            for (slot, written) in launch.accesses() {
                lines.extend(match (slot, written) {
                    (Slot::Input(input), _) => Some(format!("input{input} -> {kernel};")),
                    (Slot::Output(output), true) => Some(format!("{kernel} -> output{output};")),
                    (Slot::Output(output), false) => Some(format!("output{output} -> {kernel};")),
                    (Slot::Scratch(_), true) | (Slot::Faults, _) => None,
                    (Slot::Scratch(_), false) => writers
                        .get(&slot)
                        .map(|writer| format!("kernel{writer} -> {kernel} [label=\"scratch\"];")),
                });
            }
            writers.extend(launch.accesses().filter(|&(_, written)| written).map(|(slot, _)| (slot, index)));
        }
        format!("digraph plan {{\n  {}\n}}\n", lines.join("\n  "))
    }
}
