//! What the model's constants and its correction are fitted to.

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
    /// The microseconds that it expects, before the correction.
    pub time: f64,
    /// The share of those that a score adds for a long compile, and for what does not fit.
    pub penalties: f64,
    /// What the correction knows.
    pub features: Vec<f32>,
    /// The registers that a thread came to have.
    pub registers: u32,
}
