//! One trip of partial results through shared memory: write, wait, read and combine.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::Index;
use hotfuse_ir::loops::{Address, Exchange, Inst, LaneDigits, Reg, Scope, Space, Stmt, Type, WARP};

use super::area::{Area, Turn};
use super::trip::{Route, Trip};
use super::{Partial, butterfly};
use crate::code::Code;

/// Above this many reads a thread, sharing them out among the block pays for a second barrier.
const SHARED_OUT_READS: u32 = 32;
/// The reads that a thread then has in flight.
const READS_IN_FLIGHT: u32 = 8;

/// Writes the trips of one program.
pub(super) struct Exchanger {
    lane: Index,
    digits: LaneDigits,
    /// The block's place in its cluster.
    rank: Index,
    stage: Area,
    inbox: Area,
}

/// The slots of neighbouring partials of one dtype and operation.
struct Table {
    buffer: usize,
    start: Index,
    op: ScalarOp,
    values: u32,
    /// The distances between the slots of successive values, parts and results.
    value_stride: u32,
    part_stride: u32,
    result_stride: u32,
}

/// One value's slot, and the distance to that of the next part.
type Slot = (Address, u32);

impl Exchanger {
    pub fn new(code: &mut Code, digits: LaneDigits, cluster: u32, stage: Area, inbox: Area) -> Self {
        let lane = code.pure(Inst::Lane, Type { dtype: code.index, vector: false }, 0);
        let rank = match cluster {
            1 => 0.into(),
            _ => {
                let block = code.block();
                code.bind(block, 1 << 31).div_mod(cluster.into()).1
            }
        };
        Self { lane: code.bind(lane, digits.lanes.into()), digits, rank, stage, inbox }
    }

    /// Combines partials that fit in one half of the route's area, for an all-reduce of this
    /// [breadth](hotfuse_ir::loops::Combine::breadth).
    pub fn exchange(&mut self, code: &mut Code, trip: &Trip, breadth: u32, partials: &mut [Partial]) {
        let bits = trip.splitting();
        let reads = trip.parts() / trip.digits.count(bits);
        let share_out = reads > 2 && reads * breadth > SHARED_OUT_READS;
        let area = if trip.route == Route::Push { &mut self.inbox } else { &mut self.stage };
        let turn = area.next_turn(code);
        let tables = tables(code, area, &turn, trip, partials, share_out);
        let result = self.gathered(trip.distinct);
        self.write(code, trip, &turn, &tables, partials);

        if trip.route == Route::Pull {
            let slots = slots(code, &tables, &0.into(), &result);
            read(code, partials, trip.blocks, |code, value, rank| Address {
                space: Space::Remote(code.index_constant(rank.into())),
                ..slots[value].0
            });
            code.barrier(Scope::Cluster);
        } else if share_out {
            tables.iter().for_each(|table| self.combine_in_place(code, trip.parts(), table));
            code.barrier(Scope::Block);
            let slots = slots(code, &tables, &0.into(), &result);
            read(code, partials, 1, |_, value, _| slots[value].0);
        } else {
            let slots = slots(code, &tables, &self.gathered(bits), &result);
            read(code, partials, reads, |_, value, read| {
                further(slots[value], read * trip.digits.count(bits))
            });
            butterfly(code, partials, bits);
        }
    }

    /// One of each set of agreeing lanes writes, or one for each block, and then all wait.
    fn write(&self, code: &mut Code, trip: &Trip, turn: &Turn, tables: &[Table], partials: &[Partial]) {
        let Trip { route, agreeing, combined, distinct, blocks, .. } = *trip;
        let block = if route == Route::Push { self.rank.clone() } else { 0.into() };
        let part = block * trip.digits.count(combined).into() + self.gathered(combined);
        let slots = slots(code, tables, &part, &self.gathered(distinct));
        let each = || slots.iter().map(|slot| slot.0).zip(partials.iter().map(|partial| partial.reg));
        let place = self.gathered(agreeing);
        if route != Route::Push {
            code.if_below(&place, 1, |code| each().for_each(|(to, value)| code.store_shared(to, value)));
            return code.barrier(if route == Route::Pull { Scope::Cluster } else { Scope::Block });
        }

        let send = |code: &mut Code, rank: Reg| {
            for (slot, value) in each() {
                let to = Address { space: Space::Remote(rank), ..slot };
                code.push(Stmt::Exchange(Exchange::Send { to, value, turn: turn.number }));
            }
        };
        // The lanes that send speak for the others, which must be past their last reads too.
        code.barrier(Scope::Warp);
        let first = code.index(&place);
        if trip.digits.count(agreeing) >= blocks {
            code.if_below(&place, blocks, |code| send(code, first));
        } else {
            repeat(code, first, blocks, trip.digits.count(agreeing), send);
        }
        let bytes = trip.bytes(partials.iter().map(|partial| partial.dtype));
        code.push(Stmt::Exchange(Exchange::Receive { turn: turn.number, bytes }));
    }

    /// Each result is combined by one thread, which leaves it in the slot of its first part.
    fn combine_in_place(&self, code: &mut Code, parts: u32, table: &Table) {
        let (lane, width) = (code.index(&self.lane), table.part_stride);
        let batch = if parts.is_multiple_of(READS_IN_FLIGHT) { READS_IN_FLIGHT } else { parts };
        let absorb = |code: &mut Code, total: Option<Reg>, at: &Index| {
            let slot = (code.shared_address(table.buffer, at), width);
            let mut level: Vec<_> = (0..batch).map(|part| code.load_shared(further(slot, part))).collect();
            // A tree loses less of a sum than a chain.
            while level.len() > 1 {
                let merge = |pair: &[Reg]| if let [last] = pair { *last } else { code.apply(table.op, pair) };
                level = level.chunks(2).map(merge).collect();
            }
            total.map_or(level[0], |total| code.apply(table.op, &[total, level[0]]))
        };
        repeat(code, lane, width, self.digits.lanes, |code, slot| {
            let at = table.start.clone() + code.bind(slot, width.into());
            let mut total = absorb(code, None, &at);
            if parts > batch {
                let (running, next) = (code.declare(total), code.index_constant(batch.into()));
                repeat(code, next, parts, batch, |code, part| {
                    let (before, part) = (code.get(running), code.bind(part, parts.into()));
                    let after = absorb(code, Some(before), &(at.clone() + part * width.into()));
                    code.set(running, after);
                });
                total = code.get(running);
            }
            let to = code.shared_address(table.buffer, &at);
            code.store_shared(to, total);
        });
    }

    /// These digits of the lane's number, moved together.
    fn gathered(&self, mask: u32) -> Index {
        let (mut number, mut filled) = (Index::default(), 1);
        for (unit, values) in self.digits.stretches(mask) {
            number = number + self.lane.div_mod(unit.into()).0.div_mod(values.into()).1 * filled;
            filled *= i64::from(values);
        }
        number
    }
}

/// Lays a trip's tables out. Threads of a warp that access different slots access neighbouring ones, so there are no
/// bank conflicts.
fn tables(
    code: &mut Code,
    area: &Area,
    turn: &Turn,
    trip: &Trip,
    partials: &[Partial],
    share_out: bool,
) -> Vec<Table> {
    let (parts, results, mut byte) = (trip.parts(), trip.digits.count(trip.distinct), 0);
    let table = |partials: &[Partial]| {
        let (Partial { op, dtype, .. }, values) = (partials[0], partials.len() as u32);
        let (buffer, start) = area.locate(code, turn, dtype, byte);
        byte += values * trip.bytes([dtype]);
        let (value_stride, part_stride, result_stride) = match trip.distinct & (WARP - 1) {
            _ if share_out => (results, values * results, 1),
            // The parts of a row are neighbours, so that one instruction reads four.
            0 => (trip.slots(), 1, parts),
            _ => (trip.slots(), results, 1),
        };
        Table { buffer, start, op, values, value_stride, part_stride, result_stride }
    };
    partials.chunk_by(|a, b| (a.dtype, a.op) == (b.dtype, b.op)).map(table).collect()
}

/// Each value's slot for one part of one result.
fn slots(code: &mut Code, tables: &[Table], part: &Index, result: &Index) -> Vec<Slot> {
    let each = tables.iter().flat_map(|table| {
        let within = part.clone() * table.part_stride.into() + result.clone() * table.result_stride.into();
        let first = (code.shared_address(table.buffer, &(table.start.clone() + within)), table.value_stride);
        (0..table.values).map(move |value| (further(first, value), table.part_stride))
    });
    each.collect()
}

fn further((address, stride): Slot, steps: u32) -> Address {
    Address { offset: address.offset + i64::from(stride * steps), ..address }
}

/// Replaces each partial by the combination of `reads` slots, in their order.
fn read(
    code: &mut Code,
    partials: &mut [Partial],
    reads: u32,
    slot: impl Fn(&mut Code, usize, u32) -> Address,
) {
    for read in 0..reads {
        for (value, partial) in partials.iter_mut().enumerate() {
            let from = slot(code, value, read);
            let other = code.load_shared(from);
            partial.reg = if read == 0 { other } else { code.apply(partial.op, &[partial.reg, other]) };
        }
    }
}

fn repeat(code: &mut Code, start: Reg, end: u32, step: u32, write: impl FnOnce(&mut Code, Reg)) {
    let [end, step] = [end, step].map(|number| code.index_constant(number.into()));
    let counter = code.open_loop();
    write(code, counter);
    code.close_loop(counter, [start, end, step]);
}
