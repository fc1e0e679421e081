//! Device helpers for the generated CUDA. This crate is internal to `hotfuse`.
//!
//! The helpers include no header, and are valid from `sm_75` on. Those under `ptx/` hold all inline
//! PTX and no logic of note, so that tests can stand in for them and run the rest on the host.

/// One file of helpers. Each comes after those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Template {
    /// Type names and reinterpretations, which every other file needs.
    Base,
    /// The start of a kernel.
    Start,
    /// Predicated loads, stores and copies to shared memory, of up to 16 bytes.
    Memory,
    /// Atomic sums and extremes of integers.
    Atomic,
    /// The instructions that convert to and from types of one and two bytes.
    Convert,
    /// The instructions that compute on both halves of a word.
    Paired,
    /// Approximations, wide products, and extrema that keep NaN.
    Math,
    /// Shuffles, votes, shared memory and the block's barrier.
    Block,
    /// Distributed shared memory and the cluster's barrier.
    Cluster,
    /// The barrier of a cooperative launch.
    Grid,
    /// The words that blocks leave for later ones.
    Mailbox,
    /// What a kernel needs to tell the host of a fault.
    Signal,
    /// Which threads of a warp write to one place.
    Turns,
    /// Loads that may cross the end of a tensor.
    Clip,
    /// Runs that start at any address.
    Shift,
    /// Unpacking, rounding and packing of half types.
    Half,
    /// Sums and products of half types, two at a time.
    Pairs,
    /// Rounding and packing of the floats of one byte.
    Byte,
    /// Integer arithmetic that wraps and never traps.
    Integer,
    /// Powers of integers.
    Power,
    /// Shifts, and the halves of a product.
    Bits,
    /// Casts from floats to integers.
    Saturate,
    /// The greater and the lesser of two floats.
    Extremum,
    /// Quotients and reciprocals of floats.
    Divide,
    /// Square roots.
    Root,
    /// The logarithm of the gamma function.
    Gamma,
    /// The hyperbolic tangent of half types.
    Tanh,
    /// The exponential of a distance below a maximum.
    Decay,
    /// The record of a failed check.
    Fault,
    /// The parameters of a launch that has members.
    Table,
}

impl Template {
    /// Every file, in order.
    pub const ALL: [Self; 30] = {
        use Template::*;
        [
            Base, Start, Memory, Atomic, Convert, Paired, Math, Block, Cluster, Grid, Mailbox, Signal, Turns,
            Clip, Shift, Half, Pairs, Byte, Integer, Power, Bits, Saturate, Extremum, Divide, Root, Gamma,
            Tanh, Decay, Fault, Table,
        ]
    };

    /// The file's text.
    pub const fn source(self) -> &'static str {
        match self {
            Self::Base => include_str!("base.cuh"),
            Self::Start => include_str!("ptx/start.cuh"),
            Self::Memory => include_str!("ptx/memory.cuh"),
            Self::Atomic => include_str!("ptx/atomic.cuh"),
            Self::Convert => include_str!("ptx/convert.cuh"),
            Self::Paired => include_str!("ptx/paired.cuh"),
            Self::Math => include_str!("ptx/math.cuh"),
            Self::Block => include_str!("ptx/block.cuh"),
            Self::Cluster => include_str!("ptx/cluster.cuh"),
            Self::Grid => include_str!("ptx/grid.cuh"),
            Self::Mailbox => include_str!("ptx/mailbox.cuh"),
            Self::Signal => include_str!("ptx/signal.cuh"),
            Self::Fault => include_str!("fault.cuh"),
            Self::Table => include_str!("table.cuh"),
            Self::Turns => include_str!("turns.cuh"),
            Self::Clip => include_str!("clip.cuh"),
            Self::Shift => include_str!("shift.cuh"),
            Self::Tanh => include_str!("tanh.cuh"),
            Self::Decay => include_str!("decay.cuh"),
            Self::Half => include_str!("half.cuh"),
            Self::Pairs => include_str!("pairs.cuh"),
            Self::Byte => include_str!("byte.cuh"),
            Self::Integer => include_str!("integer.cuh"),
            Self::Power => include_str!("power.cuh"),
            Self::Bits => include_str!("bits.cuh"),
            Self::Saturate => include_str!("saturate.cuh"),
            Self::Divide => include_str!("divide.cuh"),
            Self::Root => include_str!("root.cuh"),
            Self::Gamma => include_str!("gamma.cuh"),
            Self::Extremum => include_str!("extremum.cuh"),
        }
    }

    /// The file that this one is built on.
    pub const fn needs(self) -> Option<Self> {
        match self {
            Self::Clip => Some(Self::Memory),
            Self::Half | Self::Byte | Self::Saturate => Some(Self::Convert),
            Self::Bits | Self::Extremum | Self::Divide | Self::Root | Self::Tanh => Some(Self::Math),
            Self::Pairs => Some(Self::Paired),
            Self::Decay => Some(Self::Extremum),
            Self::Power => Some(Self::Integer),
            Self::Cluster | Self::Turns => Some(Self::Block),
            Self::Fault => Some(Self::Signal),
            _ => None,
        }
    }

    /// Whether the file is plain C++, which a host's compiler can build.
    pub const fn is_portable(self) -> bool {
        use Template::*;
        !matches!(
            self,
            Start | Memory | Atomic | Convert | Paired | Math | Block | Cluster | Grid | Mailbox | Signal
        )
    }
}
