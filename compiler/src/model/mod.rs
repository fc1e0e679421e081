//! A GPU's cost model: how long a kernel takes under a schedule, without lowering it.
//!
//! | Module | Job |
//! |---|---|
//! | `summary`, `streams`, `instructions` | reduce a kernel to its accesses, its arithmetic and the values that it keeps |
//! | `footprint` | finds the memory that a thread, a warp and a block touch |
//! | `demand` | counts what a schedule asks of the device |
//! | `costs`, `estimate` | turn those counts into registers, occupancy and time, by a few fitted constants |
//! | `correction` | corrects that time by a few small learned networks |

mod correction;
mod costs;
mod demand;
mod estimate;
mod footprint;
mod grain;
mod instructions;
mod sample;
mod streams;
mod summary;

use std::borrow::Cow;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Gpu;

use crate::partition::one_hot;
use crate::{online_softmax, refine};
pub use correction::Corrected;
pub use costs::Costs;
pub use demand::Demand;
use footprint::Tiling;
pub use sample::Sample;
use summary::Summary;

/// One kernel, ready to be weighed under many schedules.
pub struct Model<'a> {
    kernel: &'a Kernel,
    plain: Summary,
    /// The kernel as a schedule that loops over its row runs it, if that differs.
    looped: Option<Summary>,
}

impl<'a> Model<'a> {
    /// Sums up a kernel.
    pub fn new(kernel: &'a Kernel) -> Self {
        let refined = refine::refined(kernel, true);
        let looked_up = one_hot::looked_up(&refined);
        let looped = match (&looked_up, online_softmax::merged(&looked_up)) {
            (Cow::Borrowed(_), Cow::Borrowed(_)) => None,
            (_, merged) => Some(Summary::of(&merged)),
        };
        Self { kernel, plain: Summary::of(&refined), looped }
    }

    /// What a schedule that suits the kernel asks of the device.
    pub fn demand(&self, schedule: &Schedule) -> Demand {
        self.tiled(schedule).demand(schedule)
    }

    /// Its score on a device, as the learned correction has it.
    pub fn corrected(&self, schedule: &Schedule, gpu: &Gpu) -> Corrected {
        self.tiled(schedule).corrected(schedule, gpu)
    }

    /// All that the model makes of a schedule whose threads came to have so many registers.
    pub fn sample(&self, schedule: &Schedule, gpu: &Gpu, registers: u32) -> Sample {
        self.tiled(schedule).sample(schedule, gpu, registers)
    }

    /// The costly half of a demand.
    pub(crate) fn tiled(&self, schedule: &Schedule) -> Tiled<'_> {
        let looped = self.looped.as_ref().filter(|_| online_softmax::rereads_row(self.kernel, schedule));
        let summary = looped.unwrap_or(&self.plain);
        Tiled { kernel: self.kernel, summary, tiling: Tiling::of(self.kernel, summary, schedule) }
    }
}

/// A kernel with the tiles of one schedule.
pub(crate) struct Tiled<'a> {
    kernel: &'a Kernel,
    summary: &'a Summary,
    tiling: Tiling,
}

impl Tiled<'_> {
    /// How many of the schedule's buffers do have a slab.
    pub fn slabs(&self) -> usize {
        self.tiling.slabs.len()
    }

    /// The demand of that schedule, or of one that differs only in its grids, its stages and its resident blocks.
    pub fn demand(&self, schedule: &Schedule) -> Demand {
        Demand::of(self.kernel, self.summary, schedule, &self.tiling)
    }
}
