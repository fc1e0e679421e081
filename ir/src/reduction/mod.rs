//! The reductions. Each is one file, which holds all that is known about it:
//!
//! - a [`Combiner`]: its state, update, merge and result, written in [`Arithmetic`];
//! - a constant of [`Reduction`] for each component of that result which a graph may ask for. Its [`Definition`] says
//!   what the component means, in plain code that shares nothing with the combiner.
//!
//! Nothing else knows what a state's components mean. The lowering uses the same combiner over the positions of a
//! tile, the steps of a loop, the lanes of a block and the blocks of a split reduction.

mod arg;
mod arithmetic;
mod fold;
pub mod kahan;
mod log_sum;
mod moments;
mod recurrence;
mod row;
mod softmax;
mod sum;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use smallvec::SmallVec;

use crate::loops::Reg;
use crate::{DType, Scalar, ScalarOp};
pub use arithmetic::Arithmetic;
pub use row::Row;

/// Something for each component of a state.
pub type Components<T> = SmallVec<[T; 5]>;

/// The registers of a state.
pub type State = Components<Reg>;

/// What a lane's states give to a round, each term with the operation that reduces it.
pub type Terms = SmallVec<[(ScalarOp, Reg); 3]>;

/// What a graph's reduction computes: a handle to its [`Definition`]. None takes a half type.
#[derive(Clone, Copy)]
pub struct Reduction(&'static Definition);

/// One component of a combiner's result.
#[derive(Clone, Copy)]
pub struct Definition {
    /// Its name in a graph's listing, which no other has.
    pub name: &'static str,
    /// What computes it. Reductions of the same operands by one monoid share their pass over the data.
    pub monoid: Monoid,
    /// Its place in the state.
    pub part: usize,
    /// Its value for no element, in the result's dtype.
    pub empty: fn(DType) -> Scalar,
    /// Its meaning, which the reference interpreter computes.
    pub exact: fn(Row) -> Scalar,
}

/// What a kernel's reduction computes: a handle to its [`Combiner`].
#[derive(Clone, Copy)]
pub struct Monoid {
    name: &'static str,
    combiner: &'static dyn Combiner,
}

impl Monoid {
    /// No other combiner has the name. Tuning results are stored under it, so it is permanent.
    const fn new(name: &'static str, combiner: &'static dyn Combiner) -> Self {
        Self { name, combiner }
    }

    /// The definition that it stands for.
    pub fn combiner(self) -> &'static dyn Combiner {
        self.combiner
    }
}

impl Deref for Reduction {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.0
    }
}

/// Handles compare, hash and print as their names do. Their addresses would differ from build to build.
macro_rules! known_by_name {
    ($($handle:ty),*) => {$(
        impl PartialEq for $handle {
            fn eq(&self, other: &Self) -> bool {
                self.name == other.name
            }
        }

        impl Eq for $handle {}

        impl Hash for $handle {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.name.hash(state);
            }
        }

        impl fmt::Display for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name)
            }
        }

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name)
            }
        }
    )*};
}

known_by_name!(Reduction, Monoid);

/// What the result of a sum, or of moments, is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Every bit of the dtype that it is computed in.
    Full,
    /// An operation that rounds it to a half type before anything else can see it.
    Half,
}

/// How the states of a reduction are made, merged and read.
///
/// Any number of states merge in one or two rounds, each of which reduces some terms by `Add`, `Mul`, `Max` or `Min`.
/// The second round may use the totals of the first. So lanes exchange only plain totals, whatever the reduction.
pub trait Combiner: Sync {
    /// The dtypes of a state, given those of the reduction's operands.
    fn dtypes(&self, operands: Components<DType>) -> Components<DType> {
        operands
    }

    /// The state of no elements.
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar>;

    /// What one point gives to a merge, which must count for nothing unless it is `inside`. The operands are those of
    /// an element or, where a split reduction is finished, a whole state.
    fn element(
        &self,
        code: &mut dyn Arithmetic,
        inside: Reg,
        operands: &[Reg],
        identity: &[Scalar],
    ) -> State {
        masked(code, inside, operands, identity)
    }

    /// The result of a single element. A graph computes it in place of a reduction over no axes.
    fn of_one(&self, code: &mut dyn Arithmetic, operands: &[Reg]) -> State {
        let identity = self.identity(&self.dtypes(operands.iter().map(|&value| code.dtype(value)).collect()));
        let inside = code.constant(Scalar::bool(true));
        let element = self.element(code, inside, operands, &identity);
        let state = merge(self, code, &[vec![element]]).remove(0);
        self.result(code, state)
    }

    /// The terms of a merge's first round.
    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms;

    /// The terms of its second, given the totals of the first.
    fn second_round(&self, _code: &mut dyn Arithmetic, _states: &[State], _first: &[Reg]) -> Terms {
        Terms::new()
    }

    /// The merged state, from the totals of both rounds.
    fn merged(&self, _code: &mut dyn Arithmetic, first: &[Reg], second: &[Reg]) -> State {
        first.iter().chain(second).copied().collect()
    }

    /// Gives up whatever a result of this precision would not show of a tile's state.
    fn relax(&self, _code: &mut dyn Arithmetic, _state: &mut State, _precision: Precision) {}

    /// What a loop's accumulator starts as. If it is `compensated`, it carries the rounding errors of its sums.
    fn start(&self, dtypes: &[DType], _compensated: bool) -> Components<Scalar> {
        self.identity(dtypes)
    }

    /// An accumulator after one more state.
    fn update(&self, code: &mut dyn Arithmetic, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        merge(self, code, &[vec![accumulator.into(), next.clone()]])[0].to_vec()
    }

    /// The state that an accumulator ends in.
    fn settle(&self, _code: &mut dyn Arithmetic, accumulator: &[Reg]) -> State {
        accumulator.into()
    }

    /// What the kernel's other values see of the last state.
    fn result(&self, _code: &mut dyn Arithmetic, state: State) -> State {
        state
    }

    /// Whether merging floats rounds them, so that the order of the elements shows in the result.
    fn rounds_floats(&self) -> bool {
        false
    }

    /// Whether it takes less care where its [`Precision`] allows.
    fn has_precision(&self) -> bool {
        false
    }

    /// If a state is one value: the operation that merges it.
    fn scalar_op(&self) -> Option<ScalarOp> {
        None
    }

    /// Whether its first round merges the states in their order, so that its terms are the merged state and must not
    /// be totalled across lanes. Then it serves scans alone, whose lanes exchange whole states, which are floats.
    fn is_for_scans(&self) -> bool {
        false
    }

    /// Whether a scan of this dtype may merge only neighbours. A product of other factors could overflow where that of no
    /// stretch does.
    fn keeps_order(&self, dtype: DType) -> bool {
        self.is_for_scans() || dtype.is_float() && self.scalar_op() == Some(ScalarOp::Mul)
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
pub struct TwoPass {
    /// The most elements of one merge.
    pub most_elements: u64,
    /// What reduces each round's terms, the count aside: `Add`, or `Max` of terms that are never negative.
    pub rounds: [&'static [ScalarOp]; 2],
}

/// Merges each group of states that one lane holds. The groups go through a round together, so that there is other
/// work while one waits for its totals.
pub fn merge(
    combiner: &(impl Combiner + ?Sized),
    code: &mut dyn Arithmetic,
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
fn masked(code: &mut dyn Arithmetic, inside: Reg, state: &[Reg], identity: &[Scalar]) -> State {
    let select = |(&reg, &empty): (&Reg, &Scalar)| {
        let empty = code.constant(empty);
        code.apply(ScalarOp::Select, &[inside, reg, empty])
    };
    state.iter().zip(identity).map(select).collect()
}

/// The term that reduces the first component of each state by `op`.
fn leading_term(code: &mut dyn Arithmetic, op: ScalarOp, states: &[State]) -> Terms {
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
