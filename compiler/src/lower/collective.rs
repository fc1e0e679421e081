//! Merges states across the lanes of a block and the blocks of a cluster, so that every lane has the result.

use hotfuse_ir::loops::{Combine, Reg, Stmt, Type};
use hotfuse_ir::reduction::{Combiner, State, Terms};
use hotfuse_ir::{Scalar, ScalarOp};

use crate::code::Code;

/// The lanes and blocks that hold the states of one result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Across {
    /// The digits in which their lanes' numbers differ.
    pub lane_bits: u32,
    /// The values of the one of those digits that is not binary, or 1.
    pub odd_factor: u32,
    /// The blocks of a cluster.
    pub blocks: u32,
    /// See [`Combine::agreeing`].
    pub agreeing: u32,
}

impl Across {
    pub const ONE_LANE: Self = Self { lane_bits: 0, odd_factor: 1, blocks: 1, agreeing: 0 };
}

/// What a lane holds of one result.
pub(super) struct Job {
    pub combiner: &'static dyn Combiner,
    pub states: Vec<State>,
    /// If the states are bare elements: how many there are in all lanes.
    pub count: Option<Reg>,
}

/// Merges each job's states over the lanes and blocks of `across`. All jobs share one exchange a round.
pub(super) fn merge_lanes(code: &mut Code, jobs: &[Job], across: Across) -> Vec<State> {
    let terms = jobs.iter().map(|job| {
        let mut terms = job.combiner.first_round(code, &job.states);
        terms.drain(..job.count.iter().len());
        terms
    });
    let terms = terms.collect();
    let mut first = all_reduce(code, terms, across);
    jobs.iter().zip(&mut first).for_each(|(job, totals)| totals.insert_many(0, job.count));
    let rounds = || jobs.iter().zip(&first);
    let terms = rounds().map(|(job, first)| job.combiner.second_round(code, &job.states, first)).collect();
    let second = all_reduce(code, terms, across);
    rounds().zip(&second).map(|((job, first), second)| job.combiner.merged(code, first, second)).collect()
}

/// Reduces every term across lanes, in one statement.
pub(super) fn all_reduce(code: &mut Code, terms: Vec<Terms>, across: Across) -> Vec<State> {
    let Across { lane_bits, odd_factor, blocks, agreeing } = across;
    let (cluster, breadth) = (blocks > 1, terms.iter().map(|terms| terms.len() as u32).sum());
    let mut combine =
        Combine { results: Vec::new(), values: Vec::new(), lane_bits, agreeing, cluster, breadth };
    let mut total = |(op, reg): (ScalarOp, Reg)| {
        if across == Across::ONE_LANE {
            return reg;
        }
        let dtype = code.type_of(reg).dtype;
        if let (ScalarOp::Add, Some(each)) = (op, code.known(reg)) {
            let binary = lane_bits.count_ones() - u32::from(odd_factor > 1);
            let lanes = Scalar::int(dtype, i64::from(blocks * odd_factor) << binary);
            return code.constant(ScalarOp::Mul.eval(&[each, lanes]));
        }
        let value = (op, code.widened(reg, code.target.lanes.are_simd()));
        let place = combine.values.iter().position(|&other| other == value).unwrap_or_else(|| {
            combine.values.push(value);
            combine.results.push(code.fresh(Type { dtype, vector: false }));
            combine.results.len() - 1
        });
        combine.results[place]
    };
    let totals = terms.into_iter().map(|terms| terms.into_iter().map(&mut total).collect()).collect();
    if !combine.values.is_empty() {
        code.fence(Stmt::Combine(combine));
    }
    totals
}
