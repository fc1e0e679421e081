//! Sorts lines of integers. A CPU does that in an array, and a block's threads in their registers, by a bitonic network.
//!
//! Each of its levels merges pairs of ordered stretches, by comparing elements that lie ever nearer to each other. Every other
//! merge has to descend. A GPU turns a comparison round in the instruction that makes it, so that costs nothing.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{Add, Lt, Max, Min, Select, Sub, Xor};
use hotfuse_ir::index::{Condition, Index};
use hotfuse_ir::kernel::{Reduce, Value, ValueId};
use hotfuse_ir::loops::{Reg, WARP};
use hotfuse_ir::reduction::{State, Terms};

use super::Values;
use super::scan::lines;
use crate::code::Code;
use crate::lower::collective::{Across, all_reduce};
use crate::lower::site::Site;
use crate::lower::space::{Dimension, positions};

impl Values {
    /// Puts a step's elements into the array in which a CPU sorts them. The lanes past the line's end get the greatest.
    pub fn lay_out_line(&mut self, site: &mut Site, id: ValueId) {
        let Value::Scan(sort) = &site.map.kernel[id].value else { unreachable!("a sort is a scan") };
        let vector = self.elements(site, sort, &[0])[0][0];
        self.keeping.put(site, id, 0, vector);
    }

    /// Computes a sort's results at all positions of the tile, unless they are there.
    pub(super) fn sort_tile(&mut self, site: &mut Site, id: ValueId, sort: &Reduce) {
        if self.result(site, id, 0).is_some() {
            return;
        }
        let number = site.map.space.dims_of(sort.over).iter().next().expect("a sort has an axis");
        let along = positions(&site.map.space.digits(sort.over));
        for line in lines(site, id, sort) {
            let points: Vec<_> = along.iter().map(|at| line | at).collect();
            let run = self.elements(site, sort, &points).iter().map(|state| state[0]).collect();
            let mut network = Network { code: site.code, dim: &site.map.space.dims[number], run };
            network.sort();
            for (point, reg) in points.into_iter().zip(network.run) {
                self.scopes.current_mut().results.insert((id, point), State::from_elem(reg, 1));
            }
        }
    }
}

/// One line, as one of its threads sees it.
struct Network<'a> {
    code: &'a mut Code,
    dim: &'a Dimension,
    /// The thread's consecutive elements.
    run: Vec<Reg>,
}

impl Network<'_> {
    fn sort(&mut self) {
        let own_bits = self.run.len().ilog2();
        for level in 1..=own_bits + self.dim.lane_bits.count_ones() {
            for bit in (0..level).rev() {
                match bit.checked_sub(own_bits) {
                    Some(place) => self.order_between_threads(level, place),
                    None => self.order_within_run(level, 1 << bit),
                }
            }
        }
    }

    /// Whether the place in the line of one of the thread's elements has a bit.
    fn has_bit(&mut self, element: usize, bit: u32) -> Reg {
        let place: Index = self.dim.lane.clone() * self.run.len() as i64 + element as i64;
        self.code.test(&Condition::less(0.into(), place.div_mod(1 << bit).0.div_mod(2).1).into())
    }

    fn order_within_run(&mut self, level: u32, distance: usize) {
        for low in (0..self.run.len()).filter(|low| low & distance == 0) {
            let (pair, descends) = ([self.run[low], self.run[low + distance]], self.has_bit(low, level));
            [self.run[low], self.run[low + distance]] = match self.code.known(descends) {
                Some(known) if known == Scalar::bool(true) => [Max, Min].map(|op| self.code.apply(op, &pair)),
                Some(_) => [Min, Max].map(|op| self.code.apply(op, &pair)),
                None => self.ordered(pair, descends),
            };
        }
    }

    /// The two threads' numbers along the line differ in the bit at `place`.
    fn order_between_threads(&mut self, level: u32, place: u32) {
        let bits = [level, self.run.len().ilog2() + place].map(|bit| self.has_bit(0, bit));
        let keeps_greater = self.code.apply(Xor, &bits);
        let others = self.partners(1 << (self.dim.lane_bits.trailing_zeros() + place));
        for (element, other) in others.into_iter().enumerate() {
            self.run[element] = self.ordered([self.run[element], other], keeps_greater)[0];
        }
    }

    fn ordered(&mut self, pair @ [first, second]: [Reg; 2], descends: Reg) -> [Reg; 2] {
        let is_less = self.code.apply(Lt, &pair);
        let stays = self.code.apply(Xor, &[is_less, descends]);
        [pair, [second, first]].map(|[own, other]| self.code.apply(Select, &[stays, own, other]))
    }

    /// The elements of the thread whose number differs in one bit. In different warps the two add theirs up, and each
    /// takes its own away again.
    fn partners(&mut self, bit: u32) -> Vec<Reg> {
        if bit < WARP {
            return self.run.iter().map(|&own| self.code.shuffle(own, bit)).collect();
        }
        let terms = self.run.iter().map(|&own| Terms::from_elem((Add, own), 1)).collect();
        let sums = all_reduce(self.code, terms, Across { lane_bits: bit, ..Across::ONE_LANE });
        sums.iter().zip(&self.run).map(|(sum, &own)| self.code.apply(Sub, &[sum[0], own])).collect()
    }
}
