//! The CLI's readers. They belong to a binary, so they are compiled again here.

#![allow(dead_code, unexpected_cfgs)]

#[path = "../../src/bin/hotfuse/elements.rs"]
mod elements;
#[path = "../../src/bin/hotfuse/files/mod.rs"]
pub mod files;
#[path = "../../src/bin/hotfuse/inputs.rs"]
mod inputs;
#[path = "../../src/bin/hotfuse/random.rs"]
mod random;
#[path = "../../src/bin/hotfuse/text_file.rs"]
pub mod text_file;
#[path = "../../src/bin/hotfuse/threads.rs"]
mod threads;
#[path = "../../src/bin/hotfuse/workloads/mod.rs"]
pub mod workloads;
