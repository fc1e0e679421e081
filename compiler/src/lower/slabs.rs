//! Takes a block's [slabs](Slab) through shared memory. Those of loads are fetched before the body, and those of stores are
//! written out after it.
//!
//! A slab lies in shared memory as it does in global memory, at the same place within an aligned run. The lanes take its
//! whole runs in turn, and then the elements at its two ends.

use hotfuse_ir::ScalarOp::{Max, Min};
use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::{Address, Fetch, Inst, Load, Reg, Scope, Shared, Space, Stmt, Store, Type};
use hotfuse_ir::schedule::Slab;

use super::mapping::Mapping;
use crate::code::{Code, Extents, Purpose};

/// The slabs of this block.
pub(super) struct Slabs(Vec<Placed>);

struct Placed {
    slab: Slab,
    /// The number of its buffer in shared memory.
    shared: usize,
    /// Where it starts in global memory, and how far into an aligned run that is.
    start: Index,
    shift: Index,
    /// A bound on its length.
    longest: u64,
    /// Where the last block's slab ends.
    end: Formula,
}

/// A run that a lane copies.
struct Piece {
    global: Address,
    shared: Address,
    when: Reg,
}

impl Slabs {
    /// Fetches the slabs of loads, and waits for the whole block to have done so.
    pub fn fetch(code: &mut Code, map: &Mapping) -> Self {
        let slabs = map.schedule.slabs(map.kernel).into_iter().map(|slab| Placed::new(code, map, slab));
        let slabs = Self(slabs.collect());
        let loaded = slabs.0.iter().filter(|it| !it.slab.writes);
        let pieces = Vec::from_iter(loaded.flat_map(|it| it.pieces(code, map)));
        let mut ends = Vec::new();
        for &Piece { global, shared, when } in &pieces {
            let from = Load { from: global, when: None, clip: None };
            if global.run == 1 {
                let load = Inst::Load(Load { when: Some(when), ..from });
                ends.push((shared, code.read(load, code.type_at(&global)), Some(when)));
            } else {
                // A fetch that reads nothing would still write its place.
                let fetch = Stmt::Fetch(Fetch::Start { from, to: shared, cached: false });
                code.push(Stmt::If(when, vec![fetch], Vec::new()));
            }
        }
        for (to, value, when) in ends {
            code.push(Stmt::Store(Store {
                to,
                values: [value][..].into(),
                when,
                lanes: None,
                streams: false,
            }));
        }
        if !pieces.is_empty() {
            code.push(Stmt::Fetch(Fetch::Commit));
            code.push(Stmt::Fetch(Fetch::Await(0)));
            code.barrier(Scope::Block);
        }
        slabs
    }

    fn find(&self, buffer: usize, writes: bool) -> Option<&Placed> {
        self.0.iter().find(|it| it.slab.serves(buffer, writes))
    }

    /// Whether one of the kernel's buffers is loaded from shared memory, or stored there.
    pub fn hold(&self, buffer: usize, writes: bool) -> bool {
        self.find(buffer, writes).is_some()
    }

    /// Where a run of such a buffer is. It is as aligned there as it is in the buffer.
    pub fn address(&self, code: &mut Code, buffer: usize, writes: bool, at: &Index, run: i64) -> Address {
        let it = self.find(buffer, writes).expect("the buffer has a slab");
        let place = at.clone() - it.start.clone() + it.shift.clone();
        it.address(code, &place, run)
    }

    /// Waits for the whole block, and writes out the slabs of stores.
    pub fn write_out(&self, code: &mut Code, map: &Mapping) {
        if self.0.iter().any(|it| it.slab.writes) {
            code.barrier(Scope::Block);
        }
        for placed in self.0.iter().filter(|it| it.slab.writes) {
            for Piece { global, shared, when } in placed.pieces(code, map) {
                code.open_branch();
                let (run, ty) = (code.load_shared(shared), code.type_at(&shared));
                let element =
                    |step| if shared.run == 1 { run } else { code.pure(Inst::Element(run, step), ty, 0) };
                let values = (0..shared.run).map(element).collect();
                code.push(Stmt::Store(Store { to: global, values, when: None, lanes: None, streams: false }));
                let then = code.close();
                code.branch(when, then, Vec::new());
            }
        }
    }
}

impl Placed {
    fn new(code: &mut Code, map: &Mapping, slab: Slab) -> Self {
        let (kernel, dim) = (map.kernel, &map.space.dims[slab.dim]);
        let buffer = &kernel.buffers[slab.buffer];
        // Where extents are not compiled in, neither is the exact length, so that nearby widths share their code.
        let step =
            if code.extents == Extents::None { map.schedule.slab_step() / buffer.dtype.bytes() } else { 1 };
        let [longest, room] = [slab.len, slab.room].map(|len| (len as u64).next_multiple_of(step));
        let shared = Shared { dtype: buffer.dtype, start: code.free_shared(), len: room as u32 };
        let start = dim.step.clone() * (slab.lines * slab.stride) + slab.start;
        let first = (slab.start + buffer.misalignment).rem_euclid(slab.run);
        let shift = (dim.step.clone() * (slab.lines * slab.stride % slab.run) + first).div_mod(slab.run).1;
        let end = match slab.writes {
            true => kernel.volume(dim.axes) * slab.stride + slab.start,
            false => kernel.end_of(buffer),
        };
        Self { shared: code.shared(shared), slab, start, shift, longest, end }
    }

    /// The address of a run that lies so far after the start of the slab's first.
    fn address(&self, code: &mut Code, at: &Index, run: i64) -> Address {
        let at = at.clone() + self.slab.margin;
        Address { space: Space::Shared, ..code.address(self.shared, &at, 0, run as u32) }
    }

    /// The part of the slab that exists, counted from the start of its first run.
    fn bounds(&self, code: &mut Code, kernel: &Kernel, number: usize) -> [Index; 2] {
        let (slab, first) = (&self.slab, kernel.buffers[self.slab.buffer].span.start);
        // A window's first taps may lie before the buffer.
        let skipped = match first - slab.start {
            ..=0 => 0.into(),
            most => {
                let operands = [code.index(&(self.start.clone() * -1 + first)), code.index_constant(0)];
                let skipped = code.apply(Max, &operands);
                code.bind(skipped, most as u64 + 1)
            }
        };
        let end = code.passed(self.end.clone(), Purpose::Limit(number), None);
        let left = code.bind(end, self.end.value().max(1) as u64 + 1) - self.start.clone();
        let operands = [code.index(&left), code.extent(slab.len, Purpose::Size, end)];
        let operands = [code.apply(Min, &operands), code.index_constant(0)];
        let len = code.apply(Max, &operands);
        [skipped, code.bind(len, self.longest + 1)].map(|bound| bound + self.shift.clone())
    }

    fn pieces(&self, code: &mut Code, map: &Mapping) -> Vec<Piece> {
        let (slab, run, lanes) = (&self.slab, self.slab.run, i64::from(map.schedule.lanes()));
        let number = code.buffer(&map.kernel.buffers[slab.buffer]);
        let [low, high] = self.bounds(code, map.kernel, number);
        let lane = code.pure(Inst::Lane, Type { dtype: code.index, vector: false }, 0);
        let lane = code.bind(lane, lanes as u64);
        let rounded_down = |index: Index| index.div_mod(run).0 * run;
        let [first_run, last_end] = [low.clone() + (run - 1), high.clone()].map(rounded_down);
        let between = |at: &Index, from: &Index, to: &Index| {
            Mask::from_iter([
                Condition::non_negative(at.clone() - from.clone()),
                Condition::less(at.clone(), to.clone()),
            ])
        };

        let runs = (0..high.range().1 - run + 1)
            .step_by((lanes * run) as usize)
            .map(|first| lane.clone() * run + first);
        let runs = runs.map(|at| (between(&at, &first_run, &last_end), at, run));
        let [head, tail] = [&low, &last_end].map(|start| start.clone() + lane.clone());
        let is_head = between(&head, &low, &first_run).and(&between(&head, &low, &high));
        let ends = [(is_head, head, 1), (between(&tail, &first_run, &high), tail, 1)];
        let piece = |(when, at, run): (Mask, Index, i64)| Piece {
            global: code.address(
                number,
                &(self.start.clone() - self.shift.clone() + at.clone()),
                0,
                run as u32,
            ),
            shared: self.address(code, &at, run),
            when: code.test(&when),
        };
        runs.chain(ends).filter(|(when, ..)| !when.is_never()).map(piece).collect()
    }
}
