//! `hotfuse cache`: what the disk cache holds, and emptying it.

use std::io::Write;

use anyhow::Result;
use hotfuse::{CacheStats, Config};
use indicatif::BinaryBytes;

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Action {
    /// Show where the cache is and what it holds
    Stats,
    /// Delete the cache's entries, and no other file
    Clear,
}

pub fn execute(action: Action, out: &mut impl Write) -> Result<()> {
    let (CacheStats { folder, kernels, winners, bytes, max_bytes, .. }, verb) = match action {
        Action::Stats => (Config::default().cache_stats()?, "holds"),
        Action::Clear => (Config::default().clear_cache()?, "was cleared of"),
    };
    let Some(folder) = folder else { return Ok(writeln!(out, "the disk cache is off")?) };
    let (folder, size, bound) = (folder.display(), BinaryBytes(bytes), BinaryBytes(max_bytes));
    Ok(writeln!(
        out,
        "{folder} {verb} {kernels} kernels and {winners} tuning results: {size} of at most {bound}"
    )?)
}
