//! The model's constants, and the registers and the score that follow from them.

use std::hash::BuildHasher;

use hotfuse_ir::target::Gpu;
use rustc_hash::FxBuildHasher;

use super::Demand;
use crate::collectives::MOST_BYTES;

/// The registers for lookups that the assembler finds among those which a thread has anyway.
const FREE_LOOKUPS: f64 = 24.0;
/// The time that a thousand instructions of code are worth, as a share of the kernel's. They take NVRTC about 150 ms.
const COMPILE_SHARE: f64 = 0.03;
/// The thousands of instructions beyond which a compile takes seconds, and the estimate of registers falls far short.
const LONG_CODE: f64 = 2.5;

macro_rules! costs {
    ($($(#[doc = $doc:literal])+ $name:ident: $value:literal,)*) => {
        /// The model's constants. `compiler/examples/fit_model.rs` fits them.
        #[derive(Clone, Copy, Debug)]
        pub struct Costs {
            $($(#[doc = $doc])+ pub $name: f64,)*
        }

        impl Costs {
            /// Those that were fitted on an H100 and an H200.
            pub const FITTED: Self = Self { $($name: $value,)* };

            /// Each constant with its name.
            pub fn named(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

costs! {
    /// Registers: those of any thread.
    base_registers: 11.0,
    /// Registers for the square root of the code's instructions, whose chains the assembler interleaves.
    code_registers: 0.530,
    /// Registers for each that a step's loads of large tensors fill.
    loaded_registers: 0.292,
    /// More for the same, in a loop.
    looped_registers: 0.137,
    /// Registers for each word of a step that comes through the pipeline.
    fetched_registers: 0.883,
    /// Registers for each that the other loads fill.
    broadcast_registers: 0.304,
    /// Registers for each value that a row keeps.
    kept_registers: 0.499,
    /// Registers for each word that a row keeps packed.
    packed_registers: 0.561,
    /// Registers for each element that waits for a merge's second round.
    merged_registers: 0.411,
    /// Registers for each total that lanes exchange.
    exchanged_registers: 0.569,
    /// Registers for each access's address.
    address_registers: 1.01,
    /// Registers for each of an accumulator.
    accumulator_registers: 0.806,
    /// Registers for each position of a tile.
    position_registers: 0.168,

    /// The share of the memory's nominal bandwidth that reads reach.
    read_efficiency: 0.983,
    /// The same for writes.
    write_efficiency: 0.864,
    /// Bytes of that bandwidth that each contiguous stretch loses, when it is read.
    read_stretch_bytes: 11.0,
    /// The same, when it is written.
    written_stretch_bytes: 3.44,
    /// More for one of a single sector, which is half of what memory moves at once. It falls with the square of the length.
    narrow_stretch_bytes: 5.94,
    /// More for one that the end of a line cuts in two.
    broken_stretch_bytes: 92.2,
    /// The share of time that memory loses to blocks that stay for the whole launch, and so drift apart.
    drift_share: 0.0506,
    /// More for the same, if all the traffic were writes.
    written_drift_share: 0.175,
    /// The share that it loses to blocks that come and go, if they were to leave the multiprocessors empty.
    vacancy_share: 0.0571,
    /// The share of L1's passes, and of the schedulers' cycles, that delays memory even when neither is the limit.
    interference_share: 0.0457,
    /// The share of L2 that data can stay in between two passes.
    l2_share: 0.447,
    /// The share of memory's time that a second read takes even then, since L2 is little faster.
    reread_share: 0.2,
    /// Bytes that L2 gives a multiprocessor in a cycle.
    l2_read_rate: 117.8,
    /// Bytes that it takes.
    l2_write_rate: 47.5,
    /// Bytes of that rate for each byte of a sector that a store leaves out.
    unwritten_bytes: 1.24,
    /// Cycles of a multiprocessor's port to L2 for each request.
    request_cycles: 1.20,
    /// Cycles of L1 for each line that is looked up.
    line_cycles: 0.743,
    /// Cycles of L1 for each pass that a load takes.
    wavefront_cycles: 0.0967,
    /// Cycles of L1 for each word that a warp's lanes fetch to shared memory, or read there.
    fetched_word_cycles: 0.814,
    /// Cycles of L1 for each shuffle or access to shared memory.
    exchange_cycles: 0.159,
    /// Cycles of L1 for each access to another block's shared memory.
    remote_cycles: 40.4,

    /// Cycles of a scheduler for an instruction of arithmetic.
    arithmetic_cycles: 0.840,
    /// The same for one of indexing.
    indexing_cycles: 0.759,
    /// The same for one at the end of a row.
    edge_cycles: 2.06,
    /// The same for an access, with its address.
    access_cycles: 2.85,
    /// More for a load that goes through the pipeline.
    fetch_cycles: 6.81,
    /// The same for a step of a loop.
    step_cycles: 53.1,
    /// More for a step of a pipeline.
    fetched_step_cycles: 35.8,
    /// The same for starting a warp.
    start_cycles: 2.58,
    /// Cycles of a multiprocessor for starting a block.
    block_cycles: 150.7,
    /// Cycles of the whole device from one block's start to the next. Of 17,000 timings, none is quicker than that.
    dispatch_cycles: 2.39,
    /// More for each word that a block looks back for at each level, since all blocks read the same few lines of L2.
    polling_cycles: 828.2,

    /// Cycles that a thread waits for memory.
    memory_latency: 1370.0,
    /// The words of a step's loads that double that wait.
    words_in_flight: 162.8,
    /// Cycles that a fetch takes. A pipeline's stages share them.
    fetch_latency: 439.0,
    /// Cycles from one of a warp's instructions to its next, if it runs alone.
    issue_latency: 1.53,
    /// The share of the instructions of a block's other warps on its scheduler that a warp waits for.
    sibling_share: 0.606,
    /// Cycles that a shuffle takes.
    shuffle_latency: 11.3,
    /// Cycles that a barrier takes, for each doubling of the block's warps.
    barrier_latency: 115.0,
    /// Cycles that an exchange within a cluster takes.
    cluster_latency: 973.2,
    /// Cycles that one level of a look-back takes. It waits for the slowest of the earlier blocks.
    look_back_latency: 1020.0,
    /// Cycles from the end of one block to the start of the next in its place.
    turnover_latency: 51.2,
    /// More for each of its warps, since the slowest holds up the rest.
    warp_turnover_latency: 23.6,
    /// More for each doubling of a cluster, whose blocks have to start together.
    cluster_turnover_latency: 143.1,

    /// The power of the norm that combines the parts' times. The higher it is, the better their work overlaps.
    overlap: 3.31,
    /// The same, between all of those and latency.
    latency_overlap: 5.91,
    /// The share of the latency that adds to that for each doubling of a cluster, whose blocks load and store in step.
    lockstep_share: 0.0352,
    /// The same for a loop with a barrier in each step and no pipeline, whose warps all wait for memory together.
    barred_share: 0.0401,
    /// The steps of a block that pass before the device is busy.
    ramp_steps: 1.26,
    /// The share of a block's life that the last wave adds, while the device drains.
    tail_share: 0.321,
    /// Microseconds for a launch.
    launch_time: 0.252,
    /// More for each 100 KB of a multiprocessor's shared memory that its blocks take.
    shared_time: 0.491,
    /// Microseconds for a finisher's launch.
    finisher_time: 1.33,
    /// More microseconds where blocks look back, since a whole wave of them starts and ends together.
    look_back_time: 0.7,
    /// Microseconds for each 1,000 words of partial states at one point of the results.
    states_time: 1.56,
    /// Microseconds for the square of the megabytes of partial states, which leave L2 as they grow.
    spilt_states_time: 0.00766,
    /// Microseconds for each of those megabytes.
    state_bytes_time: 0.472,

    /// The share of the registers that a thread may have, from which wanting more is a risk.
    crowded_from: 0.547,
    /// The share of time that this risk is worth, for each further share of registers.
    crowding_share: 0.805,
    /// The same where the compiler is told how many blocks are resident.
    resident_crowding_share: 0.241,
}

impl Costs {
    /// The registers that a thread would like to have. The assembler's choice is about a fifth off this.
    pub fn registers(&self, demand: &Demand) -> f64 {
        self.base_registers
            + self.code_registers * demand.code.sqrt()
            + (self.loaded_registers + self.looped_registers * f64::from(demand.steps > 0.0)) * demand.loaded
            + self.fetched_registers * demand.fetched
            + self.broadcast_registers * demand.broadcast
            + self.kept_registers * demand.kept
            + self.packed_registers * demand.packed
            + self.merged_registers * demand.merged
            + self.exchanged_registers * demand.exchanged
            + self.address_registers * (demand.addresses + (demand.looked_up - FREE_LOOKUPS).max(0.0))
            + self.accumulator_registers * demand.accumulators
            + self.position_registers * demand.positions
    }

    /// What a search minimises: the time, with penalties for a long compile, for local memory and for the risk of a spill.
    pub fn score(&self, demand: &Demand, gpu: &Gpu) -> f64 {
        let risk = if demand.resident > 0.0 { self.resident_crowding_share } else { self.crowding_share };
        let risk = risk * (self.crowding(demand) - self.crowded_from).max(0.0);
        self.time(demand, gpu) * (1.0 + self.penalties(demand, gpu) + risk)
    }

    /// The share of the registers that a thread may have which it would like to.
    pub(super) fn crowding(&self, demand: &Demand) -> f64 {
        self.registers(demand) / demand.register_limit()
    }

    /// The share of the time that is charged for a long compile, and for what does not fit its registers or shared memory.
    pub(super) fn penalties(&self, demand: &Demand, gpu: &Gpu) -> f64 {
        let code = demand.code / 1e3;
        COMPILE_SHARE * code * (1.0 + code / 4.0)
            + (code - LONG_CODE).max(0.0)
            + f64::from(demand.local > 0.0)
            + f64::from(demand.shared_bytes > gpu.all_shared_bytes().saturating_sub(MOST_BYTES).into())
            + (self.crowding(demand) - 1.0).max(0.0)
    }

    /// The microseconds of a launch and its finisher.
    pub fn time(&self, demand: &Demand, gpu: &Gpu) -> f64 {
        self.estimate(demand, gpu).time
    }

    /// A copy that expects so many times the registers.
    pub fn with_registers_times(mut self, factor: f64) -> Self {
        let of_registers = self.named().into_iter().filter(|(name, _)| name.ends_with("_registers"));
        of_registers.for_each(|(_, value)| *value *= factor);
        self
    }

    /// A copy in which each constant of time is off by up to a factor of two, by chance.
    pub fn shaken(mut self, seed: u64) -> Self {
        for (name, value) in self.named().into_iter().filter(|(name, _)| !name.ends_with("_registers")) {
            let chance = FxBuildHasher.hash_one((seed, name, seed)) as f64 / u64::MAX as f64;
            *value *= (2.0 * chance - 1.0).exp2();
        }
        self
    }
}
