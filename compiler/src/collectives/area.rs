//! Double buffering of the shared memory that trips go through.
//!
//! Successive trips use the two halves of their area in turn. A half is therefore written again only after the next
//! trip's wait, which ends only once every warp is past its reads, and no second barrier is needed.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Add, And};
use hotfuse_ir::index::Index;
use hotfuse_ir::loops::{Reg, Shared};

use crate::code::Code;

/// What a program's trips ask of an area.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    half_bytes: u32,
    trips: u32,
    /// Whether a trip is in a loop or a branch, so that the turns have to be counted at run time.
    is_nested: bool,
}

impl Demand {
    pub fn add(&mut self, bytes: u32, is_nested: bool) {
        self.half_bytes = self.half_bytes.max(bytes.next_multiple_of(16));
        self.trips += 1;
        self.is_nested |= is_nested;
    }

    pub fn is_any(&self) -> bool {
        self.trips > 0
    }

    pub fn bytes(&self) -> u32 {
        self.half_bytes * if self.is_nested { 2 } else { self.trips.min(2) }
    }
}

pub(super) struct Area {
    start: u32,
    demand: Demand,
    turns: Turns,
}

/// The number of trips so far.
enum Turns {
    Known(u32),
    Variable(Reg),
}

/// One trip's use of an area.
pub(super) struct Turn {
    /// Its number.
    pub number: Reg,
    /// Which half it has, as 0 or 1.
    half: Index,
}

impl Area {
    pub fn new(code: &mut Code, start: u32, demand: Demand) -> Self {
        let turns = match demand.is_nested {
            true => {
                let zero = code.index_constant(0);
                Turns::Variable(code.declare(zero))
            }
            false => Turns::Known(0),
        };
        Self { start, demand, turns }
    }

    pub fn next_turn(&mut self, code: &mut Code) -> Turn {
        match &mut self.turns {
            Turns::Known(turns) => {
                let number = i64::from(std::mem::replace(turns, *turns + 1));
                Turn { number: code.index_constant(number), half: (number % 2).into() }
            }
            Turns::Variable(turns) => {
                let (number, one) = (code.get(*turns), code.index_constant(1));
                let next = code.apply(Add, &[number, one]);
                code.set(*turns, next);
                let half = code.apply(And, &[number, one]);
                Turn { number, half: code.bind(half, 2) }
            }
        }
    }

    /// The whole area as a buffer of one dtype, and where the element that is `byte` into a turn's half lies in that.
    pub fn locate(&self, code: &mut Code, turn: &Turn, dtype: DType, byte: u32) -> (usize, Index) {
        let width = dtype.bytes() as u32;
        let buffer = code.shared(Shared { dtype, start: self.start, len: self.demand.bytes() / width });
        (buffer, turn.half.clone() * (self.demand.half_bytes / width).into() + i64::from(byte / width))
    }
}
