//! Splits reductions. The kernel that reduces stores partial [`States`], and whatever needs the result merges those
//! in a fixed order.
//!
//! A reduction that a schedule spreads over the grid has a state for each block, and a finishing kernel to merge them
//! and run the epilogue. A total that a larger kernel waits for has a state for each of a few stretches, and that
//! kernel merges them itself, which saves the launch between the two.

use std::collections::BTreeMap;

use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Atom, Index, Mask, Var};
use hotfuse_ir::kernel::{AxisSet, Buffer, Builder, Kernel, Load, Reduce, Store, Value, ValueId};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::loops::Start;
use rustc_hash::FxHashMap;

use crate::canonical::canonicalize;

/// The most stretches of a total. Each lane of a user loads every state.
pub(crate) const MAX_STRETCHES: u64 = 16;
// The states take the place of the total, whose scratch memory is rounded up.
const _: () = assert!(MAX_STRETCHES * size_of::<u64>() as u64 <= SCRATCH_ALIGNMENT);

/// How the partial states of a reduction lie in memory.
#[derive(Clone)]
pub(crate) struct Partial {
    /// The axes that they share out.
    pub over: AxisSet,
    /// How many there is room for, for each element of the result.
    pub count: u64,
    /// How many of those a launch stores, which are the first.
    pub present: Formula,
    /// The distance between neighbours among those.
    pub stride: i64,
}

/// The partial states of one reduction.
struct States {
    reduce: Reduce,
    partial: Partial,
    /// One for each component.
    buffers: Vec<Buffer>,
    /// Where the first state of each element of the result is.
    first: Index,
}

/// Who merges partial states.
#[derive(Clone, Copy)]
enum Merger {
    /// A finishing kernel, by a reduction over this axis.
    Finisher(usize),
    /// Each lane of a kernel that uses the result, by a tree of operations.
    User,
}

impl States {
    /// Room for `count` states for each element of a reduction's result, from `scratch` on.
    fn new(kernel: &Kernel, id: ValueId, (count, present): (u64, Formula), scratch: &mut u64) -> Self {
        let (reduce, free) = (kernel.reduction(id).expect("only a reduction has states"), kernel[id].axes);
        let (coords, extents): (Vec<_>, Vec<_>) =
            free.iter().map(|axis| (Index::var(axis, kernel.axes[axis]), kernel.axes[axis])).unzip();
        let stride = free.volume(&kernel.axes);
        let buffer = |dtype| {
            let (slot, span) = (Slot::Scratch(*scratch), 0..(count * stride) as i64);
            let buffer = Buffer { slot, dtype, span, growth: 0, misalignment: 0, written: false };
            *scratch += (count * stride * dtype.bytes()).next_multiple_of(SCRATCH_ALIGNMENT);
            buffer
        };
        Self {
            reduce: reduce.clone(),
            partial: Partial { over: reduce.over, count, present, stride: stride as i64 },
            buffers: kernel.state_dtypes(reduce).into_iter().map(buffer).collect(),
            first: Index::flatten(&coords, &extents),
        }
    }

    fn at(&self, number: Index) -> Index {
        self.first.clone() + number * self.partial.stride
    }

    /// Stores what a reduction has come to, as the state of this number.
    fn store(&self, builder: &mut Builder, id: ValueId, number: &Index) {
        for (component, buffer) in self.buffers.iter().enumerate() {
            let (value, kernel) =
                (builder.add(Value::Part(id, component), buffer.dtype), &mut builder.kernel);
            kernel.stores.push(Store::new(kernel.buffers.len(), self.at(number.clone()), value));
            kernel.buffers.push(Buffer { written: true, ..buffer.clone() });
        }
    }

    /// Loads and merges the states. A finisher gets a reduction, and a user its result.
    fn merge(&self, builder: &mut Builder, merger: Merger) -> ValueId {
        let first_buffer = builder.kernel.buffers.len();
        builder.kernel.buffers.extend(self.buffers.iter().cloned());
        let mut load = |component: usize, number: Index| {
            let (buffer, at) = (first_buffer + component, self.at(number));
            let load = Load { buffer, at, valid: Mask::default(), needed: Mask::default() };
            builder.add(Value::Load(load), self.buffers[component].dtype)
        };
        match merger {
            Merger::Finisher(axis) => {
                let number = Index::var(axis, self.partial.count);
                let of = (0..self.buffers.len()).map(|component| load(component, number.clone())).collect();
                let reduce = Reduce { over: AxisSet::only(axis), of, ..self.reduce };
                builder.add(Value::Reduce(reduce), self.buffers[0].dtype)
            }
            Merger::User => {
                let op = self.reduce.monoid.combiner().scalar_op().expect("users merge states of one value");
                let mut level: Vec<_> = (0..self.partial.count as i64).map(|it| load(0, it.into())).collect();
                while level.len() > 1 {
                    level = level.chunks(2).map(|pair| builder.apply(op, pair)).collect();
                }
                level[0]
            }
        }
    }
}

/// A kernel that makes these stores of another, and merges states in place of some of its values.
fn merging(
    kernel: &Kernel,
    stores: &[Store],
    states: &FxHashMap<ValueId, &States>,
    merger: Merger,
) -> Kernel {
    let reached = kernel.reachable(stores.iter().flat_map(Store::operands), |id| states.contains_key(&id));
    Builder::rewrite_part(kernel, stores, &reached, |builder, id, _| {
        Some(states.get(&id)?.merge(builder, merger))
    })
}

/// A kernel whose reductions are split over blocks.
pub(crate) struct Spread {
    /// What the blocks do.
    pub kernel: Kernel,
    /// For each of its stores, whether it is of a partial state. That names the first block's, and the lowering
    /// moves it to each block's own.
    pub partials: Vec<Option<Partial>>,
    /// The kernels that make the other stores.
    pub finishers: Vec<Kernel>,
}

/// Splits each reduction whose axes are shared by several `blocks`, which gives their most and their number at each
/// outer size. States take memory from `scratch` on.
pub(crate) fn over_blocks(
    kernel: &Kernel,
    blocks: impl Fn(AxisSet) -> (u64, Formula),
    scratch: &mut u64,
) -> Spread {
    let counts =
        kernel.reductions().map(|(id, reduce)| (id, blocks(reduce.over))).filter(|(_, count)| count.0 > 1);
    let split: Vec<_> = counts.map(|(id, count)| (id, States::new(kernel, id, count, scratch))).collect();

    let mut main = Builder::resume(Kernel { stores: Vec::new(), ..kernel.clone() });
    let mut partials = Vec::new();
    for (id, states) in &split {
        states.store(&mut main, *id, &0.into());
        partials.resize(main.kernel.stores.len(), Some(states.partial.clone()));
    }
    let mut later: BTreeMap<(AxisSet, AxisSet), Vec<Store>> = BTreeMap::new();
    for store in &kernel.stores {
        let reached = kernel.reachable(store.operands(), |_| false);
        match split.iter().find(|(id, _)| reached[id.index()]) {
            Some((_, states)) => later.entry((states.partial.over, kernel.axes_of(store))).or_default(),
            None => &mut main.kernel.stores,
        }
        .push(store.clone());
    }
    partials.resize(main.kernel.stores.len(), None);

    let states = split.iter().map(|(id, states)| (*id, states)).collect();
    let finishers = later.iter().map(|((over, _), stores)| {
        let mut finisher = merging(kernel, stores, &states, Merger::Finisher(kernel.axes.len()));
        let (count, present) = blocks(*over);
        finisher.axes.push(count);
        // Where the outer axis was reduced, its place goes to the axis of the states.
        let states = present.varies().then_some(present);
        let outer_axis = if states.is_some() { Some(kernel.axes.len()) } else { kernel.outer_axis };
        Kernel {
            states,
            start: Start { yields: kernel.start.finisher_yields, ..Start::default() },
            ..canonicalize(Kernel { row: AxisSet::default(), outer_axis, ..finisher })
        }
    });
    Spread { kernel: main.kernel, partials, finishers: finishers.collect() }
}

/// Takes kernels in the order in which they run. One that only stores a total in scratch memory may come with a
/// number of stretches, a power of two. It is split into those, and the kernels that load the total merge them.
pub(crate) fn into_stretches(
    kernels: impl Iterator<Item = (Kernel, Option<u64>)>,
) -> impl Iterator<Item = Kernel> {
    let mut split: Vec<States> = Vec::new();
    kernels.map(move |(mut kernel, stretches)| {
        let held_in = |buffer: &Buffer, states: &States| buffer.slot == states.buffers[0].slot;
        // Scratch memory is used again once a total's last user has run.
        split.retain(|states| !kernel.buffers.iter().any(|buffer| buffer.written && held_in(buffer, states)));
        let totals = kernel.loads().filter_map(|(id, load)| {
            Some((id, split.iter().find(|states| held_in(&kernel.buffers[load.buffer], states))?))
        });
        let totals: FxHashMap<_, _> = totals.collect();
        if !totals.is_empty() {
            kernel = merging(&kernel, &kernel.stores, &totals, Merger::User);
        }
        if let (Some(count), [store]) = (stretches, &kernel.stores[..]) {
            let (Value::Part(id, _), Slot::Scratch(mut place)) =
                (&kernel[store.value].value, kernel.buffers[store.buffer].slot)
            else {
                unreachable!("a total is a reduction that only later kernels need")
            };
            let states = States::new(&kernel, *id, (count, Formula::count(count)), &mut place);
            kernel = in_stretches(&kernel, *id, &states);
            split.push(states);
        }
        kernel
    })
}

/// Cuts the longest axis of a total into stretches, the last of which may overhang. Each is a row, so that one block
/// or cluster comes to its state, whatever the schedule.
fn in_stretches(kernel: &Kernel, total: ValueId, states: &States) -> Kernel {
    let States { reduce, partial: Partial { over, count, .. }, .. } = states;
    let axis = over.iter().rev().max_by_key(|&axis| kernel.axes[axis]).expect("a total is over some axes");
    let (stretch, len) = (Index::var(kernel.axes.len(), *count), kernel.axes[axis].div_ceil(*count).max(2));
    let along = stretch.clone() * len as i64 + Index::var(axis, len);
    let inside = Mask::within(&along, kernel.axes[axis]);
    let place = |var: Var| if var.id == axis { along.clone() } else { Atom::Var(var).into() };

    let mut builder = Builder::new(Kernel { row: *over, ..kernel.clone() });
    builder.kernel.axes[axis] = len;
    builder.kernel.axes.push(*count);
    let mut ids = Vec::from_iter(kernel.ids());
    for id in kernel.ids().take(total.index()) {
        let mut value = kernel[id].value.rewritten(&place, &|old| ids[old.index()], &kernel.axes);
        match &mut value {
            _ if !kernel[id].axes.contains(axis) => {}
            Value::Load(load) => load.valid = load.valid.and(&inside),
            Value::Check(checked) => checked.valid = checked.valid.and(&inside),
            _ => {}
        }
        ids[id.index()] = builder.add(value, kernel[id].dtype);
    }
    let dtype = kernel[total].dtype;
    let nothing = builder.constant(reduce.monoid.combiner().identity(&[dtype])[0]);
    let of = [builder.select(inside, ids[reduce.of[0].index()], nothing)][..].into();
    let id = builder.add(Value::Reduce(Reduce { of, ..*reduce }), dtype);
    states.store(&mut builder, id, &stretch);
    builder.kernel
}
