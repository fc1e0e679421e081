//! What the cost of a kernel follows from, whatever its schedule. Values that a schedule treats alike are summed.

use std::collections::BTreeMap;

use hotfuse_ir::kernel::{AxisSet, Kernel, Store, Value, ValueId};
use hotfuse_ir::reduction::Precision;
use hotfuse_ir::{DType, ScalarOp};

use super::grain::Grain;
use super::instructions::{Combining, Instructions};
use super::streams::{Passes, Stream, streams};

/// No tile is longer than this.
const LONGEST_PERIOD: u32 = 32;

pub(super) struct Summary {
    pub streams: Vec<Stream>,
    pub work: Vec<Work>,
    /// For the end of each pass over the row, the words that a later one uses at each point of some axes.
    pub kept: Vec<Vec<(AxisSet, f64)>>,
    pub reductions: Vec<Reducing>,
    /// The axes that indices divide, each with the neighbours along it that make those divisions go away.
    pub periods: Vec<(usize, u32)>,
    /// The share of a window's taps that fall on an element.
    pub tap_share: f64,
    /// The bytes that have to come from memory, and those that go there.
    pub bytes_read: f64,
    pub bytes_written: f64,
}

/// Arithmetic at each point of some axes.
pub(super) struct Work {
    pub axes: AxisSet,
    pub passes: Passes,
    pub grain: Grain,
    pub instructions: Instructions,
}

/// A reduction or a scan.
pub(super) struct Reducing {
    pub over: AxisSet,
    /// The axes of its result.
    pub axes: AxisSet,
    pub pass: u32,
    pub is_scan: bool,
    /// Whether a merge is one operation.
    pub is_plain: bool,
    /// Whether it is a compensated sum, whose error can go to shared memory.
    pub carries_error: bool,
    pub state_bytes: f64,
    pub combining: Combining,
}

impl Summary {
    pub fn of(kernel: &Kernel) -> Self {
        let ((passes, store_passes), grains) = (passes(kernel), Grain::of_all(kernel));
        let mut work: BTreeMap<_, Instructions> = BTreeMap::new();
        let mut last_use = vec![0; kernel.values.len()];
        let mut reductions = Vec::new();
        for id in kernel.ids().filter(|id| passes[id.index()] != 0) {
            let (definition, needed) = (&kernel[id], passes[id.index()]);
            let instructions = match &definition.value {
                Value::Apply(ScalarOp::Div, operands) if definition.dtype == DType::F32 => {
                    let [quotient, reciprocal] = Instructions::DIVISION;
                    let divisor = operands[1];
                    *work.entry((kernel[divisor].axes, needed, grains[divisor.index()])).or_default() +=
                        reciprocal;
                    quotient
                }
                Value::Apply(op, operands) => {
                    Instructions::of(*op, kernel[operands[operands.len() - 1]].dtype)
                }
                // Whatever is narrower than a register has to be unpacked.
                Value::Load(_) => Instructions::plain(f64::from(definition.dtype.bytes() < 4)),
                Value::Index(_) | Value::Test(_) | Value::Check(_) => Instructions::plain(1.0),
                Value::Reduce(reduce) | Value::Scan(reduce) => {
                    let operands: Vec<_> = reduce.of.iter().map(|&operand| kernel[operand].dtype).collect();
                    let (combiner, is_exact) =
                        (reduce.monoid.combiner(), reduce.precision == Precision::Full);
                    let combining = Combining::of(combiner, &operands, is_exact);
                    reductions.push(Reducing {
                        over: reduce.over,
                        axes: definition.axes - reduce.over,
                        pass: needed.trailing_zeros(),
                        is_scan: matches!(definition.value, Value::Scan(_)),
                        is_plain: reduce.monoid.combiner().scalar_op().is_some(),
                        carries_error: combiner.scalar_op().is_some()
                            && combining.accumulator > combining.totals,
                        state_bytes: kernel.state_dtypes(reduce).iter().map(|it| it.bytes() as f64).sum(),
                        combining,
                    });
                    Instructions::default()
                }
                _ => Instructions::default(),
            };
            if let Value::Apply(op @ ScalarOp::Philox(_), operands) = &definition.value {
                // The keys of the rounds are computed once in a thread.
                let keys = work.entry((kernel[operands[1]].axes, needed, Grain::FINEST)).or_default();
                *keys += Instructions::plain(f64::from(op.cost()) / 2.0);
            }
            *work.entry((definition.axes, needed, grains[id.index()])).or_default() += instructions;
            for operand in definition.value.operands() {
                last_use[operand.index()] = needed.trailing_zeros().max(last_use[operand.index()]);
            }
        }

        let mut kept: BTreeMap<u32, BTreeMap<_, f64>> = BTreeMap::new();
        for id in
            kernel.ids().filter(|&id| kernel[id].axes.meets(kernel.row) && kernel.reduction(id).is_none())
        {
            for pass in passes[id.index()].trailing_zeros()..last_use[id.index()] {
                let words = kept.entry(pass).or_default().entry(kernel[id].axes).or_default();
                *words += kernel[id].dtype.bytes().div_ceil(4) as f64;
            }
        }
        let work = work.into_iter().map(|((axes, passes, grain), instructions)| Work {
            axes,
            passes,
            grain,
            instructions,
        });
        let loads = kernel.loads().map(|(id, load)| (passes[id.index()], Some(load)));
        let windows = kernel.loads().filter(|&(id, _)| kernel[id].axes.meets(kernel.taps));
        let periods = kernel.shared().iter().map(|axis| (axis, kernel.period(axis, LONGEST_PERIOD)));
        Self {
            streams: streams(kernel, loads.chain(store_passes.into_iter().map(|passes| (passes, None)))),
            work: work.collect(),
            kept: kept.into_values().map(Vec::from_iter).collect(),
            reductions,
            tap_share: windows.map(|(_, load)| load.valid.share()).fold(1.0, f64::min),
            periods: periods.filter(|&(_, period)| period > 1).collect(),
            bytes_read: traffic(kernel, false),
            bytes_written: traffic(kernel, true),
        }
    }
}

/// The passes over the row that need each value, and the pass of each store.
fn passes(kernel: &Kernel) -> (Vec<Passes>, Vec<Passes>) {
    let is_over_row = |id: ValueId| kernel.reduction(id).is_some_and(|reduce| reduce.over == kernel.row);
    // For each value, the passes that have ended when its operands are known.
    let mut after: Vec<u32> = Vec::new();
    for id in kernel.ids() {
        let known = |operand: ValueId| after[operand.index()] + u32::from(is_over_row(operand));
        after.push(
            kernel[id].value.operands().into_iter().map(known).max().unwrap_or(0).min(Passes::BITS - 1),
        );
    }
    // What waits for nothing joins the last pass that reduces the row.
    let last = kernel.ids().filter(|&id| is_over_row(id)).map(|id| after[id.index()]).max().unwrap_or(0);
    let pass_of = |store: &Store| store.operands().iter().map(|it| after[it.index()]).fold(last, u32::max);
    let stores: Vec<Passes> = kernel.stores.iter().map(|store| 1 << pass_of(store)).collect();
    let mut needed = vec![0; kernel.values.len()];
    for (store, pass) in kernel.stores.iter().zip(&stores) {
        store.operands().iter().for_each(|operand| needed[operand.index()] |= pass);
    }
    for id in kernel.ids().rev() {
        if needed[id.index()] != 0 && kernel.reduction(id).is_some_and(|it| !it.over.is_within(kernel.taps)) {
            needed[id.index()] =
                1 << if is_over_row(id) { after[id.index()] } else { after[id.index()].max(last) };
        }
        let own = needed[id.index()];
        kernel[id].value.operands().iter().for_each(|operand| needed[operand.index()] |= own);
    }
    (needed, stores)
}

/// The bytes that are loaded or stored, with each element of a buffer counted once.
fn traffic(kernel: &Kernel, writes: bool) -> f64 {
    let mut reached = vec![0_u64; kernel.buffers.len()];
    for access in kernel.accesses().filter(|access| access.writes == writes) {
        reached[access.buffer] = reached[access.buffer].saturating_add(access.bytes);
    }
    let sizes =
        kernel.buffers.iter().map(|it| it.span.end.abs_diff(it.span.start) as f64 * it.dtype.bytes() as f64);
    reached.into_iter().zip(sizes).map(|(reached, size)| size.min(reached as f64)).sum()
}
