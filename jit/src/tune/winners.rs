//! The tuner's results, in memory and on disk, by kernel and device model.
//!
//! Their stored form is permanent: docs/cache.md describes it, and the files in tests/data/winners pin it.
//! A winner is used only if it suits the kernel, so no file can bring in a schedule that is not legal.

use std::sync::Arc;

use hotfuse_compiler::schedule;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;
use serde::Deserialize;
use serde_json::json;

use super::profile::profile;
use crate::backend::Backend;
use crate::cache::Digest;
use crate::cache::disk::{DiskCache, Kind};
use crate::cache::memory::Cache;
use crate::sync::{Lock, Turn};
use crate::{Error, Result};

const VERSION: u32 = 1;

/// What a winner holds for. A record keeps it beside the schedule, so that it can be read and migrated.
struct Subject {
    device: String,
    kernel: Vec<String>,
}

impl Subject {
    fn key(&self) -> Digest {
        let parts: Vec<&[u8]> =
            [&self.device].into_iter().chain(&self.kernel).map(String::as_bytes).collect();
        Digest::of_parts(&parts)
    }
}

/// The schedule of a record, or why it has none that this release can use.
fn parse(record: &[u8]) -> Result<Schedule, String> {
    #[derive(Deserialize)]
    struct Record {
        version: u32,
        schedule: serde_json::Value,
    }

    match serde_json::from_slice(record).map_err(|error| error.to_string())? {
        Record { version: VERSION, schedule } => {
            Schedule::deserialize(schedule).map_err(|error| error.to_string())
        }
        Record { version, .. } => {
            Err(format!("it is of version {version}, and this release reads {VERSION}"))
        }
    }
}

/// A GPU's record may ask for the next row to be prefetched. A pipeline does that, and gives the same result.
fn migrated(mut schedule: Schedule, target: &Target) -> Schedule {
    if let Target::Gpu(gpu) = target
        && schedule.prefetch.take().is_some()
        && gpu.can_fetch()
    {
        schedule.stages = Schedule::FEWEST_STAGES;
    }
    schedule
}

pub(crate) struct Winners {
    backend: Arc<dyn Backend>,
    disk: Option<Arc<DiskCache>>,
    /// A record that cannot be used is remembered as none, so that it is reported once.
    known: Cache<Digest, Lock<Option<Schedule>>>,
    /// Two measurements at once would disturb each other.
    measuring: Turn,
}

impl Winners {
    pub fn new(backend: Arc<dyn Backend>, disk: Option<Arc<DiskCache>>, entries: usize) -> Self {
        Self { backend, disk, known: Cache::new(entries), measuring: Turn::default() }
    }

    fn subject(&self, kernel: &Kernel, target: &Target) -> Subject {
        let model = self.backend.model();
        let device = match target {
            Target::Gpu(gpu) => format!("{model}, sm_{}, {} multiprocessors", gpu.arch, gpu.multiprocessors),
            Target::Cpu(cpu) => format!("{model}, {}-bit vectors", 8 * cpu.vector_bytes),
        };
        Subject { device, kernel: profile(kernel) }
    }

    /// The stored winner.
    pub fn find(&self, kernel: &Kernel, target: &Target) -> Option<Schedule> {
        let key = self.subject(kernel, target).key();
        let load = || {
            let suited = |schedule: Schedule| match schedule.suits(kernel, target) {
                true => Ok(schedule),
                false => Err("its schedule does not suit the kernel".into()),
            };
            let schedule = parse(&self.disk.as_ref()?.load(Kind::Winner, key)?);
            let schedule = schedule.and_then(|schedule| suited(migrated(schedule, target)));
            let report = |reason: &String| tracing::warn!("the tuning result {key} is not used: {reason}");
            Some(Lock::new(schedule.inspect_err(report).ok()))
        };
        let winner = self.known.get_or_make(key, || load().ok_or(None::<Error>)).ok()?.read().clone();
        // It may have been found for another kernel of this profile.
        winner.filter(|winner| winner.suits(kernel, target))
    }

    /// Makes sure that a winner is stored.
    pub fn find_or_tune(
        &self,
        kernel: &Kernel,
        target: &Target,
        tune: impl FnOnce() -> Result<Schedule>,
    ) -> Result<()> {
        let _measuring = self.measuring.take()?;
        if self.find(kernel, target).is_none() && schedule::candidates(kernel, target, 2).len() > 1 {
            self.store(kernel, target, tune()?);
        }
        Ok(())
    }

    pub fn store(&self, kernel: &Kernel, target: &Target, schedule: Schedule) {
        let subject = self.subject(kernel, target);
        let key = subject.key();
        if let Some(disk) = &self.disk {
            let Subject { device, kernel } = subject;
            let record =
                json!({ "version": VERSION, "device": device, "kernel": kernel, "schedule": schedule });
            disk.store(Kind::Winner, key, record.to_string().as_bytes());
        }
        if let Ok(known) = self.known.get_or_make(key, || Ok::<_, Error>(Lock::new(None))) {
            *known.write() = Some(schedule);
        }
    }
}
