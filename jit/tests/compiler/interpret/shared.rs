//! The shared memory of the blocks that run together, and their exchange, with every access checked for a race.

use hotfuse_ir::loops::{Address, Program, Scope};
use rustc_hash::FxHashMap;

use super::Fault;
use super::order::{Epochs, Moment};

/// As many bytes as the program's narrowest shared element has.
#[derive(Default)]
struct Cell {
    bits: Option<u64>,
    write: Option<Moment>,
    /// The reads since that write.
    reads: Vec<Moment>,
    /// The turn that it was sent in, if it was sent.
    turn: Option<i64>,
}

/// A place in the shared memory of one block.
#[derive(Clone, Copy)]
pub struct Place {
    block: usize,
    byte: u32,
    width: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Inboxes {
    #[default]
    Closed,
    Opening,
    Open,
}

pub struct SharedMemory<'a> {
    program: &'a Program,
    blocks: usize,
    cell_bytes: u32,
    cells: FxHashMap<(usize, u32), Cell>,
    epochs: Epochs,
    inboxes: Inboxes,
    /// The turns that have been received.
    turns: i64,
    /// What is on its way in the present turn, and who sent it.
    sent: Vec<(Place, Moment)>,
    /// The groups of fetches that have not arrived, each with its thread and its bits. The last is not committed.
    fetches: Vec<Vec<(Place, usize, Option<u64>)>>,
    /// For a block, and a block and warp that it has received from: how far that warp had come.
    heard: FxHashMap<(usize, usize, Option<usize>), Epochs>,
    /// The cluster's barriers that had come before the last load or store of another block's memory.
    last_remote: Option<u32>,
}

impl<'a> SharedMemory<'a> {
    pub fn new(program: &'a Program, blocks: usize) -> Self {
        Self {
            program,
            blocks,
            cell_bytes: program.shared.iter().map(|buffer| buffer.dtype.bytes() as u32).min().unwrap_or(1),
            cells: FxHashMap::default(),
            epochs: Epochs::default(),
            inboxes: Inboxes::default(),
            turns: 0,
            sent: Vec::new(),
            fetches: vec![Vec::new()],
            heard: FxHashMap::default(),
            last_remote: None,
        }
    }

    /// Element `k` of the run at `position`, in the memory of a block.
    pub fn place(&self, address: &Address, block: i64, position: i64, k: u32) -> Result<Place, Fault> {
        let buffer = &self.program.shared[address.buffer];
        let width = buffer.dtype.bytes() as u32;
        if !(0..self.blocks as i64).contains(&block) {
            return Err(format!("the cluster has no block {block}"));
        }
        if position < 0 || position + i64::from(address.run) > buffer.len.into() {
            return Err(format!("out of bounds: element {position} of shared{}", address.buffer));
        }
        let start = buffer.start + position as u32 * width;
        if !start.is_multiple_of(width * address.run) {
            return Err(format!("misaligned: a run of {} at byte {start} of shared memory", address.run));
        }
        Ok(Place { block: block as usize, byte: start + k * width, width })
    }

    pub fn load(&mut self, place: Place, thread: usize) -> Result<Option<u64>, Fault> {
        let (now, mut bits) = (self.visit(place, thread)?, Some(0));
        for byte in (0..place.width).step_by(self.cell_bytes as usize) {
            let mut cell = self.cells.remove(&(place.block, place.byte + byte)).unwrap_or_default();
            if !self.has_arrived(&cell, place, &now) {
                return Err(race(place, "is read while another thread may be writing it"));
            }
            bits = bits.zip(cell.bits).map(|(low, high)| low | high << (8 * byte));
            cell.reads.push(now);
            self.cells.insert((place.block, place.byte + byte), cell);
        }
        Ok(bits)
    }

    pub fn store(&mut self, place: Place, thread: usize, bits: Option<u64>) -> Result<(), Fault> {
        let now = self.visit(place, thread)?;
        self.write(place, now, bits, None)
    }

    /// What is being fetched is unspecified until it has been awaited.
    pub fn fetch(&mut self, place: Place, thread: usize, bits: Option<u64>) -> Result<(), Fault> {
        self.fetches.last_mut().expect("a group is open").push((place, thread, bits));
        self.store(place, thread, None)
    }

    pub fn commit(&mut self) {
        self.fetches.push(Vec::new());
    }

    pub fn await_fetches(&mut self, later: u32) -> Result<(), Fault> {
        let arrived =
            Vec::from_iter(self.fetches.drain(..self.fetches.len().saturating_sub(later as usize + 1)));
        arrived.into_iter().flatten().try_for_each(|(place, thread, bits)| self.store(place, thread, bits))
    }

    pub fn barrier(&mut self, scope: Scope) -> Result<(), Fault> {
        if scope == Scope::Cluster && self.inboxes == Inboxes::Opening {
            return Err("the cluster meets at a barrier before it has awaited its inboxes".into());
        }
        self.epochs.pass(scope);
        Ok(())
    }

    pub fn open(&mut self) -> Result<(), Fault> {
        self.advance(Inboxes::Closed, Inboxes::Opening)
    }

    pub fn await_open(&mut self) -> Result<(), Fault> {
        self.advance(Inboxes::Opening, Inboxes::Open)
    }

    pub fn send(&mut self, place: Place, thread: usize, bits: Option<u64>, turn: i64) -> Result<(), Fault> {
        self.check_turn(turn)?;
        let now = self.now(thread);
        self.sent.push((place, now));
        self.write(place, now, bits, Some(turn))
    }

    pub fn receive(&mut self, turn: i64, bytes: u32) -> Result<(), Fault> {
        self.check_turn(turn)?;
        let mut arrived = vec![0; self.blocks];
        for (place, sender) in self.sent.drain(..) {
            arrived[place.block] += place.width;
            for warp in [Some(sender.warp()), None] {
                self.heard.insert((place.block, sender.block, warp), sender.epochs);
            }
        }
        self.turns += 1;
        match arrived.iter().find(|&&arrived| arrived != bytes) {
            Some(arrived) => Err(format!("a block waits for {bytes} bytes, and is sent {arrived}")),
            None => Ok(()),
        }
    }

    /// Checks that each block may end now.
    pub fn end(&self) -> Result<(), Fault> {
        if self.fetches.iter().any(|group| !group.is_empty()) {
            return Err("a block exits before a fetch has arrived".into());
        }
        match self.sent.is_empty()
            && self.last_remote.is_none_or(|last| last < self.epochs.of(Scope::Cluster))
        {
            true => Ok(()),
            false => Err("a block may exit while another accesses its shared memory".into()),
        }
    }

    fn advance(&mut self, from: Inboxes, to: Inboxes) -> Result<(), Fault> {
        match std::mem::replace(&mut self.inboxes, to) == from {
            true => Ok(()),
            false => Err("the inboxes are not opened and awaited once".into()),
        }
    }

    fn check_turn(&self, turn: i64) -> Result<(), Fault> {
        match self.inboxes {
            Inboxes::Open if turn == self.turns => Ok(()),
            Inboxes::Open => Err(format!("turn {turn} is taken in place of turn {}", self.turns)),
            _ => Err("a block's shared memory is accessed before it has started".into()),
        }
    }

    fn now(&self, thread: usize) -> Moment {
        let lanes = self.program.lanes as usize;
        Moment { block: thread / lanes, lane: thread % lanes, epochs: self.epochs }
    }

    /// The moment of a load or a store.
    fn visit(&mut self, place: Place, thread: usize) -> Result<Moment, Fault> {
        let now = self.now(thread);
        if place.block != now.block {
            if self.epochs.of(Scope::Cluster) == 0 && self.inboxes != Inboxes::Open {
                return Err("a block's shared memory is accessed before it has started".into());
            }
            self.last_remote = Some(self.epochs.of(Scope::Cluster));
        }
        Ok(now)
    }

    fn write(
        &mut self,
        place: Place,
        now: Moment,
        bits: Option<u64>,
        turn: Option<i64>,
    ) -> Result<(), Fault> {
        for byte in (0..place.width).step_by(self.cell_bytes as usize) {
            let mask = u64::MAX >> (64 - 8 * self.cell_bytes);
            let bits = bits.map(|bits| bits >> (8 * byte) & mask);
            let cell = Cell { bits, write: Some(now), reads: Vec::new(), turn };
            let Some(old) = self.cells.insert((place.block, place.byte + byte), cell) else { continue };
            if !old.reads.iter().all(|read| self.precedes(read, &now)) {
                return Err(race(place, "is written while another thread may be reading it"));
            }
            // A write that has been read came before that read.
            if old.reads.is_empty() && !self.has_arrived(&old, place, &now) {
                return Err(race(place, "is written by two threads at once"));
            }
        }
        Ok(())
    }

    /// Whether a cell's last write has happened, for a thread now.
    fn has_arrived(&self, cell: &Cell, place: Place, now: &Moment) -> bool {
        match cell.turn {
            Some(turn) => turn < self.turns && place.block == now.block,
            None => cell.write.is_none_or(|write| self.precedes(&write, now)),
        }
    }

    /// Whether a barrier orders the two, or one orders the earlier before a send that has been received.
    fn precedes(&self, earlier: &Moment, now: &Moment) -> bool {
        let was_before_send = |(warp, scope)| {
            let send = self.heard.get(&(now.block, earlier.block, warp));
            send.is_some_and(|send| earlier.epochs.of(scope) < send.of(scope))
        };
        earlier.is_ordered_with(now)
            || [(Some(earlier.warp()), Scope::Warp), (None, Scope::Block)].into_iter().any(was_before_send)
    }
}

fn race(place: Place, what: &str) -> Fault {
    format!("race: byte {} of block {}'s shared memory {what}", place.byte, place.block)
}
