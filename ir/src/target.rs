//! Plain descriptions of devices: all that planning knows about where a kernel will run.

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
}

/// A CUDA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    /// The compute capability, such as 90 for `sm_90`.
    pub arch: u32,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most threads that one multiprocessor holds.
    pub resident_threads: u32,
    /// The most shared memory that a block may declare, in bytes.
    pub shared_bytes: u32,
    /// The most blocks in a cluster: 1 where there are no clusters.
    pub max_cluster: u32,
}

impl Gpu {
    /// The widest access of a thread, in bytes.
    pub const WIDEST_ACCESS: u32 = 16;

    /// A data-centre card of this compute capability, for planning with no GPU at hand.
    pub const fn typical(arch: u32) -> Self {
        let (multiprocessors, resident_threads) = match arch {
            ..80 => (40, 1024),
            80 => (108, 2048),
            81..90 => (84, 1536),
            90..100 => (132, 2048),
            100..110 => (148, 2048),
            110.. => (188, 1536),
        };
        let max_cluster = if arch >= 90 { 8 } else { 1 };
        Self { arch, multiprocessors, resident_threads, shared_bytes: 48 << 10, max_cluster }
    }
}

/// A CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    /// The width of a vector register: 16 or 32.
    pub vector_bytes: u32,
}
