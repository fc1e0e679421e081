//! What an emitter sees: statements over registers, for one block of a launch.
//!
//! A block has [`Program::lanes`] lanes. On a GPU they are threads, and every register is a scalar
//! of its thread. On a CPU a block is a task, and its lanes are those of the vector registers.
//! Values are already shared, hoisted and unrolled, so an emitter translates one statement at a time.

mod cooperation;
mod display;
mod table;

use smallvec::SmallVec;

use crate::collisions::Collisions;
use crate::{DType, Scalar, ScalarOp, fault};
pub use cooperation::{Exchange, Fetch, LaneDigits, Scope, Shared, Space, WARP, Word};
pub use table::{Column, Table};

/// The code of one launch. Two launches with equal programs share their machine code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// What a profiler calls it: [the operations in it](crate::graph::Graph::name_of), or nothing.
    pub name: String,
    /// The pointers that it takes.
    pub buffers: Vec<Buffer>,
    /// The values that it takes after those, each in the low bytes of 64 bits.
    pub args: Vec<DType>,
    /// The type of each register.
    pub registers: Vec<Type>,
    /// Memory that is private to a GPU thread or a CPU task, and starts undefined.
    pub arrays: Vec<Array>,
    /// Memory that the threads of a block have in common.
    pub shared: Vec<Shared>,
    /// The lanes of a block: a power of two on a CPU. Threads that combine or shuffle values are that, or whole warps.
    pub lanes: u32,
    /// Which digit of a thread's number is not binary. See [`LaneDigits`].
    pub odd_digit: u32,
    /// The blocks of a cluster: 1 for none.
    pub cluster: u32,
    /// The blocks that a GPU's multiprocessor has to hold at once, or 0.
    pub resident: u32,
    /// How its blocks start on a GPU.
    pub start: Start,
    /// How many of its first statements need not wait for earlier launches.
    pub head_start: usize,
    /// What each [`Stmt::Check`] reports.
    pub checks: Vec<fault::Check>,
    /// Whether a block takes so long on a CPU that its loops must look for a request to stop.
    pub stoppable: bool,
    /// How a GPU's launch passes the buffers and arguments of its members, if it has any.
    pub table: Option<Table>,
    /// The code.
    pub body: Vec<Stmt>,
}

impl Program {
    /// The type of a register.
    #[inline]
    pub fn type_of(&self, reg: Reg) -> Type {
        self.registers[reg.0 as usize]
    }

    /// How the masks of its [`Combine`]s take a thread's number apart.
    pub fn lane_digits(&self) -> LaneDigits {
        LaneDigits { lanes: self.lanes, odd_digit: self.odd_digit }
    }

    /// The type of the elements at an address.
    pub fn dtype_at(&self, address: &Address) -> DType {
        match address.space {
            Space::Global => self.buffers[address.buffer].dtype,
            Space::Shared | Space::Remote(_) => self.shared[address.buffer].dtype,
        }
    }

    /// The shared memory that a block needs, in whole widest accesses.
    pub fn shared_bytes(&self) -> u32 {
        self.shared.iter().map(Shared::end).max().unwrap_or(0).next_multiple_of(16)
    }

    /// Whether it has a barrier of the grid, so that all its blocks have to run at once.
    pub fn is_cooperative(&self) -> bool {
        self.body.iter().any(|stmt| stmt.any(&|stmt| *stmt == Stmt::Barrier(Scope::Grid)))
    }

    /// Whether its blocks wait for earlier ones, so that they have to start in order.
    pub fn polls(&self) -> bool {
        self.body.iter().any(|stmt| stmt.any(&|stmt| matches!(stmt, Stmt::Poll(_))))
    }
}

/// How a launch follows those before it in its plan. To ignore this is always right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Start {
    /// Whether it may run beside them, back to the last one that may not. It still ends after them.
    pub beside: bool,
    /// Whether the next launch may start while it still waits for them. One that runs beside it then runs beside them too.
    pub yields: bool,
    /// The same for its finisher, if it has one.
    pub finisher_yields: bool,
    /// Whether they write no input that it reads, so that it may load those while it waits.
    pub reads_ahead: bool,
    /// Whether its blocks start from the last. It has no clusters then.
    pub backwards: bool,
}

/// A pointer argument. No other one reaches an element that is written through this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the program stores to it.
    pub written: bool,
    /// Whether a GPU's launch only reads it, whole and about in the order of memory. To ignore this is always right.
    pub read_whole: bool,
}

/// A register, which is defined once and is visible to the end of the block of statements it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(pub u32);

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each value.
    pub dtype: DType,
    /// Whether there is a value for each lane. It is never set on a GPU.
    pub vector: bool,
}

/// An array of registers' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    /// The type of an entry.
    pub entry: Type,
    /// The number of entries.
    pub len: u64,
}

/// A statement. Indices are scalar integers, always i64 on a CPU, and conditions are scalar bools.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    /// Defines a register.
    Let(Reg, Inst),
    /// Defines a variable with a first value of its type. Only `Set` and [`Inst::Get`] use it.
    Var(Reg, Reg),
    /// Gives a variable a new value.
    Set(Reg, Reg),
    /// Writes an entry of an array.
    Keep {
        /// The array's number.
        array: usize,
        /// The entry.
        index: Reg,
        /// The value.
        value: Reg,
    },
    /// Puts the lanes of an array's first entries, which are vectors of i32 or i64, in ascending order. Only on a CPU.
    Sort {
        /// The array's number.
        array: usize,
        /// The number of those entries.
        entries: Reg,
    },
    /// Writes memory.
    Store(Store),
    /// Writes one element for each lane, wherever they lie.
    Scatter(Scatter),
    /// Hints that the element at this address is needed soon. On a CPU it need not exist. On a GPU it must, where a
    /// condition holds.
    Prefetch(Address, Option<Reg>),
    /// `for (counter = start; counter < end; counter += step)`.
    For {
        /// The register that the loop defines.
        counter: Reg,
        /// Its first value.
        start: Reg,
        /// Its bound.
        end: Reg,
        /// Its positive increment.
        step: Reg,
        /// The statements to repeat.
        body: Vec<Stmt>,
    },
    /// Runs the first statements if the condition holds, which it usually does, else the second.
    If(Reg, Vec<Stmt>, Vec<Stmt>),
    /// Reduces values across lanes. Every lane of the block, and of the cluster, gets here together. Where lanes are
    /// threads, a pass expands it into shuffles and shared memory, so only an emitter of vectors sees one.
    Combine(Combine),
    /// Waits until every thread of a scope is here.
    Barrier(Scope),
    /// Takes a step in a cluster's exchange.
    Exchange(Exchange),
    /// Publishes words for later blocks.
    Post(Vec<Word>),
    /// Waits until earlier blocks have posted all these words, and defines their registers. One that is not wanted is
    /// unspecified.
    Poll(Vec<Word>),
    /// Takes a step in a copy to shared memory.
    Fetch(Fetch),
    /// Records a fault, unless the run has recorded one already, and goes on.
    Check(Check),
}

/// How a register gets its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// A scalar constant.
    Const(Scalar),
    /// The program's argument of this number.
    Arg(usize),
    /// The block's number within the launch, or within its member, as an index.
    Block,
    /// The lane's number: an index on a GPU, and a vector of i32 on a CPU.
    Lane,
    /// An operation on operands that are all scalars or all vectors.
    Apply(ScalarOp, SmallVec<[Reg; 3]>),
    /// `value * multiplier >> shift` on scalar indices, in 64 unsigned bits: a division by a known
    /// number. `value` is in `0..2^31`, and `multiplier` is its register's low 32 bits, unsigned.
    Scale {
        /// The dividend.
        value: Reg,
        /// The divisor's scaled reciprocal.
        multiplier: Reg,
        /// The scale's logarithm, which is below 64.
        shift: Reg,
    },
    /// A scalar in every lane. Only on a CPU.
    Splat(Reg),
    /// A vector of one scalar for each lane. Only on a CPU.
    Pack(Vec<Reg>),
    /// Reads memory. With a `run` above 1, only `Element`, `Shifted` and `Opaque` use the register.
    Load(Load),
    /// Reads one element for each lane of a vector, wherever they lie. Only on a CPU.
    Gather(Gather),
    /// One element of a loaded run.
    Element(Reg, u32),
    /// The run that starts some elements into the first of two loaded ones, and goes on in the second. Each has 16 bytes.
    /// Only on a GPU.
    Shifted([Reg; 2], Reg),
    /// A copy of a loaded run that the GPU's compiler cannot see through, so that it keeps the run
    /// packed and computes from it again, instead of keeping wider values. Only on a GPU.
    Opaque(Reg),
    /// A value of 4 or 8 bytes, from the thread whose lane's number is this one's exclusive or the given bits. Those
    /// stay within a warp, all of whose threads get here together. On a CPU it is any vector, and there is one bit.
    Shuffle(Reg, u32),
    /// A variable's present value.
    Get(Reg),
    /// An entry of the array of this number.
    Kept(usize, Reg),
}

/// The place of `run` consecutive elements for each lane: element `k` of lane `l` is at
/// `index + offset + l * stride + k`, counted in elements from the buffer's pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The memory that the buffer is in.
    pub space: Space,
    /// The buffer's number there.
    pub buffer: usize,
    /// The part of the position that varies.
    pub index: Reg,
    /// The part that does not.
    pub offset: i64,
    /// The distance between lanes, of any sign, if vectors are moved. It is often an [`Inst::Const`].
    pub stride: Option<Reg>,
    /// On a GPU, a power of two of at most 16 bytes, to which the address is aligned. On a CPU, 1 for
    /// scalars, and 1, 2 or 4 for vectors, which may have any alignment. A load of bf16 vectors may also take 8.
    pub run: u32,
}

impl Address {
    /// The element of a global buffer at an index.
    pub fn of(buffer: usize, index: Reg) -> Self {
        Self { space: Space::Global, buffer, index, offset: 0, stride: None, run: 1 }
    }

    fn visit(&mut self, visit: &mut impl FnMut(&mut Reg)) {
        std::iter::once(&mut self.index).chain(&mut self.stride).for_each(&mut *visit);
        if let Space::Remote(rank) = &mut self.space {
            visit(rank);
        }
    }
}

/// A read. What is not read has an unspecified value, which is never a reason to trap. Clamping an
/// unspecified i64, by a `Max` with 0 and then a `Min`, gives a value within those bounds, on which an address may depend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    /// Where from.
    pub from: Address,
    /// Nothing may be read unless this holds.
    pub when: Option<Reg>,
    /// Only the elements at `clip[0] <= position < clip[1]` may be read. Nearly always all are inside.
    pub clip: Option<[Reg; 2]>,
}

impl Load {
    /// Calls `visit` on each register that it uses.
    pub fn visit(&mut self, visit: &mut impl FnMut(&mut Reg)) {
        self.from.visit(visit);
        self.when.iter_mut().chain(self.clip.iter_mut().flatten()).for_each(visit);
    }
}

/// A read at positions that come from data: that of each lane is at `base + at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    /// The buffer's number.
    pub buffer: usize,
    /// The index that the lanes have in common.
    pub base: Reg,
    /// A vector in the dtype of an index.
    pub at: Reg,
    /// The first and the last position that may be read, unless every lane's is sure to exist. Outside them the value is
    /// unspecified.
    pub bounds: Option<[Reg; 2]>,
}

/// A write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// Where to.
    pub to: Address,
    /// One register for each element of the run.
    pub values: SmallVec<[Reg; 4]>,
    /// Nothing is written unless this holds.
    pub when: Option<Reg>,
    /// Only the lanes below this index write. It may be negative, or above the number of lanes.
    pub lanes: Option<Reg>,
    /// Whether to write past the caches. The elements are then contiguous, and aligned to their total
    /// size, or to that of a vector of f32 if that is less. Only on a CPU.
    pub streams: bool,
}

/// A write at positions that come from data. On a CPU its registers are vectors. The position and the value of a lane that
/// does not write may be unspecified, and loaded from elements that do not exist. Those of the others never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The buffer's number.
    pub buffer: usize,
    /// On a CPU, an index that is added to the position of each lane.
    pub base: Option<Reg>,
    /// The position, in the dtype of an index.
    pub at: Reg,
    /// The value.
    pub value: Reg,
    /// Whether the lane writes.
    pub when: Reg,
    /// On a CPU, only the lanes below this index may, as for a [`Store`].
    pub lanes: Option<Reg>,
    /// What becomes of the elements that go to one place. A CPU writes its lanes in turn. So does a GPU's warp, unless
    /// any thread may write at any time. All its threads must then get here, and its later writes follow these.
    pub collisions: Collisions,
}

/// An all-reduce across lanes, in an order that is fixed, and the same for all that get the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Combine {
    /// The registers that it defines, one for each value. They are scalars.
    pub results: Vec<Reg>,
    /// The values, each with its own operation: `Add`, `Mul`, `Max` or `Min`. None is of a half type.
    pub values: Vec<(ScalarOp, Reg)>,
    /// Lanes whose numbers differ only in these [digits](LaneDigits) are combined. On a CPU, that is all of them.
    pub lane_bits: u32,
    /// Lanes whose numbers differ only in these other digits are known to have the same values. If that is all of a CPU's,
    /// their one value is the result.
    pub agreeing: u32,
    /// Whether the same lanes of the cluster's other blocks are combined too.
    pub cluster: bool,
    /// The values that the schedule asks for, which are at least those that are left. Extents that are compiled in make
    /// some needless, so only this number may decide the order.
    pub breadth: u32,
}

/// A test of data. On a CPU, each of its registers may be a scalar or a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// Its place in [`Program::checks`].
    pub number: usize,
    /// Whether there is a fault, which is rare.
    pub fails: Reg,
    /// The i64 or f64 to report. It may be unspecified in a lane that has no fault.
    pub value: Reg,
    /// The bound to report, likewise.
    pub bound: Reg,
    /// The number of the buffer that takes the record. Only on a GPU.
    pub record: Option<usize>,
}

impl Stmt {
    /// Whether a test holds for this statement, or for one within it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        let within = |block: &[Self]| block.iter().any(|stmt| stmt.any(test));
        test(self)
            || match self {
                Self::For { body, .. } => within(body),
                Self::If(_, then, otherwise) => within(then) || within(otherwise),
                _ => false,
            }
    }

    /// Calls `visit` on each statement of a block, and then on those within it.
    pub fn walk(block: &mut [Self], visit: &mut impl FnMut(&mut Self)) {
        for stmt in block {
            visit(stmt);
            match stmt {
                Self::For { body, .. } => Self::walk(body, visit),
                Self::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|block| Self::walk(block, visit))
                }
                _ => {}
            }
        }
    }

    /// The registers that [`Self::visit`] meets.
    pub fn registers(&self) -> SmallVec<[Reg; 4]> {
        let mut bare = match *self {
            Self::For { counter, start, end, step, .. } => {
                Self::For { counter, start, end, step, body: vec![] }
            }
            Self::If(condition, ..) => Self::If(condition, vec![], vec![]),
            _ => self.clone(),
        };
        let mut registers = SmallVec::new();
        bare.visit(&mut |reg| registers.push(*reg));
        registers
    }

    /// Calls `visit` on each register that it uses or defines, but not on those of statements within it.
    pub fn visit(&mut self, visit: &mut impl FnMut(&mut Reg)) {
        match self {
            Self::Let(reg, inst) => {
                inst.visit(visit);
                visit(reg);
            }
            Self::Var(a, b) | Self::Set(a, b) | Self::Keep { index: a, value: b, .. } => {
                [a, b].into_iter().for_each(visit)
            }
            Self::Store(Store { to, values, when, lanes, .. }) => {
                to.visit(visit);
                values.iter_mut().chain(when).chain(lanes).for_each(visit);
            }
            Self::Scatter(Scatter { base, at, value, when, lanes, .. }) => {
                base.iter_mut().chain([at, value, when]).chain(lanes).for_each(visit)
            }
            Self::For { counter, start, end, step, .. } => {
                [start, end, step, counter].into_iter().for_each(visit)
            }
            Self::If(reg, ..)
            | Self::Sort { entries: reg, .. }
            | Self::Exchange(Exchange::Receive { turn: reg, .. }) => visit(reg),
            Self::Prefetch(address, when) => {
                address.visit(visit);
                when.iter_mut().for_each(visit);
            }
            Self::Exchange(Exchange::Send { to, value, turn }) => {
                to.visit(visit);
                [value, turn].into_iter().for_each(visit);
            }
            Self::Post(words) | Self::Poll(words) => {
                for Word { at, when, value } in words {
                    at.visit(visit);
                    [when, value].into_iter().for_each(&mut *visit);
                }
            }
            Self::Fetch(Fetch::Start { from, to, .. }) => {
                from.visit(visit);
                to.visit(visit);
            }
            Self::Barrier(_)
            | Self::Exchange(Exchange::Open | Exchange::AwaitOpen)
            | Self::Fetch(Fetch::Commit | Fetch::Await(_)) => {}
            Self::Check(Check { fails, value, bound, .. }) => {
                [fails, value, bound].into_iter().for_each(visit)
            }
            Self::Combine(Combine { results, values, .. }) => {
                values.iter_mut().map(|(_, reg)| reg).chain(results).for_each(visit)
            }
        }
    }
}

impl Inst {
    /// The registers that it uses.
    pub fn operands(&self) -> SmallVec<[Reg; 4]> {
        let mut operands = SmallVec::new();
        self.clone().visit(&mut |reg| operands.push(*reg));
        operands
    }

    /// Calls `visit` on each register that it uses.
    pub fn visit(&mut self, visit: &mut impl FnMut(&mut Reg)) {
        match self {
            Self::Const(_) | Self::Arg(_) | Self::Block | Self::Lane => {}
            Self::Apply(_, operands) => operands.iter_mut().for_each(visit),
            Self::Scale { value, multiplier, shift } => {
                [value, multiplier, shift].into_iter().for_each(visit)
            }
            Self::Pack(lanes) => lanes.iter_mut().for_each(visit),
            Self::Load(load) => load.visit(visit),
            Self::Gather(Gather { base, at, bounds, .. }) => {
                [base, at].into_iter().chain(bounds.iter_mut().flatten()).for_each(visit)
            }
            Self::Shifted(runs, by) => runs.iter_mut().chain([by]).for_each(visit),
            Self::Splat(reg)
            | Self::Element(reg, _)
            | Self::Opaque(reg)
            | Self::Shuffle(reg, _)
            | Self::Get(reg)
            | Self::Kept(_, reg) => visit(reg),
        }
    }
}
