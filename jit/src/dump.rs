//! Writes each plan and its source into the folder that `HOTFUSE_DUMP` names.

use std::path::Path;
use std::{fs, io};

use hotfuse_compiler::plan::{Plan, PlannedKernel};
use hotfuse_ir::target::Target;

use crate::cache::Digest;
use crate::source::source;

/// Files are named by their content, so processes may share the folder. A failure is a warning.
pub(crate) fn write(folder: &Path, plan: &Plan, target: &Target) {
    let save = |kind: &str, extension: &str, text: &str| -> io::Result<String> {
        let name = format!("{kind}-{:.16}.{extension}", Digest::of_parts(&[text.as_bytes()]));
        fs::write(folder.join(&name), text).map(|()| name)
    };
    let write_all = || {
        fs::create_dir_all(folder)?;
        let extension = if matches!(target, Target::Gpu(_)) { "cu" } else { "clif" };
        let mut listing = format!("{target:?}\nouter sizes {:?}\n", plan.sizes().range());
        for PlannedKernel { kernel, launches, .. } in &plan.kernels {
            listing += &format!("\n{kernel}\n");
            for launch in launches {
                let file = save("kernel", extension, &source(&launch.program, target))?;
                listing += &format!("launch {file}: {} blocks, {}\n", launch.blocks, launch.schedule);
                listing += &format!("  buffers {:?}\n  arguments {:?}\n", launch.buffers, launch.args);
            }
        }
        for cut in &plan.cuts {
            listing += &format!("cut at node {}: {}\n", cut.node.index(), cut.reason);
        }
        save("plan", "txt", &listing)
    };
    if let Err(error) = write_all() {
        tracing::warn!("cannot write to HOTFUSE_DUMP, {}: {error}", folder.display());
    }
}
