//! A program bound to the memory and the numbers of one plan.

use crate::loops::Program;

/// Scratch memory, and every offset into it, is aligned to this many bytes.
pub const SCRATCH_ALIGNMENT: u64 = 256;

/// One launch of a plan. Its blocks may run in any order, or all at once.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The code.
    pub program: Program,
    /// The number of blocks: at least 1, below 2^31, and a multiple of the cluster's size.
    pub blocks: u64,
    /// The memory behind each of the program's buffers.
    pub buffers: Vec<Slot>,
    /// The value of each of the program's arguments.
    pub args: Vec<Arg>,
    /// How much scratch memory the call must have for this launch.
    pub scratch_bytes: u64,
    /// The bytes that it reads, with each element counted once.
    pub bytes_read: u64,
    /// The bytes that it writes.
    pub bytes_written: u64,
    /// A rough count of the scalar instructions of all blocks, for deciding whether threads pay.
    pub work: u64,
    /// The schedule, in a line for people to read.
    pub schedule: String,
}

/// A piece of a call's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Slot {
    /// The element of this input whose coordinates are all zero.
    Input(usize),
    /// The same, of an output.
    Output(usize),
    /// This many bytes into the call's scratch memory, which starts undefined.
    Scratch(u64),
    /// Where a GPU records the first failed check. It is null if faults are ignored.
    Faults,
}

/// Where an argument's 64 bits come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arg {
    /// A number that follows from the plan's shapes.
    Fixed(i64),
    /// The call's run-time scalar of this number.
    Param(usize),
}
