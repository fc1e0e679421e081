//! Carries a row's values from one pass to the next.

use hotfuse_ir::kernel::{AxisSet, Value, ValueId};
use hotfuse_ir::loops::{Inst, Reg, Stmt, Type};
use hotfuse_ir::schedule::Keep;
use rustc_hash::FxHashMap;

use super::nest::Nest;
use super::space::{Position, positions};
use crate::cost::GATHER_COST;

/// The cost from which a store and a load beat computing a value again.
const WORTH_KEEPING: u32 = 10;

#[derive(Default)]
pub(super) struct Keeping {
    /// The values that go into arrays, with the array once it exists.
    arrays: FxHashMap<ValueId, Option<usize>>,
    /// Those that the open loops are filling.
    filling: Vec<ValueId>,
}

impl Keeping {
    /// Picks the costly values that a later pass would otherwise compute again.
    pub fn new(nest: &Nest) -> Self {
        let (mut keeping, kernel, after) = (Self::default(), nest.kernel, &nest.passes);
        if nest.part.schedule.keep != Keep::Arrays {
            return keeping;
        }
        // For each value, the first and the last pass that need it.
        let last = after.iter().copied().max().unwrap_or(0);
        let mut needed = vec![(u32::MAX, 0); kernel.values.len()];
        kernel.stores.iter().for_each(|store| needed[store.value.index()] = (last, last));
        for id in kernel.ids().rev() {
            let own = nest.passes_of(id);
            let pass = if own > 0 { after[id.index()] } else { needed[id.index()].0 };
            for operand in kernel[id].value.operands().iter().filter(|_| pass != u32::MAX) {
                let (first, latest) = &mut needed[operand.index()];
                (*first, *latest) = (pass.min(*first), (pass + own.saturating_sub(1)).max(*latest));
            }
        }
        let mut costs = vec![0_u32; kernel.values.len()];
        for id in kernel.ids().filter(|&id| kernel[id].axes.meets(kernel.row)) {
            let own = match &kernel[id].value {
                Value::Apply(op, _) => op.cost(),
                Value::Gather(..) => GATHER_COST,
                Value::Reduce(reduce) => reduce.over.volume(&kernel.axes).min(1 << 16) as u32,
                _ => 1,
            };
            let cost = kernel[id]
                .value
                .operands()
                .iter()
                .fold(own, |cost, operand| cost.saturating_add(costs[operand.index()]));
            let (first, latest) = needed[id.index()];
            let plain = !kernel[id].axes.meets(kernel.taps) && kernel.reduction(id).is_none();
            if first < latest && cost >= WORTH_KEEPING && plain {
                keeping.arrays.insert(id, None);
            } else {
                costs[id.index()] = cost;
            }
        }
        keeping
    }

    pub fn has(&self, id: ValueId) -> bool {
        self.arrays.contains_key(&id)
    }
}

impl Nest<'_> {
    pub fn is_kept(&self, id: ValueId) -> bool {
        self.frames.iter().any(|frame| frame.kept.contains(&id))
    }

    /// The loops from the row's first one inwards.
    fn row_loops(&self) -> AxisSet {
        let first = self.space.loops_of(self.kernel.row).iter().next();
        first.map(|first| (first..self.space.dims.len()).collect()).unwrap_or_default()
    }

    /// Where a value's position goes in its array, and the array's length.
    fn entry(&mut self, id: ValueId, position: Position) -> (Reg, u64) {
        let (trip, trips) = self.space.trip(self.space.loops_of(self.axes_of(id)) & self.row_loops());
        let tile = positions(&self.space.digits(self.axes_of(id)));
        let slot = tile.iter().position(|&other| other == position).unwrap_or(0);
        (self.code.index(&(trip * tile.len() as i64 + slot as i64)), trips * tile.len() as u64)
    }

    fn kept_type(&self, id: ValueId) -> Type {
        Type { dtype: self.kernel[id].dtype, vector: self.has_vector_lanes(self.axes_of(id)) }
    }

    /// Puts a value that has just been computed into its array, if it has one.
    pub fn offer_to_keep(&mut self, id: ValueId, position: Position, reg: Reg) {
        let Some(&array) = self.keeping.arrays.get(&id) else { return };
        if self.is_kept(id) || !self.open.meets(self.row_loops()) {
            return;
        }
        let (ty, (index, len)) = (self.kept_type(id), self.entry(id, position));
        // Rounding the length up lets nearby widths share their code.
        let array = array.unwrap_or_else(|| self.code.array(ty, len.next_power_of_two()));
        self.keeping.arrays.insert(id, Some(array));
        self.keeping.filling.push(id);
        let value = self.code.widened(reg, ty.vector);
        self.code.push(Stmt::Keep { array, index, value });
    }

    /// After a loop: if it ended a pass, what that pass put into arrays can now be read.
    pub fn note_kept(&mut self) {
        if !self.open.meets(self.row_loops()) {
            let filled = std::mem::take(&mut self.keeping.filling);
            self.frame().kept.extend(filled);
        }
    }

    pub fn fetch_kept(&mut self, id: ValueId, position: Position) -> Reg {
        let array = self.keeping.arrays[&id].expect("a kept value has an array");
        let (index, _) = self.entry(id, position);
        self.code.read(Inst::Kept(array, index), self.kept_type(id))
    }

    /// Forgets what was computed from the loaded runs, so that only those stay in registers.
    pub fn keep_only_runs(&mut self) {
        let (kernel, last) = (self.kernel, self.frames.len() - 1);
        let frame = &mut self.frames[last];
        frame.values.retain(|(id, _), _| !kernel[*id].axes.meets(kernel.row));
        for id in kernel.ids() {
            if let Some(runs) = frame.runs.get_mut(&id) {
                runs.hide(self.code);
            }
        }
    }
}
