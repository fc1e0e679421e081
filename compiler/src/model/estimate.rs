//! From a schedule's demand to its occupancy and its time.
//!
//! A launch is as slow as the busiest of the device's parts, and slower where several are nearly as busy, since their
//! work does not overlap perfectly. Latency is a further limit: each wave of blocks takes at least a block's life.

use hotfuse_ir::loops::WARP;
use hotfuse_ir::target::Gpu;

use super::footprint::SECTOR_BYTES;
use super::{Costs, Demand};

const SCHEDULERS: f64 = Gpu::SCHEDULERS as f64;
/// The cycles for which a special function keeps its unit.
const SPECIAL_CYCLES: f64 = 8.0;
const REGISTER_FILE: f64 = Gpu::REGISTER_FILE as f64;
/// Clusters of more than two blocks have to fit within groups of multiprocessors, and so use only this share of them.
const CLUSTERED_SHARE: f64 = 0.91;

/// A launch's time, and what it comes from.
pub(super) struct Estimate {
    /// The microseconds of the launch and its finisher.
    pub time: f64,
    /// The cycles for which it keeps each part busy: memory, L2, L1, the schedulers, the special functions, and what
    /// starts a multiprocessor's blocks.
    pub parts: [f64; 6],
    /// The cycles of its latency, of its ramp and tail, of dispatching its blocks, and of its finisher.
    pub others: [f64; 4],
    /// The blocks that a multiprocessor holds at once.
    pub resident: f64,
    pub waves: f64,
    /// It rises quickly from 0 to 1 once some blocks have to wait for others.
    pub late: f64,
    /// The share of a block's life that is its own instructions and barriers.
    pub working: f64,
}

impl Costs {
    pub(super) fn estimate(&self, demand: &Demand, gpu: &Gpu) -> Estimate {
        let (units, clock) = (demand.multiprocessors(gpu), f64::from(gpu.megahertz));
        // Registers come in eights and blocks are whole, but how these round is not known, so the loss is the average.
        let registers = self.registers(demand).min(demand.register_limit()) + 4.0;
        let by_registers = REGISTER_FILE / (registers * demand.threads.max(WARP.into())) - 0.5;
        let resident =
            if demand.resident > 0.0 { demand.resident } else { by_registers.min(demand.most_resident(gpu)) };
        let at_once = units * resident.max(1.0);
        let (blocks, warps) = ((demand.blocks / units).ceil(), (demand.threads / f64::from(WARP)).ceil());
        let waves = (demand.blocks / at_once).max(1.0);
        let late = 1.0 - waves.powi(-8);

        // The share that L2 has lost of what it had so many bytes ago.
        let evicted = |bytes: f64| {
            let crowding = (bytes / (self.l2_share * f64::from(gpu.l2_bytes))).powi(3);
            crowding / (1.0 + crowding)
        };
        let read = demand.bytes_read
            + demand.bytes_reread * evicted(demand.row_bytes * at_once.min(demand.blocks))
            + demand.bytes_revisited
                * evicted((demand.bytes_read + demand.bytes_written) / demand.visits.max(1.0));
        let narrow = |stretches: f64, bytes: f64| {
            stretches * (SECTOR_BYTES * stretches / bytes.max(1.0)).min(1.0).powi(2)
        };
        let narrow = narrow(demand.stretches_read, demand.bytes_read + demand.bytes_reread)
            + narrow(demand.stretches_written, demand.bytes_written);
        let memory = (read + self.read_stretch_bytes * demand.stretches_read) / self.read_efficiency
            + (demand.bytes_written + self.written_stretch_bytes * demand.stretches_written)
                / self.write_efficiency
            + self.narrow_stretch_bytes * narrow
            + self.broken_stretch_bytes * demand.stretches_broken
            + self.reread_share * demand.bytes_reread;
        let l2 = self.request_cycles * demand.requests
            + demand.l2_read / self.l2_read_rate
            + (demand.l2_written + self.unwritten_bytes * demand.unwritten) / self.l2_write_rate;
        let l1 = self.line_cycles * demand.lines
            + self.wavefront_cycles * demand.wavefronts
            + self.fetched_word_cycles * demand.fetched_words
            + self.exchange_cycles * demand.exchanges
            + self.remote_cycles * demand.remote;
        let issued = self.arithmetic_cycles * demand.arithmetic
            + self.indexing_cycles * demand.indexing
            + self.edge_cycles * demand.edges
            + self.access_cycles * demand.accesses
            + self.fetch_cycles * demand.fetches
            + self.step_cycles * demand.steps
            + self.fetched_step_cycles * demand.fetched_steps
            + demand.exchanges
            + self.start_cycles;
        let own = (self.issue_latency + self.sibling_share * warps / SCHEDULERS) * issued
            + self.shuffle_latency * demand.shuffles
            + self.barrier_latency * demand.barriers * warps.log2()
            + self.cluster_latency * demand.cluster_waits;
        let fetching =
            self.fetch_latency * demand.fetched_steps * (1.0 + demand.fetched / self.words_in_flight)
                / (demand.stages - 0.5).max(1.0);
        let life = self.turnover_latency
            + self.warp_turnover_latency * warps
            + self.cluster_turnover_latency * demand.cluster.log2()
            + self.memory_latency * demand.waits * (1.0 + demand.loaded / self.words_in_flight)
            + self.look_back_latency * demand.look_backs
            + own.hypot(fetching);
        let written = demand.bytes_written / (read + demand.bytes_written).max(1.0);
        let lost = (1.0 - late) * (self.drift_share + self.written_drift_share * written)
            + late * self.vacancy_share * (1.0 - resident * demand.threads / f64::from(gpu.resident_threads));
        let parts = [
            memory / (f64::from(gpu.gigabytes_a_second) * 1e3) * clock * (1.0 + lost)
                + self.interference_share * blocks * warps * (demand.wavefronts + issued / SCHEDULERS),
            l2 * blocks / demand.blocks,
            blocks * warps * l1,
            blocks * warps * issued / SCHEDULERS,
            blocks * warps * demand.special * SPECIAL_CYCLES / SCHEDULERS,
            blocks * (self.block_cycles + self.polling_cycles * demand.look_backs * demand.states),
        ];
        let latency = (waves + late / 2.0) * life;
        let is_barred = demand.fetched_steps == 0.0 && demand.steps > 0.0 && demand.barriers > demand.steps;
        let busy = norm(&[norm(&parts, self.overlap), latency], self.latency_overlap)
            + (self.lockstep_share * demand.cluster.log2() + self.barred_share * f64::from(is_barred))
                * latency;
        let ends = life
            * (self.ramp_steps / (demand.waits + demand.fetched_steps).max(1.0) + self.tail_share * late);
        let megabytes = demand.state_bytes / 1e6;
        let finisher = self.finisher_time
            + self.look_back_time * f64::from(demand.look_backs > 0.0)
            + self.states_time * demand.states / 1e3
            + megabytes
                * (self.state_bytes_time
                    + self.spilt_states_time * megabytes.min(f64::from(gpu.l2_bytes) / 1e6));
        let launch = self.launch_time + self.shared_time * demand.shared_bytes * resident / 1e5;
        let (dispatch, finisher) =
            (self.dispatch_cycles * demand.blocks, if demand.states > 0.0 { finisher } else { 0.0 });
        Estimate {
            time: launch + (busy + ends).max(dispatch) / clock + finisher,
            parts,
            others: [latency, ends, dispatch, finisher * clock],
            resident,
            waves,
            late,
            working: own / life,
        }
    }
}

fn norm(times: &[f64], power: f64) -> f64 {
    times.iter().map(|time| time.powf(power)).sum::<f64>().powf(1.0 / power)
}

impl Demand {
    /// The registers that a thread may have.
    pub fn register_limit(&self) -> f64 {
        Gpu::register_limit(self.threads as u32, self.resident.max(1.0) as u32).into()
    }

    /// The blocks that a multiprocessor holds at once, if a thread has so many registers.
    pub(crate) fn resident_with(&self, registers: f64, gpu: &Gpu) -> f64 {
        let by_registers = Gpu::resident_by_registers(self.threads as u32, registers.ceil() as u32);
        f64::from(by_registers).min(self.most_resident(gpu)).max(1.0)
    }

    /// The same, however few registers that takes.
    fn most_resident(&self, gpu: &Gpu) -> f64 {
        gpu.most_resident(self.threads as u32, self.shared_bytes.ceil() as u32).into()
    }

    /// The multiprocessors that its blocks can use.
    pub(crate) fn multiprocessors(&self, gpu: &Gpu) -> f64 {
        (f64::from(gpu.multiprocessors) * if self.cluster > 2.0 { CLUSTERED_SHARE } else { 1.0 })
            .floor()
            .max(1.0)
    }
}
