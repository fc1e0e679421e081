//! The tuner's results, in memory and on disk, by kernel and device model.
//!
//! A stored winner is JSON, `{"version": 1, "device": ..., "schedule": ...}`. It is used only if it suits
//! the kernel, so no file can bring in a schedule that is not legal.

use std::sync::{Arc, Mutex};

use hotfuse_ir::kernel::{Kernel, Value};
use hotfuse_ir::launch::Slot;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::cache::Digest;
use crate::cache::disk::{DiskCache, Kind};
use crate::cache::memory::Cache;
use crate::sync::lock;
use crate::{Result, schedule};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    device: String,
    schedule: Schedule,
}

/// The kernel less what follows from its exact outermost extent, so that one measurement serves every batch
/// size up to the next power of two.
fn bucketed(kernel: &Kernel) -> Kernel {
    let mut kernel = kernel.clone();
    if let Some(outermost) = kernel.axes.first_mut() {
        *outermost = outermost.next_power_of_two();
    }
    for definition in &mut kernel.values {
        if let Value::Size(count) = &mut definition.value {
            *count = 0;
        }
    }
    for (number, buffer) in kernel.buffers.iter_mut().enumerate() {
        if let Slot::Scratch(offset) = &mut buffer.slot {
            *offset = number as u64;
        }
    }
    kernel
}

pub(crate) struct Winners {
    backend: Arc<dyn Backend>,
    disk: Option<Arc<DiskCache>>,
    known: Cache<Digest, Mutex<Schedule>>,
    /// Two measurements at once would disturb each other.
    measuring: Mutex<()>,
}

impl Winners {
    pub fn new(backend: Arc<dyn Backend>, disk: Option<Arc<DiskCache>>, entries: usize) -> Self {
        Self { backend, disk, known: Cache::new(entries), measuring: Mutex::default() }
    }

    fn key(&self, kernel: &Kernel, target: &Target) -> Digest {
        let hardware = match target {
            Target::Gpu(gpu) => format!("sm_{} x {}", gpu.arch, gpu.multiprocessors),
            Target::Cpu(cpu) => format!("{}-byte vectors", cpu.vector_bytes),
        };
        let misalignments: Vec<u8> = kernel.buffers.iter().map(|buffer| buffer.misalignment as u8).collect();
        let listing = bucketed(kernel).to_string();
        Digest::of_parts(&[
            self.backend.model().as_bytes(),
            hardware.as_bytes(),
            listing.as_bytes(),
            &misalignments,
        ])
    }

    /// The stored winner.
    pub fn find(&self, kernel: &Kernel, target: &Target) -> Option<Schedule> {
        let key = self.key(kernel, target);
        let load = || {
            let record: Record =
                serde_json::from_slice(&self.disk.as_ref()?.load(Kind::Winner, key)?).ok()?;
            (record.version == VERSION).then_some(Mutex::new(record.schedule))
        };
        let winner = lock(&*self.known.get_or_make(key, || load().ok_or(())).ok()?).clone();
        winner.suits(kernel, target).then_some(winner)
    }

    /// Makes sure that a winner is stored.
    pub fn find_or_tune(
        &self,
        kernel: &Kernel,
        target: &Target,
        tune: impl FnOnce() -> Result<Schedule>,
    ) -> Result<()> {
        let _measuring = lock(&self.measuring);
        if self.find(kernel, target).is_none() && schedule::candidates(kernel, target).len() > 1 {
            self.store(kernel, target, tune()?);
        }
        Ok(())
    }

    pub fn store(&self, kernel: &Kernel, target: &Target, schedule: Schedule) {
        let key = self.key(kernel, target);
        if let Ok(known) = self.known.get_or_make(key, || Ok::<_, ()>(Mutex::new(schedule.clone()))) {
            *lock(&known) = schedule.clone();
        }
        let record = Record { version: VERSION, device: self.backend.model().into(), schedule };
        if let (Some(disk), Ok(json)) = (&self.disk, serde_json::to_vec(&record)) {
            disk.store(Kind::Winner, key, &json);
        }
    }
}
