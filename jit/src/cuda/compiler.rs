//! From source to a GPU's code, through the disk cache.

use std::sync::Arc;

use super::nvrtc::{Image, Nvrtc};
use crate::cache::Digest;
use crate::cache::disk::{DiskCache, Kind};
use crate::{Counters, Result};

/// Left to itself, the compiler may spill a little to fit one more block on a multiprocessor. This tells
/// it that one block is enough.
const ALL_REGISTERS: &str = "#define BOUNDS(lanes) __launch_bounds__(lanes, 1)\n";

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
        super::driver::check_process()?;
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
        let mut image = self.nvrtc.compile(source, self.arch)?;
        if image.spilled_bytes > 0 {
            let roomy = self.nvrtc.compile(&format!("{ALL_REGISTERS}{source}"), self.arch)?;
            image = std::cmp::min_by_key(image, roomy, |image| image.spilled_bytes);
        }
        self.counters.compiled.add(1);
        if let Some(disk) = &self.disk {
            disk.store(Kind::Kernel, key, &[&image.spilled_bytes.to_le_bytes()[..], &image.bytes].concat());
        }
        Ok(image)
    }
}
