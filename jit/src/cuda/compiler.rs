//! From source to a GPU's code, through the disk cache.

use std::cmp;
use std::sync::Arc;

use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Gpu;

use super::emit;
use super::nvrtc::{Image, Nvrtc};
use crate::cache::Digest;
use crate::cache::disk::{DiskCache, Kind};
use crate::{Counters, Result};

/// A spill of up to so many bytes costs less than a resident block or a second compile, and counts as none.
const TOLERATED_SPILL: u32 = 32;

/// The layout of a cached kernel. It is part of the key, so that builds with different layouts can share a cache.
const PAYLOAD: &str = "spilled bytes: u32, registers: u32, image";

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
    /// The code for a program. Unless that says how many blocks are to be resident, the assembler's choice is mended where
    /// it spills to fit one more, or misses one by a few registers.
    pub fn code(&self, program: &Program) -> Result<Image> {
        let free = self.image(&emit::source(program))?;
        let wanted =
            if free.spilled_bytes > 0 { Some(1) } else { one_more_block(program.lanes, free.registers) };
        let Some(resident) = wanted.filter(|_| program.resident == 0) else { return Ok(free) };
        let told = self.image(&emit::source(&Program { resident, ..program.clone() }))?;
        Ok(cmp::min_by_key(told, free, |image| image.spilled_bytes))
    }

    /// The code for a source.
    pub fn image(&self, source: &str) -> Result<Image> {
        super::driver::check_process()?;
        let setup = format!("{:?} {}", self.nvrtc.version(), self.nvrtc.options(self.arch)?.join(" "));
        let key = Digest::of_parts(&[PAYLOAD.as_bytes(), setup.as_bytes(), source.as_bytes()]);
        if let Some(payload) = self.disk.as_ref().and_then(|disk| disk.load(Kind::Kernel, key))
            && let Some((spilled, rest)) = payload.split_first_chunk()
            && let Some((registers, bytes)) = rest.split_first_chunk()
        {
            self.counters.disk_hits.add(1);
            return Ok(Image {
                bytes: bytes.into(),
                spilled_bytes: u32::from_le_bytes(*spilled),
                registers: u32::from_le_bytes(*registers),
                log: String::new(),
            });
        }
        let mut image = self.nvrtc.compile(source, self.arch)?;
        if image.spilled_bytes <= TOLERATED_SPILL {
            image.spilled_bytes = 0;
        }
        self.counters.compiled.add(1);
        if let Some(disk) = &self.disk {
            let counts = [image.spilled_bytes, image.registers].map(u32::to_le_bytes);
            disk.store(Kind::Kernel, key, &[counts.as_flattened(), &image.bytes].concat());
        }
        Ok(image)
    }
}

/// The blocks that a multiprocessor would hold with eight registers fewer, if few warps are resident and that is a
/// quarter more.
fn one_more_block(lanes: u32, registers: u32) -> Option<u32> {
    const MANY_REGISTERS: u32 = 64;
    let rounded = Some(registers.next_multiple_of(8)).filter(|&it| it > MANY_REGISTERS)?;
    let [now, then] = [rounded, rounded - 8].map(|registers| Gpu::resident_by_registers(lanes, registers));
    (4 * then >= 5 * now).then_some(then)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_of_a_block_is_worth_a_second_compile() {
        let cases = [(256, 83), (256, 80), (256, 96), (512, 70), (128, 134), (128, 83), (256, 40), (256, 0)];
        let found = cases.map(|(lanes, registers)| one_more_block(lanes, registers));
        assert_eq!(found, [Some(3), None, None, Some(2), Some(4), None, None, None]);
    }
}
