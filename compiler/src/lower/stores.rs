//! Covers exactly the positions of a tile with as few stores as it can.

use std::collections::BTreeMap;

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, ValueId};
use hotfuse_ir::loops::{Reg, Stmt, Store};
use hotfuse_ir::target::Lanes;

use super::loads::aligned_run;
use super::nest::{Nest, Sink};
use super::space::{Position, positions};
use super::values::INTERLEAVE;

/// Consecutive elements, each with its position and whether it is written.
struct Run {
    at: Index,
    elements: Vec<(Position, Mask)>,
}

impl<'a> Nest<'a> {
    /// The loads that read what a store overwrites.
    pub fn overwritten(&self, store: usize) -> impl Iterator<Item = ValueId> + use<'a> {
        let buffer = self.kernel.stores[store].buffer;
        self.kernel.loads().filter(move |(_, load)| load.buffer == buffer).map(|(id, _)| id)
    }

    /// Does the stores with these numbers, at every position of the tile.
    pub fn store(&mut self, stores: &[usize]) {
        for id in stores.iter().flat_map(|&store| self.overwritten(store)).collect::<Vec<_>>() {
            self.values(id, &positions(&self.space.digits(self.axes_of(id))));
        }
        for &number in stores {
            let store = &self.kernel.stores[number];
            let (runs, streams) = (self.runs(number), self.is_streamed(number));
            for batch in runs.chunks((INTERLEAVE / runs.first().map_or(1, |run| run.elements.len())).max(1)) {
                let points: Vec<_> =
                    batch.iter().flat_map(|run| &run.elements).map(|element| element.0).collect();
                let mut values = &self.values(store.value, &points)[..];
                for run in batch {
                    let mine = values.split_off(..run.elements.len()).unwrap_or_default();
                    self.write(store.buffer, run, mine, streams);
                }
            }
        }
    }

    /// Where a position goes, and whether this lane writes it.
    fn destination(&self, number: usize, position: Position) -> (Index, Mask) {
        let (point, partial) = (self.space.point(position), self.part.partials[number]);
        let (own, axes) = (AxisSet::of(&self.kernel.stores[number].at), self.sink_axes(Sink::Store(number)));
        let spread = partial.map(|partial| partial.over);
        let dims = self.space.dims.iter().filter(|dim| !dim.axes.meets(self.kernel.taps | axes));
        let block = dims
            .filter(|dim| spread.is_some_and(|over| over.meets(dim.axes)))
            .fold(Index::default(), |block, dim| block * dim.deal.blocks as i64 + dim.block.clone());
        let at = self.kernel.stores[number].at.substitute(&|var| point.coords[var.id].clone());
        let when = self.first_holder(own, axes, spread, position);
        (at + block * partial.map_or(0, |partial| partial.stride), when)
    }

    /// Whether a position is inside, and this is the first of all lanes and blocks that hold its value. That
    /// value varies over `own`, which is within `axes`. Blocks along `spread` each hold a different one.
    pub fn first_holder(
        &self,
        own: AxisSet,
        axes: AxisSet,
        spread: Option<AxisSet>,
        position: Position,
    ) -> Mask {
        let point = self.space.point(position);
        let mut when = self.inside(axes, position);
        let mut at_first = |index: &Index| when.require(Condition::less(index.clone(), 1.into()));
        for dim in self.space.dims.iter().filter(|dim| !dim.axes.meets(self.kernel.taps)) {
            if dim.axes.meets(axes) {
                (dim.axes - own).iter().for_each(|axis| at_first(&point.coords[axis]));
                continue;
            }
            if self.code.target.lanes == Lanes::Threads {
                at_first(&dim.lane);
                at_first(&dim.rank);
            }
            if !spread.is_some_and(|over| over.meets(dim.axes)) {
                at_first(&dim.block);
            }
        }
        when
    }

    /// Whether all of a store goes past the caches.
    pub fn is_streamed(&self, number: usize) -> bool {
        let buffer = self.kernel.stores[number].buffer;
        self.part.schedule.streamed.contains(&buffer)
            && self.space.loops_of(self.sink_axes(Sink::Store(number))).is_within(self.open)
            && self.runs(number).iter().all(|run| self.can_stream(buffer, &run.at, run.elements.len()))
    }

    fn runs(&self, number: usize) -> Vec<Run> {
        let buffer = &self.kernel.buffers[self.kernel.stores[number].buffer];
        let mut elements = BTreeMap::new();
        for position in positions(&self.space.digits(self.sink_axes(Sink::Store(number)))) {
            let (at, when) = self.destination(number, position);
            if !when.is_never() {
                // Positions that differ only in axes which the store lacks have one address between them.
                elements.entry(at).or_insert_with(Vec::new).push((position, when));
            }
        }
        let mut runs = Vec::new();
        while let Some((at, alone)) = elements.pop_first() {
            let longest = match (self.code.target.aligned_access_bytes, self.code.lane_stride(&at)) {
                (Some(widest), _) => {
                    let (len, place) = aligned_run(buffer, &at, widest);
                    if place == 0 { len } else { 1 << place.trailing_zeros() }
                }
                (None, Some(stride)) if stride.abs() > 1 => 4,
                _ => 1,
            };
            let follows = |step: &i64| {
                let next = elements.get(&(at.clone() + *step));
                next.is_some_and(|next| {
                    next.len() == 1
                        && alone.len() == 1
                        && (self.code.target.has_predication || next[0].1 == alone[0].1)
                })
            };
            let len = 1 << (1 + (1..longest).take_while(follows).count()).ilog2();
            let others: Vec<_> =
                (1..len).filter_map(|step| elements.remove(&(at.clone() + step))).flatten().collect();
            for element in alone {
                runs.push(Run {
                    at: at.clone(),
                    elements: std::iter::once(element).chain(others.iter().cloned()).collect(),
                });
            }
        }
        runs
    }

    fn write(&mut self, buffer: usize, run: &Run, values: &[Reg], streams: bool) {
        let all = run.elements.iter().fold(Mask::default(), |all, (_, when)| all.and(when));
        let whole = run.elements.iter().all(|(_, when)| *when == all);
        let mut together = self.statement(buffer, &run.at, &all, values);
        if whole {
            let store = match self
                .fills_line(buffer, &run.at, &all)
                .filter(|line| streams && !line.is_never())
            {
                None => Stmt::Store(together),
                Some(line) if line.is_always() => Stmt::Store(Store { streams, ..together }),
                Some(line) => {
                    let streamed = Store { streams, when: None, lanes: None, ..together.clone() };
                    Stmt::If(self.code.test(&line), vec![Stmt::Store(streamed)], vec![Stmt::Store(together)])
                }
            };
            return self.code.push(store);
        }
        let test = together.when.take().unwrap_or_else(|| self.code.test(&all));
        let singles = run.elements.iter().zip(values).zip(0..).map(|(((_, when), &value), step)| {
            Stmt::Store(self.statement(buffer, &(run.at.clone() + step), when, &[value]))
        });
        let singles = singles.collect();
        self.code.push(Stmt::If(test, vec![Stmt::Store(together)], singles));
    }

    fn statement(&mut self, buffer: usize, at: &Index, when: &Mask, values: &[Reg]) -> Store {
        let code = &mut *self.code;
        let stride = code.lane_stride(at).expect("a vector's lanes lie along one axis");
        let number = code.buffer(&self.kernel.buffers[buffer]);
        let to = code.address(number, &code.in_lane(at, 0), stride, values.len() as u32);
        // A condition that varies across a vector is the end of the lanes' axis, so it counts lanes.
        let mut lanes = None;
        for condition in when.conditions() {
            if let Some(step @ ..0) = code.lane_stride(condition.index()) {
                let count = code.index(&(code.in_lane(condition.index(), 0).div_mod(-step).0 + 1));
                lanes = Some(lanes.map_or(count, |fewer| code.apply(ScalarOp::Min, &[fewer, count])));
            }
        }
        let when = code.guard(&when.filter(|condition| code.lane_stride(condition.index()) == Some(0)));
        Store {
            to,
            values: values.iter().map(|&value| code.widened(value, stride != 0)).collect(),
            when,
            lanes,
            streams: false,
        }
    }
}
