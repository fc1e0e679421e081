//! Carries a row's costly values from one pass to the next in arrays, where the rest are rematerialised.

use hotfuse_ir::kernel::{AxisSet, Load, Value, ValueId};
use hotfuse_ir::loops::{Inst, Reg, Stmt, Type};
use hotfuse_ir::schedule::Keep;
use rustc_hash::{FxHashMap, FxHashSet};

use super::mapping::Mapping;
use super::scoped::Scoped;
use super::site::Site;
use super::space::{Position, positions};
use crate::cost::{self, GATHER_COST, SCAN_COST};

/// The cost from which a store and a load beat computing a value again.
const WORTH_KEEPING: u32 = 10;
/// The distance between a row's elements from which a second pass would not find them in the cache.
const FAR_BYTES: u64 = 1024;

#[derive(Default)]
pub(super) struct Keeping {
    /// The values that go into arrays, with the array once it exists.
    arrays: FxHashMap<ValueId, Option<usize>>,
    /// Those that the open loops are filling.
    filling: Vec<ValueId>,
    /// Those that an earlier pass has left in their arrays.
    pub kept: Scoped<FxHashSet<ValueId>>,
}

impl Keeping {
    /// Picks the costly values that a later pass would otherwise compute again.
    pub fn new(map: &Mapping) -> Self {
        let (mut keeping, kernel, after) = (Self::default(), map.kernel, &map.passes);
        if map.schedule.keep != Keep::Arrays {
            return keeping;
        }
        // For each value, the first and the last pass that need it.
        let last = after.iter().copied().max().unwrap_or(0);
        let mut needed = vec![(u32::MAX, 0); kernel.values.len()];
        kernel.roots().for_each(|root| needed[root.index()] = (last, last));
        for id in kernel.ids().rev() {
            let own = map.passes_of(id);
            let pass = if own > 0 { after[id.index()] } else { needed[id.index()].0 };
            for operand in kernel[id].value.operands().iter().filter(|_| pass != u32::MAX) {
                let (first, latest) = &mut needed[operand.index()];
                (*first, *latest) = (pass.min(*first), (pass + own.saturating_sub(1)).max(*latest));
            }
        }
        let is_plain = |id: ValueId| !kernel[id].axes.meets(kernel.taps) && kernel.reduction(id).is_none();
        // Only what a later pass reads itself is kept, and not the steps on the way to that.
        let mut is_read = vec![false; kernel.values.len()];
        kernel.roots().for_each(|root| is_read[root.index()] = true);
        for id in kernel.ids() {
            for operand in kernel[id].value.operands() {
                is_read[operand.index()] |= !is_plain(id) || needed[id.index()].0 > needed[operand.index()].0;
            }
        }
        let mut costs = vec![0_u32; kernel.values.len()];
        for id in kernel.ids().filter(|&id| kernel[id].axes.meets(kernel.row)) {
            let own = match &kernel[id].value {
                Value::Load(load) if load.at.is_scattered() => GATHER_COST,
                Value::Load(load) if is_strided(map, load) => WORTH_KEEPING,
                Value::Reduce(reduce) => reduce.over.volume(&kernel.axes).min(1 << 16) as u32,
                Value::Scan(_) => SCAN_COST,
                value => cost::of_operation(value),
            };
            let cost = kernel[id]
                .value
                .operands()
                .iter()
                .fold(own, |cost, operand| cost.saturating_add(costs[operand.index()]));
            let (first, latest) = needed[id.index()];
            if first < latest && cost >= WORTH_KEEPING && is_plain(id) && is_read[id.index()] {
                keeping.arrays.insert(id, None);
            } else {
                costs[id.index()] = cost;
            }
        }
        keeping
    }

    /// Whether a value goes into an array.
    pub fn has(&self, id: ValueId) -> bool {
        self.arrays.contains_key(&id)
    }

    /// Whether a value can be read from its array here.
    pub fn is_kept(&self, id: ValueId) -> bool {
        self.kept.visible().any(|kept| kept.contains(&id))
    }

    /// Puts a value that has just been computed into its array, if it has one.
    pub fn offer_to_keep(&mut self, site: &mut Site, id: ValueId, position: Position, reg: Reg) {
        if self.has(id) && !self.is_kept(id) && site.open.meets(site.map.row_loops()) {
            self.put(site, id, position, reg);
            self.filling.push(id);
        }
    }

    /// Writes the entry of a value's position.
    pub fn put(&mut self, site: &mut Site, id: ValueId, position: Position, reg: Reg) {
        let (ty, (index, len)) = (kept_type(site, id), entry(site, id, position));
        // Rounding the length up lets nearby widths share their code.
        let array = self.arrays.entry(id).or_default();
        let array = *array.get_or_insert_with(|| site.code.array(ty, len.next_power_of_two()));
        let value = site.code.widened(reg, ty.vector);
        site.code.push(Stmt::Keep { array, index, value });
    }

    /// Sorts the line that a pass has put into a sort's array, which then holds its results.
    pub fn sort(&mut self, site: &mut Site, id: ValueId) {
        let line = site.map.space.dims.iter().find(|dim| dim.axes == site.map.kernel.row);
        let entries = site.code.index_arg(line.expect("a line is a dimension").dealt.steps.clone());
        site.code.fence(Stmt::Sort { array: self.arrays[&id].expect("the line has been put"), entries });
        self.kept.current_mut().insert(id);
    }

    /// After a loop: if it ended a pass, what that pass put into arrays can now be read.
    pub fn note_kept(&mut self, site: &mut Site) {
        if !site.open.meets(site.map.row_loops()) {
            let filled = std::mem::take(&mut self.filling);
            self.kept.current_mut().extend(filled);
        }
    }

    pub fn fetch_kept(&mut self, site: &mut Site, id: ValueId, position: Position) -> Reg {
        let array = self.arrays[&id].expect("a kept value has an array");
        let (index, _) = entry(site, id, position);
        site.code.read(Inst::Kept(array, index), kept_type(site, id))
    }
}

/// Whether a row's elements lie so far apart that they compete for a few sets of the cache, while the lanes take
/// other rows.
fn is_strided(map: &Mapping, load: &Load) -> bool {
    let (kernel, width) = (map.kernel, map.kernel.buffers[load.buffer].dtype.bytes());
    let is_far = |axis: usize| load.at.coefficient(axis).unsigned_abs().saturating_mul(width) >= FAR_BYTES;
    !map.has_vector_lanes(kernel.row)
        && map.has_vector_lanes(AxisSet::of(&load.at))
        && kernel.row.iter().all(is_far)
}

/// Where a value's position goes in its array, and the array's length.
fn entry(site: &mut Site, id: ValueId, position: Position) -> (Reg, u64) {
    let (trip, trips) =
        site.map.space.trip(site.map.space.loops_of(site.map.axes_of(id)) & site.map.row_loops());
    let tile = positions(&site.map.space.digits(site.map.axes_of(id)));
    let slot = tile.iter().position(|&other| other == position).unwrap_or(0);
    (site.code.index(&(trip * tile.len() as i64 + slot as i64)), trips * tile.len() as u64)
}

fn kept_type(site: &Site, id: ValueId) -> Type {
    Type { dtype: site.map.kernel[id].dtype, vector: site.map.has_vector_lanes(site.map.axes_of(id)) }
}
