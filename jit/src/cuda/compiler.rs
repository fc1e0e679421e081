//! From source to a GPU's code, through the disk cache.

use std::sync::Arc;

use super::nvrtc::{Image, Nvrtc};
use crate::cache::Digest;
use crate::cache::disk::{DiskCache, Kind};
use crate::{Counters, Result};

/// NVRTC for one compute capability, behind a cache.
pub struct Compiler {
    /// The library.
    pub nvrtc: Arc<Nvrtc>,
    /// The GPU's compute capability.
    pub arch: u32,
    /// The cache.
    pub disk: Option<Arc<DiskCache>>,
    /// Where compiles and hits are counted.
    pub counters: Arc<Counters>,
}

impl Compiler {
    /// The code for a source.
    pub fn image(&self, source: &str) -> Result<Image> {
        let setup = format!("{:?} {}", self.nvrtc.version(), self.nvrtc.options(self.arch)?.join(" "));
        let key = Digest::of_parts(&[setup.as_bytes(), source.as_bytes()]);
        if let Some(payload) = self.disk.as_ref().and_then(|disk| disk.load(Kind::Kernel, key))
            && let Some((spilled, bytes)) = payload.split_first_chunk()
        {
            self.counters.disk_hits.add(1);
            return Ok(Image {
                bytes: bytes.into(),
                spilled_bytes: u32::from_le_bytes(*spilled),
                log: String::new(),
            });
        }
        let image = self.nvrtc.compile(source, self.arch)?;
        self.counters.compiled.add(1);
        if let Some(disk) = &self.disk {
            disk.store(Kind::Kernel, key, &[&image.spilled_bytes.to_le_bytes()[..], &image.bytes].concat());
        }
        Ok(image)
    }
}
