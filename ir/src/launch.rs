//! A program bound to the memory and the numbers of one plan.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::course::Course;
use crate::formula::Formula;
use crate::loops::{Program, Table};
use crate::size::Outer;

/// Scratch memory, and every piece of it, is aligned to this many bytes.
pub const SCRATCH_ALIGNMENT: u64 = 256;

/// One launch of a plan, at one outer size. Its blocks may run in any order, or all at once, unless its program
/// [polls](Program::polls).
#[derive(Clone, Debug)]
pub struct Launch {
    /// The code.
    pub program: Program,
    /// What it does for its kernel.
    pub role: Role,
    /// The number of blocks: at least 1, below 2^31, and a multiple of the cluster's size.
    pub blocks: u64,
    /// The memory behind each of the program's buffers, for one [member](Member) after another.
    pub buffers: Vec<Slot>,
    /// The value of each of the program's arguments, likewise.
    pub args: Vec<Arg>,
    /// How much scratch memory the call must have, for this launch at the least.
    pub scratch_bytes: u64,
    /// The bytes that it reads, with each element counted once.
    pub bytes_read: u64,
    /// The bytes that it writes.
    pub bytes_written: u64,
    /// A rough count of the scalar instructions of all blocks, for deciding whether threads pay.
    pub work: u64,
    /// The memory that each block touches, if that is known.
    pub course: Option<Course>,
    /// The schedule, in a line for people to read.
    pub schedule: String,
    /// What gives its numbers at other outer sizes.
    pub formulas: Arc<Formulas>,
}

/// What a launch does for its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It fills scratch memory beforehand.
    Prepares,
    /// It does the kernel's own work.
    Computes,
    /// It merges the partial states of split reductions.
    Finishes,
}

/// One of the tensors of a list that a launch runs its program for, with buffers, arguments and blocks of its own.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its blocks among the launch's. The program counts them from 0.
    pub blocks: Range<u64>,
    /// Its share of the launch's time, in any unit. It starts where the last member's ends, and is never empty.
    pub effort: Range<u64>,
}

impl Launch {
    /// Launches with no members that do the same, one for each of this one's.
    pub fn apart(&self) -> Vec<Self> {
        let Program { buffers, args, .. } = &self.program;
        let alone = |(number, member): (usize, &Member)| Self {
            program: Program { table: None, ..self.program.clone() },
            blocks: member.blocks.end - member.blocks.start,
            buffers: self.buffers[number * buffers.len()..][..buffers.len()].into(),
            args: self.args[number * args.len()..][..args.len()].into(),
            course: None,
            schedule: self.schedule.clone(),
            formulas: Arc::default(),
            ..*self
        };
        match &self.formulas.members[..] {
            [] => vec![self.clone()],
            members => members.iter().enumerate().map(alone).collect(),
        }
    }
}

/// The parameters of all the members of a launch.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    words: &'a [u64],
    members: &'a [Member],
    /// The buffers and the arguments of each.
    counts: [usize; 2],
}

impl<'a> Parameters<'a> {
    /// Of `words`, so many are the members' `buffers`, and their arguments follow. There must be members.
    pub fn new(words: &'a [u64], buffers: usize, members: &'a [Member]) -> Self {
        Self { words, members, counts: [buffers, words.len() - buffers].map(|count| count / members.len()) }
    }

    /// Those of one member.
    pub fn of(self, member: usize) -> impl Iterator<Item = u64> {
        (0..self.counts[0] + self.counts[1]).map(move |parameter| self.word(member, parameter))
    }

    /// All of them as a GPU's table, in little-endian words.
    pub fn packed(self, table: &Table) -> Vec<u64> {
        // No block reaches a row that has no member.
        let first = |row: usize| self.members.get(row).map_or(u32::MAX.into(), |member| member.blocks.start);
        let mut packed = Vec::with_capacity(table.bytes() / 8);
        packed.extend((0..table.rows).step_by(2).map(|row| first(row) | first(row + 1) << 32));
        packed.extend(table.common.iter().map(|&parameter| self.word(0, parameter)));
        for member in 0..self.members.len() {
            packed.extend(table.own.iter().map(|&parameter| self.word(member, parameter)));
        }
        packed.resize(table.bytes() / 8, 0);
        packed
    }

    fn word(self, member: usize, parameter: usize) -> u64 {
        let [buffers, args] = self.counts;
        match parameter.checked_sub(buffers) {
            None => self.words[member * buffers + parameter],
            Some(arg) => self.words[self.members.len() * buffers + member * args + arg],
        }
    }
}

/// The numbers of a [`Launch`], as expressions of the outer size.
#[derive(Debug, Default)]
pub struct Formulas {
    /// The sizes that they and the program hold for.
    pub sizes: Outer,
    /// The number of blocks.
    pub blocks: Formula,
    /// The memory behind each buffer, with scratch memory laid out for the largest size.
    pub buffers: Vec<Slot>,
    /// The value of each argument.
    pub args: Vec<Arg<Formula>>,
    /// The offset and the bytes of each piece of scratch memory that is touched.
    pub scratch: Vec<(u64, Formula)>,
    /// The bytes that are read.
    pub bytes_read: Formula,
    /// The bytes that are written.
    pub bytes_written: Formula,
    /// The rough count of instructions.
    pub work: Formula,
    /// The memory that each block touches.
    pub course: Option<Course<Formula>>,
    /// The members, if the launch is for a list. They are the same at every size.
    pub members: Vec<Member>,
}

impl Formulas {
    /// The arguments at an outer size.
    pub fn args_at(&self, size: u64) -> Vec<Arg> {
        let at = |arg: &Arg<Formula>| match arg {
            Arg::Fixed(formula) => Arg::Fixed(formula.at(size)),
            Arg::Param(number) => Arg::Param(*number),
        };
        self.args.iter().map(at).collect()
    }
}

/// Moves all the launches of a plan to an outer size that they hold for.
pub fn resize<'a>(launches: impl IntoIterator<Item = &'a mut Launch>, size: u64) {
    let launches = Vec::from_iter(launches);
    let packing = Packing::new(launches.iter().map(|launch| &*launch.formulas), size);
    for launch in launches {
        let formulas = &*launch.formulas;
        (launch.buffers, launch.scratch_bytes) = (packing.buffers(formulas), packing.bytes);
        (launch.blocks, launch.args) = (formulas.blocks.at(size) as u64, formulas.args_at(size));
        launch.course = formulas.course.as_ref().map(|course| course.at(size));
        [launch.bytes_read, launch.bytes_written, launch.work] =
            [&formulas.bytes_read, &formulas.bytes_written, &formulas.work].map(|it| it.at(size) as u64);
    }
}

/// A plan's scratch memory at one outer size, with the gaps closed that its pieces leave by being shorter than planned.
///
/// Pieces that are in use together were planned apart. So it is enough that each still lies after those that it did.
pub struct Packing {
    /// Each planned offset, in order, and where that is now.
    offsets: SmallVec<[(u64, u64); 8]>,
    /// The memory that a run needs.
    pub bytes: u64,
}

impl Packing {
    /// Packs the pieces of all of a plan's launches.
    pub fn new<'a>(launches: impl Iterator<Item = &'a Formulas>, size: u64) -> Self {
        let length = |bytes: &Formula| (bytes.at(size) as u64).next_multiple_of(SCRATCH_ALIGNMENT);
        let mut pieces: SmallVec<[(u64, u64); 8]> =
            launches.flat_map(|it| &it.scratch).map(|(offset, bytes)| (*offset, length(bytes))).collect();
        pieces.sort_unstable();
        pieces.dedup();
        // The pieces that reach past the present offset, by their planned ends, each with its new end.
        let (mut open, mut floor, mut bytes) = (BinaryHeap::new(), 0, 0);
        for (offset, place) in &mut pieces {
            while let Some(&Reverse((end, new_end))) = open.peek()
                && end <= *offset
            {
                floor = u64::max(floor, new_end);
                open.pop();
            }
            let length = std::mem::replace(place, floor);
            open.push(Reverse((offset.saturating_add(length), floor.saturating_add(length))));
            bytes = u64::max(bytes, floor.saturating_add(length));
        }
        Self { offsets: pieces, bytes }
    }

    /// The memory behind each buffer of one of those launches.
    pub fn buffers(&self, launch: &Formulas) -> Vec<Slot> {
        let place = |&slot: &Slot| match slot {
            Slot::Scratch(offset) => {
                let (planned, now) = self.offsets[self.offsets.partition_point(|it| it.0 <= offset) - 1];
                Slot::Scratch(now + (offset - planned))
            }
            _ => slot,
        };
        launch.buffers.iter().map(place).collect()
    }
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
pub enum Arg<Number = i64> {
    /// A number that follows from the plan's shapes.
    Fixed(Number),
    /// The call's run-time scalar of this number.
    Param(usize),
}
