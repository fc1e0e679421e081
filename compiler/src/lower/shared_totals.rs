//! Sums in two levels, for a thread that has too many to keep each one's rounding error in a register.
//!
//! The registers then hold a plain sum of the last few steps. Each thread adds that to a compensated total in shared
//! memory of its own, which needs no barrier.

use hotfuse_ir::ScalarOp::{Add, And, Ne};
use hotfuse_ir::graph::Precision;
use hotfuse_ir::kernel::{Reduce, ValueId};
use hotfuse_ir::loops::{Address, Inst, Reg, Shared, Type};
use hotfuse_ir::reduction::State;
use hotfuse_ir::schedule::Dim;

use super::mapping::Mapping;
use super::site::Site;
use crate::collectives;

/// The steps of a plain sum. It is off by at most 2.2 eps of its terms' magnitudes, and the documented bound is 4.
const PLAIN_STEPS: i64 = 8;

/// Adds one to this variable, and returns whether the plain sums go on.
pub(super) fn count_step(site: &mut Site, counter: Reg) -> Reg {
    let [one, zero, mask] = [1, 0, PLAIN_STEPS - 1].map(|value| site.code.index_constant(value));
    let before = site.code.get(counter);
    let steps = site.code.apply(Add, &[before, one]);
    site.code.set(counter, steps);
    let phase = site.code.apply(And, &[steps, mask]);
    site.code.apply(Ne, &[phase, zero])
}
/// A total is a sum and its rounding error.
const PARTS: usize = 2;

/// The reductions that go in two levels, each with its buffer once it has one.
pub(super) struct SharedTotals(Vec<(ValueId, Option<usize>)>);

/// The second level of one sum.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    id: ValueId,
    buffer: usize,
    /// The variable that counts the steps.
    steps: Reg,
}

impl SharedTotals {
    /// Picks as many sums as there is room for. Which extents are compiled in plays no part, since it must change no bit.
    pub fn new(site: &Site) -> Self {
        let (map, mut picked) = (&site.map, Vec::new());
        let room = collectives::spare_bytes(&site.code.target, map.schedule.lanes());
        let mut room = if map.schedule.shared_totals { u64::from(room) } else { 0 };
        for (id, _) in
            map.kernel.reductions().filter(|&(id, reduce)| is_compensated_in_registers(map, id, reduce))
        {
            if let Some(left) = room.checked_sub(len(map, id) * map.kernel[id].dtype.bytes()) {
                room = left;
                picked.push((id, None));
            }
        }
        Self(picked)
    }

    /// Starts a reduction's totals, if it has any.
    pub fn start(&mut self, site: &mut Site, id: ValueId) -> Option<Totals> {
        let (dtype, (_, buffer)) =
            (site.map.kernel[id].dtype, self.0.iter_mut().find(|picked| picked.0 == id)?);
        let start = site.code.free_shared().next_multiple_of(dtype.bytes() as u32);
        let buffer = *buffer
            .get_or_insert_with(|| site.code.shared(Shared { dtype, start, len: len(&site.map, id) as u32 }));
        let zero = site.code.index_constant(0);
        let totals = Totals { id, buffer, steps: site.code.declare(zero) };
        let first: Vec<_> = site
            .map
            .combiner(id)
            .start(&[dtype], true)
            .into_iter()
            .map(|it| site.code.constant(it))
            .collect();
        (0..site.map.tile(id).len()).for_each(|slot| totals.store(site, slot, &first));
        Some(totals)
    }
}

/// Whether a reduction is a full-precision sum of floats across rows, with no loop inside its own that it varies over.
fn is_compensated_in_registers(map: &Mapping, id: ValueId, reduce: &Reduce) -> bool {
    let (combiner, first) = (map.combiner(id), map.space.dims_of(reduce.over).iter().next());
    let never_loops = |dim: usize| {
        map.space.dims[dim].deal.trips == 1 && [1, Dim::WHOLE_GRID].contains(&map.schedule.dims[dim].grid)
    };
    reduce.precision == Precision::Full
        && !reduce.over.meets(map.kernel.taps | map.kernel.row)
        && combiner.scalar_op().is_some()
        && combiner.start(&map.kernel.state_dtypes(reduce), true).len() == PARTS
        && map.space.dims_of(map.axes_of(id)).iter().filter(|&dim| Some(dim) > first).all(never_loops)
}

/// The elements of a sum's buffer.
fn len(map: &Mapping, id: ValueId) -> u64 {
    (map.tile(id).len() * PARTS) as u64 * u64::from(map.schedule.lanes())
}

impl Totals {
    /// Ends a step. If enough have passed, moves the plain sums in these variables to the totals.
    pub fn end_step(self, site: &mut Site, variables: &[Vec<Reg>]) {
        let goes_on = count_step(site, self.steps);

        site.code.open_branch();
        for (slot, variables) in variables.iter().enumerate() {
            let total = self.updated(site, slot, variables);
            self.store(site, slot, &total);
            let empty = site.code.constant(site.map.empty_sum(self.id));
            site.code.set(variables[0], empty);
        }
        let moves = site.code.close();
        site.code.branch(goes_on, Vec::new(), moves);
    }

    /// The state that one position of the result ends in.
    pub fn settle(self, site: &mut Site, slot: usize, variables: &[Reg]) -> State {
        let total = self.updated(site, slot, variables);
        site.map.combiner(self.id).settle(site.code, &total)
    }

    /// A total with the plain sum in these variables added.
    fn updated(self, site: &mut Site, slot: usize, variables: &[Reg]) -> Vec<Reg> {
        let total = self.addresses(site, slot).map(|from| site.code.load_shared(from));
        let plain = variables.iter().map(|&variable| site.code.get(variable)).collect();
        site.map.combiner(self.id).update(site.code, &total, &plain)
    }

    fn store(self, site: &mut Site, slot: usize, total: &[Reg]) {
        self.addresses(site, slot)
            .into_iter()
            .zip(total)
            .for_each(|(to, &value)| site.code.store_shared(to, value));
    }

    /// Neighbouring lanes have neighbouring banks.
    fn addresses(self, site: &mut Site, slot: usize) -> [Address; PARTS] {
        let lanes = site.map.schedule.lanes();
        let lane = site.code.pure(Inst::Lane, Type { dtype: site.code.index, vector: false }, 0);
        let lane = site.code.bind(lane, lanes.into());
        std::array::from_fn(|part| {
            site.code.shared_address(
                self.buffer,
                &(lane.clone() + (slot * PARTS + part) as i64 * i64::from(lanes)),
            )
        })
    }
}
