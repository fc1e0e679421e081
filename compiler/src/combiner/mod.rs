//! The reductions. Each is one [`Combiner`], in a file of its own: its state, update, merge and result.
//!
//! Nothing else knows what a state's components mean. The lowering uses the same definition over the positions of a
//! tile, the steps of a loop, the lanes of a block and the blocks of a split reduction.

mod arg;
mod fold;
pub(crate) mod kahan;
mod moments;
mod sum;

use hotfuse_ir::graph::{Precision, Reduction};
use hotfuse_ir::kernel::{Kernel, Monoid, Reduce};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::{DType, Scalar, ScalarOp};
use smallvec::SmallVec;

use crate::code::Code;

/// Something for each component of a state.
pub(crate) type Components<T> = SmallVec<[T; 5]>;

/// The registers of a state.
pub(crate) type State = Components<Reg>;

/// What a lane's states give to a round, each term with the operation that reduces it.
pub(crate) type Terms = SmallVec<[(ScalarOp, Reg); 3]>;

/// The monoid that computes one of the graph's reductions, and the component of its state that is the result.
pub(crate) fn for_reduction(reduction: Reduction) -> (Monoid, usize) {
    match reduction {
        Reduction::Sum => (Monoid::Plain(ScalarOp::Add), 0),
        Reduction::Prod => (Monoid::Plain(ScalarOp::Mul), 0),
        Reduction::Max => (Monoid::Plain(ScalarOp::Max), 0),
        Reduction::Min => (Monoid::Plain(ScalarOp::Min), 0),
        Reduction::ArgMax => (Monoid::Arg(ScalarOp::Max), arg::POSITION),
        Reduction::ArgMin => (Monoid::Arg(ScalarOp::Min), arg::POSITION),
        Reduction::Mean => (Monoid::Moments, moments::MEAN),
        Reduction::SquaredDeviations => (Monoid::Moments, moments::SQUARES),
        Reduction::Unit => (Monoid::Moments, moments::UNIT),
    }
}

/// The definition that a monoid names.
pub(crate) fn of(monoid: Monoid) -> &'static dyn Combiner {
    match monoid {
        Monoid::Plain(ScalarOp::Add) => &sum::Sum,
        Monoid::Plain(ScalarOp::Mul) => &fold::Fold(ScalarOp::Mul),
        Monoid::Plain(ScalarOp::Max) => &fold::Fold(ScalarOp::Max),
        Monoid::Plain(ScalarOp::Min) => &fold::Fold(ScalarOp::Min),
        Monoid::Arg(ScalarOp::Max) => &arg::Arg(ScalarOp::Max),
        Monoid::Arg(ScalarOp::Min) => &arg::Arg(ScalarOp::Min),
        Monoid::Moments => &moments::Moments,
        Monoid::Plain(op) | Monoid::Arg(op) => unreachable!("no reduction merges by {op:?}"),
    }
}

/// The dtype of each component of a reduction's state.
pub(crate) fn state_dtypes(kernel: &Kernel, reduce: &Reduce) -> Components<DType> {
    of(reduce.monoid).dtypes(reduce.of.iter().map(|&operand| kernel[operand].dtype).collect())
}

/// A reduction.
///
/// Any number of states merge in one or two rounds, each of which reduces some terms by `Add`, `Mul`, `Max` or `Min`.
/// The second round may use the totals of the first. So lanes exchange only plain totals, whatever the reduction.
pub(crate) trait Combiner {
    /// The dtypes of a state, given those of the reduction's operands.
    fn dtypes(&self, operands: Components<DType>) -> Components<DType> {
        operands
    }

    /// The state of no elements.
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar>;

    /// What one point gives to a merge, which must count for nothing unless it is `inside`. The operands are those of
    /// an element or, where a split reduction is finished, a whole state.
    fn element(&self, code: &mut Code, inside: Reg, operands: &[Reg], identity: &[Scalar]) -> State {
        masked(code, inside, operands, identity)
    }

    /// The terms of a merge's first round.
    fn first_round(&self, code: &mut Code, states: &[State]) -> Terms;

    /// The terms of its second, given the totals of the first.
    fn second_round(&self, _code: &mut Code, _states: &[State], _first: &[Reg]) -> Terms {
        Terms::new()
    }

    /// The merged state, from the totals of both rounds.
    fn merged(&self, _code: &mut Code, first: &[Reg], second: &[Reg]) -> State {
        first.iter().chain(second).copied().collect()
    }

    /// Gives up whatever a result of this precision would not show of a tile's state.
    fn relax(&self, _code: &mut Code, _state: &mut State, _precision: Precision) {}

    /// What a loop's accumulator starts as. If it is `compensated`, it carries the rounding errors of its sums.
    fn start(&self, dtypes: &[DType], _compensated: bool) -> Components<Scalar> {
        self.identity(dtypes)
    }

    /// An accumulator after one more state.
    fn update(&self, code: &mut Code, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        merge(self, code, &[vec![accumulator.into(), next.clone()]])[0].to_vec()
    }

    /// The state that an accumulator ends in.
    fn settle(&self, _code: &mut Code, accumulator: &[Reg]) -> State {
        accumulator.into()
    }

    /// What the kernel's other values see of the last state.
    fn result(&self, _code: &mut Code, state: State) -> State {
        state
    }

    /// Whether merging floats rounds them, so that the order of the elements shows in the result.
    fn rounds_floats(&self) -> bool {
        false
    }

    /// Whether a state is one value, which one operation merges.
    fn is_scalar(&self) -> bool {
        false
    }

    /// Says so if an element is a bare value, which takes both rounds to become a state.
    fn two_pass(&self) -> Option<TwoPass> {
        None
    }

    /// A rough count of the instructions that one point with this many operands takes.
    fn cost(&self, operands: usize) -> u32 {
        operands as u32
    }
}

/// A reduction whose merge is costly, so that the lowering puts as many elements as it can into each. Its first round
/// starts with a term that counts them, which the lowering replaces where it knows the count.
#[derive(Clone, Copy)]
pub(crate) struct TwoPass {
    /// The most elements of one merge.
    pub most_elements: u64,
    /// What reduces each round's terms, the count aside: `Add`, or `Max` of terms that are never negative.
    pub rounds: [&'static [ScalarOp]; 2],
}

/// Merges each group of states that one lane holds. The groups go through a round together, so that there is other
/// work while one waits for its totals.
pub(crate) fn merge(
    combiner: &(impl Combiner + ?Sized),
    code: &mut Code,
    groups: &[Vec<State>],
) -> Vec<State> {
    if combiner.two_pass().is_none() && groups.iter().all(|states| states.len() == 1) {
        return groups.concat();
    }
    let totals = |terms: Terms| terms.iter().map(|term| term.1).collect::<State>();
    let first: Vec<_> = groups.iter().map(|states| totals(combiner.first_round(code, states))).collect();
    let rounds = groups.iter().zip(&first);
    let second: Vec<_> =
        rounds.map(|(states, first)| totals(combiner.second_round(code, states, first))).collect();
    first.iter().zip(&second).map(|(first, second)| combiner.merged(code, first, second)).collect()
}

/// A state if it is `inside`, and otherwise the identity.
fn masked(code: &mut Code, inside: Reg, state: &[Reg], identity: &[Scalar]) -> State {
    let select = |(&reg, &empty): (&Reg, &Scalar)| {
        let empty = code.constant(empty);
        code.apply(ScalarOp::Select, &[inside, reg, empty])
    };
    state.iter().zip(identity).map(select).collect()
}

/// The term that reduces the first component of each state by `op`.
fn leading_term(code: &mut Code, op: ScalarOp, states: &[State]) -> Terms {
    let values: Vec<_> = states.iter().map(|state| state[0]).collect();
    Terms::from_elem((op, code.tree(op, &values)), 1)
}

/// The value that `op` leaves any other unchanged by.
fn neutral(op: ScalarOp, dtype: DType) -> Scalar {
    match op {
        ScalarOp::Max => Scalar::lowest(dtype),
        ScalarOp::Min => Scalar::highest(dtype),
        _ => Scalar::int(dtype, (op == ScalarOp::Mul).into()),
    }
}
