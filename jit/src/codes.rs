//! The machine code of one device: finds each program in memory, and compiles those that are new.

use std::sync::Arc;

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::plan;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::{Launch, Role};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::backend::Backend;
use crate::cache::Digest;
use crate::cache::memory::Cache;
use crate::plan::Code;
use crate::sync::{aside, interrupt, parallel_map};
use crate::{Error, Result, Settings};

/// A GPU's grid holds no more, and generated code takes a block's number apart in 31 bits.
const MOST_BLOCKS: u64 = i32::MAX as u64;

/// A kernel's launches with their code.
pub(crate) struct Built {
    pub launches: Vec<Launch>,
    pub codes: Vec<Arc<Code>>,
}

impl Built {
    /// The code of the launch that the kernel's schedule shapes. The others have schedules of their own.
    pub fn own(&self) -> &Code {
        let own = self.launches.iter().position(|launch| launch.role == Role::Computes);
        &self.codes[own.expect("a kernel has a launch of its own")]
    }

    /// Its spills.
    pub fn spilled_bytes(&self) -> u32 {
        self.own().spilled_bytes
    }
}

/// A back end behind a cache, through which plans share their code.
pub(crate) struct Codes {
    pub backend: Arc<dyn Backend>,
    pub target: Target,
    threads: usize,
    cache: Cache<Digest, Code>,
}

impl Codes {
    pub fn new(backend: Arc<dyn Backend>, target: Target, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            backend,
            target,
            threads: settings.threads,
            cache: Cache::new(settings.cache_entries),
        })
    }

    /// Lowers a kernel under each of these schedules, and compiles the results.
    pub fn build(
        self: &Arc<Self>,
        kernel: &Kernel,
        schedules: &[Schedule],
        extents: Extents,
    ) -> Result<Vec<Result<Built>>> {
        let lower =
            |schedule| interrupt::check().map(|()| plan::launches(kernel, schedule, &self.target, extents));
        self.compile(schedules.iter().map(lower).collect::<Result<_>>()?)
    }

    /// Gives each list of launches its code. All new programs are compiled in parallel.
    pub fn compile(self: &Arc<Self>, lowered: Vec<Vec<Launch>>) -> Result<Vec<Result<Built>>> {
        let digests: Vec<_> = lowered.iter().flatten().map(|launch| Digest::of(&launch.program)).collect();
        let known: Vec<_> = digests.iter().filter_map(|digest| self.cache.get(digest).map(Ok)).collect();
        let (lowered, codes) = match digests.len() - known.len() {
            0 => (lowered, known),
            missing => {
                let shared = self.clone();
                aside(move || {
                    let wanted: Vec<_> = digests.into_iter().zip(lowered.iter().flatten()).collect();
                    let threads = shared.threads.min(missing);
                    let codes =
                        parallel_map(&wanted, threads, |&(digest, launch)| shared.code(digest, launch))?;
                    Ok((lowered, codes))
                })?
            }
        };
        let mut codes = codes.into_iter();
        let join = |launches: Vec<Launch>| {
            let codes: Vec<_> = codes.by_ref().take(launches.len()).collect();
            let most_blocks = |launch: &Launch| launch.formulas.blocks.value() as u64;
            if let Some(launch) = launches.iter().find(|launch| most_blocks(launch) > MOST_BLOCKS) {
                return Err(Error::Limit(format!(
                    "a kernel needs {} blocks under the schedule `{}`, and the limit is 2^31 - 1",
                    most_blocks(launch),
                    launch.schedule
                )));
            }
            Ok(Built { launches, codes: codes.into_iter().collect::<Result<_>>()? })
        };
        Ok(lowered.into_iter().map(join).collect())
    }

    fn code(&self, digest: Digest, launch: &Launch) -> Result<Arc<Code>> {
        self.cache.get_or_make(digest, || {
            let _span = tracing::debug_span!("compile", kernel = format!("{digest:.12}")).entered();
            tracing::debug!(reason = "no kernel in memory has this program", "kernel cache miss");
            self.backend.compile(&launch.program)
        })
    }
}
