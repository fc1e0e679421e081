//! Sums in two levels, for a CPU that has an array of them, one for each column.
//!
//! A step adds to an array of plain sums. Every few steps, one loop moves those to compensated totals. That takes a
//! third of the instructions of compensating each step, and half of the first cache.

use hotfuse_ir::ScalarOp::Add;
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::{Inst, Reg, Stmt, Type};
use hotfuse_ir::reduction::State;

use super::mapping::Mapping;
use super::shared_totals::count_step;
use super::site::Site;

/// The most terms of one column in a step. More of them share a compensated addition as it is.
const FEW_TERMS: u64 = 4;

/// An array, and the type of its entries.
pub(super) type Array = (usize, Type);

/// The second level of one sum.
#[derive(Clone)]
pub(super) struct ArrayTotals {
    id: ValueId,
    /// One for each component of a compensated sum.
    arrays: Vec<Array>,
    len: u64,
    /// The variable that counts the steps.
    steps: Reg,
}

/// Whether a compensated reduction is a sum with loops over its columns, all of which run inside its own. Which
/// extents are compiled in plays no part, since it must change no bit.
pub(super) fn suit(map: &Mapping, id: ValueId) -> bool {
    let (reduce, combiner) = (map.reduction(id), map.combiner(id));
    let own = map.space.dims_of(reduce.over);
    let (first, last) = (own.iter().next(), own.iter().next_back());
    let inside = || map.space.dims_of(map.axes_of(id)).iter().filter(move |&dim| Some(dim) > first);
    let terms: u64 = map.space.digits(reduce.over).iter().map(|digit| u64::from(digit.extent)).product();
    map.has_vector_lanes(map.axes_of(id))
        && combiner.scalar_op() == Some(Add)
        && map.kernel[id].dtype.is_float()
        && terms <= FEW_TERMS
        && inside().all(|dim| Some(dim) > last)
        && inside().any(|dim| map.space.dims[dim].deal.trips > 1)
}

/// Arrays of `len` entries, each filled with one of these values.
pub(super) fn filled(site: &mut Site, values: &[Reg], len: u64) -> Vec<Array> {
    let mut arrays = Vec::new();
    for_each_entry(site, len, |site, index| {
        for &value in values {
            let ty = site.code.type_of(value);
            let array = site.code.array(ty, len.next_power_of_two());
            site.code.push(Stmt::Keep { array, index, value });
            arrays.push((array, ty));
        }
    });
    arrays
}

fn for_each_entry(site: &mut Site, len: u64, body: impl FnOnce(&mut Site, Reg)) {
    let range = [site.code.index_constant(0), site.code.index_arg(len as i64), site.code.index_constant(1)];
    let index = site.code.open_loop();
    body(site, index);
    site.code.close_loop(index, range);
}

impl ArrayTotals {
    /// Empty totals, for `len` plain sums.
    pub fn start(site: &mut Site, id: ValueId, len: u64) -> Self {
        let start = site.map.combiner(id).start(&[site.map.kernel[id].dtype], true);
        let start: Vec<_> = start.into_iter().map(|value| site.code.constant(value)).collect();
        let start: Vec<_> = start.into_iter().map(|reg| site.code.widened(reg, true)).collect();
        let zero = site.code.index_constant(0);
        Self { id, arrays: filled(site, &start, len), len, steps: site.code.declare(zero) }
    }

    /// Ends a step. If enough have passed, moves the plain sums in this array to the totals.
    pub fn end_step(&self, site: &mut Site, (array, ty): Array) {
        let goes_on = count_step(site, self.steps);

        site.code.open_branch();
        for_each_entry(site, self.len, |site, index| {
            let plain = site.code.read(Inst::Kept(array, index), ty);
            for (&(array, _), value) in self.arrays.iter().zip(self.updated(site, index, plain)) {
                site.code.push(Stmt::Keep { array, index, value });
            }
            let empty = site.code.constant(site.map.empty_sum(self.id));
            let value = site.code.widened(empty, true);
            site.code.push(Stmt::Keep { array, index, value });
        });
        let moves = site.code.close();
        site.code.branch(goes_on, Vec::new(), moves);
    }

    /// The state that an entry ends in, given its last plain sum.
    pub fn settle(&self, site: &mut Site, index: Reg, plain: Reg) -> State {
        let total = self.updated(site, index, plain);
        site.map.combiner(self.id).settle(site.code, &total)
    }

    fn updated(&self, site: &mut Site, index: Reg, plain: Reg) -> Vec<Reg> {
        let read = |&(array, ty): &Array| site.code.read(Inst::Kept(array, index), ty);
        let total: Vec<_> = self.arrays.iter().map(read).collect();
        site.map.combiner(self.id).update(site.code, &total, &[plain].into_iter().collect())
    }
}
