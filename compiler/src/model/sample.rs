//! What the model's constants are fitted to.

use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Gpu;
use serde::{Deserialize, Serialize};

use super::Demand;

/// One compiled schedule. Its time is measured apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// The device.
    pub gpu: Gpu,
    /// The schedule.
    pub schedule: Schedule,
    /// What the model counted.
    pub demand: Demand,
    /// The registers that a thread came to have.
    pub registers: u32,
}
