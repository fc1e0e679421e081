//! Measures and clears the disk cache.

use std::path::PathBuf;

use hotfuse_jit::Settings;
use hotfuse_jit::cache::disk::{DiskCache, Usage};

use crate::{Config, Result};

/// What a disk cache holds, or held before it was cleared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CacheStats {
    /// The folder, unless the cache is off.
    pub folder: Option<PathBuf>,
    /// The number of compiled kernels.
    pub kernels: u64,
    /// The number of tuning results.
    pub winners: u64,
    /// The size of both.
    pub bytes: u64,
    /// The bound on that.
    pub max_bytes: u64,
}

impl Config {
    /// What the disk cache of these settings holds.
    pub fn cache_stats(&self) -> Result<CacheStats> {
        with_cache(self, DiskCache::usage)
    }

    /// Deletes the disk cache's entries and no other file, and says what there was.
    pub fn clear_cache(&self) -> Result<CacheStats> {
        with_cache(self, DiskCache::clear)
    }
}

fn with_cache(
    config: &Config,
    work: impl FnOnce(&DiskCache) -> hotfuse_jit::Result<Usage>,
) -> Result<CacheStats> {
    let Settings { cache_dir: folder, cache_bytes: max_bytes, .. } = config.resolve()?;
    let usage = folder.as_ref().map(|folder| work(&DiskCache::new(folder, max_bytes))).transpose()?;
    let Usage { kernels, winners, bytes } = usage.unwrap_or_default();
    Ok(CacheStats { folder, kernels, winners, bytes, max_bytes })
}
