//! Plain descriptions of devices: all that planning knows about where a kernel will run.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::loops::WARP;

/// A device to plan for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// A CUDA GPU.
    Gpu(Gpu),
    /// The host. Its number of threads is left out, so that it cannot change a result.
    Cpu(Cpu),
}

impl Target {
    /// The number of bytes modulo which a tensor's address matters to a plan.
    pub const fn alignment(&self) -> u32 {
        match self {
            Self::Gpu(_) => Gpu::WIDEST_ACCESS,
            Self::Cpu(cpu) => cpu.vector_bytes,
        }
    }

    /// All that the lowering knows of the device.
    pub const fn capabilities(&self) -> Capabilities {
        match self {
            Self::Gpu(gpu) => Capabilities {
                lanes: Lanes::Threads,
                shared_bytes: gpu.all_shared_bytes(),
                narrowest_index: DType::I32,
                distribution: Distribution::Cyclic,
                aligned_access_bytes: Some(Gpu::WIDEST_ACCESS),
                row_alignment: RowAlignment::Masked,
                prefetches: false,
                has_predication: true,
                encodes_bytes: true,
                hides_latency: true,
                hoists_loads: true,
                fuses_products: true,
                makes_optional_checks: false,
                has_fault_buffer: true,
                can_stop: false,
            },
            Self::Cpu(cpu) => Capabilities {
                lanes: Lanes::Vector(cpu.vector_bytes / 4),
                shared_bytes: 0,
                narrowest_index: DType::I64,
                distribution: Distribution::Blocked,
                aligned_access_bytes: None,
                row_alignment: RowAlignment::Peeled,
                prefetches: true,
                has_predication: false,
                encodes_bytes: false,
                hides_latency: false,
                hoists_loads: false,
                fuses_products: false,
                makes_optional_checks: true,
                has_fault_buffer: false,
                can_stop: true,
            },
        }
    }
}

/// What a device can do, and how it likes that done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// What the lanes of a block are.
    pub lanes: Lanes,
    /// The most shared memory of a block, in bytes.
    pub shared_bytes: u32,
    /// The type of a program's indices, unless one of them needs an i64.
    pub narrowest_index: DType,
    /// How the steps of a dimension are dealt out to blocks.
    pub distribution: Distribution,
    /// The widest access, where each lane makes aligned accesses of its own and the hardware coalesces them.
    /// Otherwise an access is of a vector across the lanes, at any address.
    pub aligned_access_bytes: Option<u32>,
    /// How a row is aligned, if its schedule asks for that.
    pub row_alignment: RowAlignment,
    /// Whether it pays to ask for cache lines before they are needed.
    pub prefetches: bool,
    /// Whether a mask costs next to nothing, so that a body needs no version without masks.
    pub has_predication: bool,
    /// Whether its emitter takes [`Encode`](crate::ScalarOp::Encode), which the lowering otherwise spells out.
    pub encodes_bytes: bool,
    /// Whether other warps run while one waits for a result. If not, the code interleaves independent chains.
    pub hides_latency: bool,
    /// Whether there are registers enough to have all of a scope's loads in flight before the first use.
    pub hoists_loads: bool,
    /// Whether a multiply-add is sure to round once.
    pub fuses_products: bool,
    /// Whether checks are made that are not [required](crate::fault::Check::is_required).
    pub makes_optional_checks: bool,
    /// Whether a program takes a pointer to where it records a fault.
    pub has_fault_buffer: bool,
    /// Whether a long block can look for a request to stop.
    pub can_stop: bool,
}

/// What the lanes of a block are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// SIMT: as many threads as the schedule says, each of which runs the program on scalars.
    Threads,
    /// SIMD: one thread, whose vector registers have this many lanes.
    Vector(u32),
}

impl Lanes {
    /// Whether a value that varies across lanes is a vector.
    pub const fn are_simd(self) -> bool {
        matches!(self, Self::Vector(_))
    }
}

/// How the steps of a dimension are dealt out to blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// A grid-stride loop: blocks take steps in turn, so that they read neighbouring memory at one time.
    Cyclic,
    /// Each block takes consecutive steps, so that it reads one stream.
    Blocked,
}

/// How a row that starts at an odd address is aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowAlignment {
    /// The row starts at its address rounded down to a run, and both its ends are masked.
    Masked,
    /// A pass that only stores peels off the elements before the row's first whole cache line.
    Peeled,
}

/// A CUDA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// The compute capability, such as 90 for `sm_90`.
    pub arch: u32,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most threads that one multiprocessor holds, at full occupancy.
    pub resident_threads: u32,
    /// The most shared memory that a block may declare, in bytes.
    pub shared_bytes: u32,
    /// The most blocks in a cluster: 1 where there are no clusters.
    pub max_cluster: u32,
    /// The most blocks that one multiprocessor holds.
    pub resident_blocks: u32,
    /// The shared memory of one multiprocessor, in bytes.
    pub resident_shared_bytes: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u32,
    /// The multiprocessors' highest clock rate.
    pub megahertz: u32,
    /// The memory's nominal bandwidth.
    pub gigabytes_a_second: u32,
    /// The most bytes of a launch's parameters.
    #[serde(default)]
    pub parameter_bytes: u32,
}

impl Gpu {
    /// The registers of a multiprocessor, on every architecture from sm_75 on.
    pub const REGISTER_FILE: u32 = 1 << 16;
    /// Its schedulers. Each issues an instruction of one of its warps in a cycle.
    pub const SCHEDULERS: u32 = 4;
    /// Each has its own part of the registers, from which a warp takes all of its.
    const SCHEDULER_REGISTERS: u32 = Self::REGISTER_FILE / Self::SCHEDULERS;
    /// A thread's registers come in multiples of this.
    const REGISTER_UNIT: u32 = 8;

    /// The widest access of a thread, in bytes.
    pub const WIDEST_ACCESS: u32 = 16;
    /// The bytes that L2 moves together.
    pub const SECTOR_BYTES: u32 = 32;

    /// The shared memory that the driver keeps for itself beside each block's.
    pub const RESERVED_SHARED_BYTES: u32 = 1024;

    /// The room for a launch's parameters, if the driver and the compiler are of this version of CUDA or later, such as 12040.
    pub const fn room_for_parameters(version: u32) -> u32 {
        if version >= 12010 { 32_764 } else { 4096 }
    }

    /// Whether threads can copy to shared memory in the background.
    pub const fn can_fetch(&self) -> bool {
        self.arch >= 80
    }

    /// The most shared memory of a block, which has to ask for what it cannot declare.
    pub const fn all_shared_bytes(&self) -> u32 {
        let left = self.resident_shared_bytes.saturating_sub(Self::RESERVED_SHARED_BYTES);
        if left > self.shared_bytes { left } else { self.shared_bytes }
    }

    /// The blocks of so many threads whose registers a multiprocessor has room for.
    pub const fn resident_by_registers(threads: u32, registers: u32) -> u32 {
        let warps = Self::SCHEDULER_REGISTERS / (registers.next_multiple_of(Self::REGISTER_UNIT) * WARP);
        Self::SCHEDULERS * warps / threads.div_ceil(WARP)
    }

    /// The blocks of so many threads, with so many bytes of shared memory, that a multiprocessor holds if their registers fit.
    pub fn most_resident(&self, threads: u32, shared_bytes: u32) -> u32 {
        let by_threads = self.resident_threads / threads.next_multiple_of(WARP);
        let by_memory = self.resident_shared_bytes / shared_bytes.saturating_add(Self::RESERVED_SHARED_BYTES);
        by_threads.min(by_memory).min(self.resident_blocks)
    }

    /// The most registers that a thread may have, if so many such blocks are to be resident.
    pub fn register_limit(threads: u32, resident: u32) -> u32 {
        const MOST: u32 = 255;
        let warps = (threads.div_ceil(WARP) * resident).div_ceil(Self::SCHEDULERS);
        (Self::SCHEDULER_REGISTERS / (warps * WARP * Self::REGISTER_UNIT) * Self::REGISTER_UNIT).min(MOST)
    }

    /// A data-centre card of this compute capability, for planning with no GPU at hand.
    pub const fn typical(arch: u32) -> Self {
        // A T4, an A100, an A40, an H100, a B200 and an RTX PRO 6000.
        let (multiprocessors, resident_threads, resident_blocks, shared_kib, l2_mib, megahertz, bandwidth) =
            match arch {
                ..80 => (40, 1024, 16, 64, 4, 1590, 320),
                80 => (108, 2048, 32, 164, 40, 1410, 2039),
                81..90 => (84, 1536, 16, 100, 6, 1740, 696),
                90..100 => (132, 2048, 32, 228, 50, 1980, 3352),
                100..110 => (148, 2048, 32, 228, 126, 1965, 7672),
                110.. => (188, 1536, 24, 100, 128, 2430, 1597),
            };
        Self {
            arch,
            multiprocessors,
            resident_threads,
            shared_bytes: 48 << 10,
            max_cluster: if arch >= 90 { 8 } else { 1 },
            resident_blocks,
            resident_shared_bytes: shared_kib << 10,
            l2_bytes: l2_mib << 20,
            megahertz,
            gigabytes_a_second: bandwidth,
            parameter_bytes: Self::room_for_parameters(u32::MAX),
        }
    }
}

/// A CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    /// The width of a vector register: 16 or 32.
    pub vector_bytes: u32,
    /// The threads that may share a launch. Only hints depend on it, since it must change no result.
    pub threads: u32,
}

impl Cpu {
    /// A small machine with vectors of this width, for planning with none at hand.
    pub const fn typical(vector_bytes: u32) -> Self {
        Self { vector_bytes, threads: 4 }
    }
}
