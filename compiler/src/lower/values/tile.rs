//! Reduces the positions of one lane's tile, in registers.

use hotfuse_ir::kernel::{Reduce, ValueId};
use hotfuse_ir::reduction::{self, State};

use super::{INTERLEAVE, Values};
use crate::lower::site::Site;
use crate::lower::space::{Position, positions};

impl Values {
    /// Computes an unrolled window's results at these positions, unless they are there.
    pub(super) fn reduce_window(&mut self, site: &mut Site, id: ValueId, batch: &[Position]) {
        let mut missing: Vec<_> = batch
            .iter()
            .filter(|&&at| self.result(site, id, at).is_none())
            .map(|&at| site.map.own(id, at))
            .collect();
        missing.dedup();
        if !missing.is_empty() {
            let states = self.reduce_tile(site, id, &missing);
            missing
                .into_iter()
                .zip(states)
                .for_each(|(position, state)| self.conclude(site, id, position, state));
        }
    }

    /// For each position of the result, the state of all the tile's positions that are reduced into it.
    pub fn reduce_tile(&mut self, site: &mut Site, id: ValueId, batch: &[Position]) -> Vec<State> {
        let (reduce, combiner) = (site.map.reduction(id), site.map.combiner(id));
        let digits = site.map.space.digits(reduce.over);
        // A scalar state goes digit by digit, so that neighbouring windows share the totals of their rows.
        let is_scalar = combiner.scalar_op().is_some();
        let extents = digits.iter().rev().filter(|_| is_scalar).map(|digit| digit.extent as usize);
        let (mut sizes, mut period) = (Vec::new(), 1);
        for extent in extents {
            period *= extent;
            // Pairs are merged in the same tree as all at once, but as soon as they are there. Few registers then hold them.
            let pairs = vec![2; extent.next_power_of_two().ilog2() as usize];
            let own = if site.code.target.hoists_loads { vec![extent] } else { pairs };
            sizes.extend(own.into_iter().map(|size| (size, period)));
        }
        let (mut levels, mut done) = (vec![vec![Vec::new(); sizes.len() + 1]; batch.len()], 0);
        for steps in positions(&digits).chunks((INTERLEAVE / batch.len()).max(1)) {
            let points: Vec<_> =
                steps.iter().flat_map(|step| batch.iter().map(move |position| position | step)).collect();
            for state in self.elements(site, reduce, &points) {
                let (levels, count) = (&mut levels[done % batch.len()], done / batch.len() + 1);
                levels[0].push(state);
                done += 1;
                for (level, &(size, period)) in sizes.iter().enumerate() {
                    if levels[level].len() == size || count.is_multiple_of(period) {
                        let total =
                            reduction::merge(combiner, site.code, &[std::mem::take(&mut levels[level])]);
                        levels[level + 1].extend(total);
                    }
                }
            }
        }
        let unmerged: Vec<_> = levels.into_iter().filter_map(|mut levels| levels.pop()).collect();
        // Where other warps hide latency, interleaving these made narrow norms a fifth slower.
        let together = if site.code.target.hides_latency { 1 } else { INTERLEAVE };
        let mut states: Vec<_> = unmerged
            .chunks(together)
            .flat_map(|groups| reduction::merge(combiner, site.code, groups))
            .collect();
        states.iter_mut().for_each(|state| combiner.relax(site.code, state, reduce.precision));
        states
    }

    /// The tile's elements that are reduced into one position of the result.
    pub fn elements_of(&mut self, site: &mut Site, id: ValueId, position: Position) -> Vec<State> {
        let steps = positions(&site.map.space.digits(site.map.reduction(id).over));
        self.elements(
            site,
            site.map.reduction(id),
            &steps.iter().map(|step| position | step).collect::<Vec<_>>(),
        )
    }

    /// The state of the one element at each point, or of none where the point is outside.
    pub(super) fn elements(&mut self, site: &mut Site, reduce: &Reduce, points: &[Position]) -> Vec<State> {
        let operands: Vec<_> = reduce.of.iter().map(|&operand| self.at(site, operand, points)).collect();
        let combiner = reduce.monoid.combiner();
        let identity = combiner.identity(&site.map.kernel.state_dtypes(reduce));
        let state = |(number, &point): (usize, &Position)| {
            let state: State = operands.iter().map(|regs| regs[number]).collect();
            let inside = site.code.test(&site.inside(reduce.over, point));
            combiner.element(site.code, inside, &state, &identity)
        };
        points.iter().enumerate().map(state).collect()
    }
}
