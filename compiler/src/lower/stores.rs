//! Covers exactly the positions of a tile with as few vectorised stores as it can.

use std::collections::BTreeMap;

use hotfuse_ir::ScalarOp;
use hotfuse_ir::graph::Collisions;
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::loops::{Inst, Load, Reg, Scatter, Stmt, Store};

use super::loads::aligned_run;
use super::mapping::Sink;
use super::next_rows;
use super::site::{Looked, Site};
use super::space::{Position, positions};
use super::streaming::{can_stream, fills_line};
use super::values::{INTERLEAVE, Values};
use crate::code::Code;

/// Consecutive elements, each with its position and whether it is written.
struct Run {
    at: Index,
    elements: Vec<(Position, Mask)>,
}

/// Does the stores with these numbers, at every position of the tile.
pub(super) fn store(site: &mut Site, values: &mut Values, stores: &[usize]) {
    for id in stores.iter().flat_map(|&store| site.map.overwritten(store)).collect::<Vec<_>>() {
        values.at(site, id, &positions(&site.map.space.digits(site.map.axes_of(id))));
    }
    for &number in stores {
        let store = &site.map.kernel.stores[number];
        values.bind(site, store.data());
        let (runs, streams) = (runs(site, number), is_streamed(site, number));
        for batch in runs.chunks((INTERLEAVE / runs.first().map_or(1, |run| run.elements.len())).max(1)) {
            let points: Vec<_> =
                batch.iter().flat_map(|run| &run.elements).map(|element| element.0).collect();
            let mut regs = &values.at(site, store.value, &points)[..];
            for run in batch {
                let mine = regs.split_off(..run.elements.len()).unwrap_or_default();
                next_rows::ask_beside(site, Looked::Store(number), run.elements[0].0);
                match store.scatter.as_ref().map(|scatter| scatter.collisions) {
                    Some(collisions) if goes_by_lanes(site, collisions, &run.at, &run.elements[0].1) => {
                        let (position, mask) = &run.elements[0];
                        let (lanes, mask) = first_lanes(site.code, mask);
                        let when = lanes_that_write(site, values, number, *position, &mask);
                        write_lanes(site, store.buffer, &run.at, [mine[0], when], lanes, collisions)
                    }
                    Some(Collisions::Merge(op)) => merge(site, store.buffer, run, mine[0], op),
                    _ => write(site, store.buffer, run, mine, streams),
                }
            }
        }
    }
}

/// Where a position goes, and whether this lane writes it.
fn destination(site: &Site, number: usize, position: Position) -> (Index, Mask) {
    let (store, partial) = (&site.map.kernel.stores[number], site.map.partials[number].as_ref());
    let (own, axes) = (site.map.kernel.axes_of(store), site.map.sink_axes(Sink::Store(number)));
    let spread = partial.map(|partial| partial.over);
    let dims = site.map.space.dims.iter().filter(|dim| !dim.axes.meets(site.map.kernel.taps | axes));
    let mut dims: Vec<_> = dims.filter(|dim| spread.is_some_and(|over| over.meets(dim.axes))).collect();
    // A number of blocks that varies goes first, so that the states of a smaller size have no gaps between them.
    dims.sort_by_key(|dim| !dim.dealt.blocks.varies());
    let block = dims
        .into_iter()
        .fold(Index::default(), |block, dim| block * dim.deal.blocks as i64 + dim.block.clone());
    let (at, mut when) = (site.locate(&store.at, position), site.first_holder(own, axes, spread, position));
    if let Some(scatter) = &store.scatter {
        when = when.and(&site.instance(&scatter.when, position));
    }
    (at + block * partial.map_or(0, |partial| partial.stride), when)
}

/// Whether all of a store goes past the caches.
pub(super) fn is_streamed(site: &Site, number: usize) -> bool {
    let buffer = site.map.kernel.stores[number].buffer;
    site.map.schedule.streamed.contains(&buffer)
        && !site.map.kernel.scatters()
        && site.map.space.loops_of(site.map.sink_axes(Sink::Store(number))).is_within(site.open)
        && runs(site, number).iter().all(|run| can_stream(site, buffer, &run.at, run.elements.len()))
}

fn runs(site: &Site, number: usize) -> Vec<Run> {
    let store = &site.map.kernel.stores[number];
    let buffer = &site.map.kernel.buffers[store.buffer];
    let mut elements = BTreeMap::new();
    for position in positions(&site.map.space.digits(site.map.sink_axes(Sink::Store(number)))) {
        let (at, when) = destination(site, number, position);
        if !when.is_never() {
            // Positions that differ only in axes which the store lacks have one address between them.
            elements.entry(at).or_insert_with(Vec::new).push((position, when));
        }
    }
    let mut runs = Vec::new();
    while let Some((at, alone)) = elements.pop_first() {
        let longest = match (site.code.target.aligned_access_bytes, site.code.lane_stride(&at)) {
            _ if store.scatter.as_ref().is_some_and(|it| {
                it.collisions != Collisions::Agree || goes_by_lanes(site, it.collisions, &at, &alone[0].1)
            }) =>
            {
                1
            }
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
                    && (site.code.target.has_predication || next[0].1 == alone[0].1)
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
    if site.map.kernel.colliding().is_some() {
        // Writes that may go to one place keep the order of their positions.
        runs.sort_by_key(|run| run.elements[0].0);
    }
    runs
}

/// Whether each lane has to write on its own. That is so where data makes a vector's lanes differ in where they write, or
/// in whether they do, for a merge unless it is of a whole vector, and for threads that may collide.
fn goes_by_lanes(site: &Site, collisions: Collisions, at: &Index, when: &Mask) -> bool {
    let (code, mut conditions) = (&*site.code, when.conditions().iter().map(Condition::index));
    let has_lanes = site.map.has_vector_lanes(site.map.sink_axes(Sink::Store(0)));
    has_lanes && code.lane_stride(at).is_none_or(|stride| stride == 0)
        || match collisions {
            Collisions::Merge(_) | Collisions::Last if !code.target.lanes.are_simd() => true,
            Collisions::Merge(_) => conditions.any(|it| code.lane_stride(it) != Some(0)),
            _ => conditions.any(Code::has_data_in_lanes),
        }
}

/// Whether each lane writes a position. A vector takes a condition on data from the bool that was made into that.
fn lanes_that_write(
    site: &mut Site,
    values: &mut Values,
    store: usize,
    position: Position,
    when: &Mask,
) -> Reg {
    let kernel = site.map.kernel;
    let Some(flag) = kernel.flag_of(&kernel.stores[store]).filter(|_| site.code.target.lanes.are_simd())
    else {
        return site.code.test(when);
    };
    let inside = site.code.test(&when.filter(|condition| !condition.index().has_data()));
    let flag = values.at(site, flag, &[position])[0];
    site.code.apply(ScalarOp::And, &[inside, flag])
}

/// Writes one element, each lane on its own.
fn write_lanes(
    site: &mut Site,
    buffer: usize,
    at: &Index,
    [value, when]: [Reg; 2],
    lanes: Option<Reg>,
    collisions: Collisions,
) {
    let code = &mut *site.code;
    let common = code.target.lanes.are_simd().then(|| code.common_to_lanes(at));
    let base = common.as_ref().map(|common| code.index(common));
    let own = at.clone() - common.unwrap_or_default();
    let operands = [code.index_value(&own, code.index), value, when];
    let [at, value, when] = operands.map(|reg| code.widened(reg, code.target.lanes.are_simd()));
    let buffer = code.buffer(&site.map.kernel.buffers[buffer]);
    code.push(Stmt::Scatter(Scatter { buffer, base, at, value, when, lanes, collisions }));
}

/// Merges a run of one element into what is there, which no other task touches.
fn merge(site: &mut Site, buffer: usize, run: &Run, value: Reg, op: ScalarOp) {
    let mut store = statement(site, buffer, &run.at, &run.elements[0].1, &[value]);
    let (code, from) = (&mut *site.code, Load { from: store.to, when: store.when, clip: None });
    let present = code.read(Inst::Load(from), code.type_of(store.values[0]));
    store.values[0] = code.apply(op, &[present, store.values[0]]);
    code.push(Stmt::Store(store));
}

fn write(site: &mut Site, buffer: usize, run: &Run, values: &[Reg], streams: bool) {
    let all = run.elements.iter().fold(Mask::default(), |all, (_, when)| all.and(when));
    let whole = run.elements.iter().all(|(_, when)| *when == all);
    let mut together = statement(site, buffer, &run.at, &all, values);
    if whole {
        let store = match fills_line(site, buffer, &run.at, &all).filter(|line| streams && !line.is_never()) {
            None => Stmt::Store(together),
            Some(line) if line.is_always() => Stmt::Store(Store { streams, ..together }),
            Some(line) => {
                let streamed = Store { streams, when: None, lanes: None, ..together.clone() };
                Stmt::If(site.code.test(&line), vec![Stmt::Store(streamed)], vec![Stmt::Store(together)])
            }
        };
        return site.code.push(store);
    }
    let test = together.when.take().unwrap_or_else(|| site.code.test(&all));
    let singles = run.elements.iter().zip(values).zip(0..).map(|(((_, when), &value), step)| {
        Stmt::Store(statement(site, buffer, &(run.at.clone() + step), when, &[value]))
    });
    let singles = singles.collect();
    site.code.push(Stmt::If(test, vec![Stmt::Store(together)], singles));
}

fn statement(site: &mut Site, buffer: usize, at: &Index, when: &Mask, values: &[Reg]) -> Store {
    let code = &mut *site.code;
    let stride = code.lane_stride(at).expect("a vector's lanes lie along one axis");
    let to = if site.slabs.hold(buffer, true) {
        site.slabs.address(code, buffer, true, at, values.len() as i64)
    } else {
        let number = code.buffer(&site.map.kernel.buffers[buffer]);
        code.address(number, &code.in_lane(at, 0), stride, values.len() as u32)
    };
    let (lanes, rest) = first_lanes(code, when);
    let when = code.guard(&rest.filter(|condition| code.lane_stride(condition.index()) == Some(0)));
    Store {
        to,
        values: values.iter().map(|&value| code.widened(value, stride != 0)).collect(),
        when,
        lanes,
        streams: false,
    }
}

/// Takes from a mask the conditions that end the lanes' axis, as a number of lanes.
fn first_lanes(code: &mut Code, when: &Mask) -> (Option<Reg>, Mask) {
    let (mut lanes, mut rest) = (None, Vec::new());
    for condition in when.conditions() {
        if let Some(step @ ..0) = code.lane_stride(condition.index()) {
            let count = code.index(&(code.in_lane(condition.index(), 0).div_mod(-step).0 + 1));
            lanes = Some(lanes.map_or(count, |fewer| code.apply(ScalarOp::Min, &[fewer, count])));
        } else {
            rest.push(condition.clone());
        }
    }
    (lanes, rest.into_iter().collect())
}
