//! The instructions that a GPU takes for an operation, and for each step of a combiner.

use std::ops::{Add, AddAssign, Mul};

use hotfuse_ir::loops::Reg;
use hotfuse_ir::reduction::{self, Arithmetic, Combiner, State};
use hotfuse_ir::{DType, Scalar, ScalarOp};

/// A number of instructions.
#[derive(Clone, Copy, Default)]
pub(super) struct Instructions {
    pub all: f64,
    /// Those among them that go to the special function unit, which takes an eighth as many in a cycle.
    pub special: f64,
}

impl Instructions {
    pub const fn plain(all: f64) -> Self {
        Self { all, special: 0.0 }
    }

    /// Those of an exact f32 quotient, and those that the quotients by one divisor share.
    pub const DIVISION: [Self; 2] = [Self::plain(7.0), Self { all: 5.0, special: 1.0 }];

    /// Those of an operation whose last operand has this dtype, as CUDA 13 compiles it for `sm_90`.
    pub fn of(op: ScalarOp, dtype: DType) -> Self {
        use ScalarOp::*;
        let (all, special) = match op {
            // A round is two wide products and two exclusive ors, and each word has a quarter of ten rounds.
            Philox(_) => return Self::plain(op.cost().into()),
            Bitcast => (0, 0),
            // A half type is held as an f32, and a sign is a part of the instruction that uses it.
            Cast(DType::F32) if dtype.is_half() => (0, 0),
            Neg | Abs if dtype.is_float() => (0, 0),
            Cast(to) if to.is_int() && dtype.is_float() || to.is_float() && dtype.is_int() => (2, 1),
            Div | Rem | Pow if dtype.is_int() => (24, 2),
            Exp2Approx | RecipApprox | RsqrtApprox | Floor | Ceil | Round | Trunc => (1, 1),
            Ratio | DivApprox | Decay => (5, 1),
            Exp | Exp2 | Sqrt => (9, 1),
            Div => (12, 1),
            Log1pOfFraction => (11, 0),
            TanhApprox => (8, 2),
            Tanh => (17, 2),
            _ => (op.cost(), 0),
        };
        let width = match dtype.bytes() {
            8 if all > 2 => 4.0,
            8 => 2.0,
            _ => 1.0,
        };
        Self { all: f64::from(all) * width, special: special.into() }
    }
}

impl Add for Instructions {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { all: self.all + other.all, special: self.special + other.special }
    }
}

impl AddAssign for Instructions {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Instructions {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self { all: self.all * times, special: self.special * times }
    }
}

/// What a combiner takes for one result.
#[derive(Clone, Copy)]
pub(super) struct Combining {
    /// For each element of a merge.
    pub element: Instructions,
    /// For a merge, whatever its number of elements.
    pub merge: Instructions,
    /// For adding a state to an accumulator.
    pub update: Instructions,
    /// For turning a state into its result.
    pub result: Instructions,
    /// The registers of an accumulator.
    pub accumulator: f64,
    /// The totals that lanes exchange, and the rounds that this takes.
    pub totals: f64,
    pub rounds: f64,
}

impl Combining {
    /// Runs a combiner on operands of these dtypes, and counts what it computes.
    pub fn of(combiner: &dyn Combiner, operands: &[DType], compensated: bool) -> Self {
        const FEW: usize = 4;
        let dtypes = combiner.dtypes(operands.into());
        let (identity, counter) = (combiner.identity(&dtypes), &mut Counter::default());
        let inside = counter.constant(Scalar::bool(true));
        let element = |counter: &mut Counter| {
            let operands: State = operands.iter().map(|&dtype| counter.unknown(dtype)).collect();
            combiner.element(counter, inside, &operands, &identity)
        };
        let [(few, _), (twice, state)] = [FEW, 2 * FEW].map(|count| {
            let elements = (0..count).map(|_| element(counter)).collect();
            let state = reduction::merge(combiner, counter, &[elements]).remove(0);
            (std::mem::take(&mut counter.taken), state)
        });
        let start = combiner.start(&dtypes, compensated);
        let accumulator: Vec<_> = start.iter().map(|value| counter.unknown(value.dtype())).collect();
        combiner.update(counter, &accumulator, &state);
        let update = std::mem::take(&mut counter.taken);
        combiner.result(counter, state.clone());
        let result = counter.taken;

        let states = [state];
        let first: State = combiner.first_round(counter, &states).iter().map(|term| term.1).collect();
        let second = combiner.second_round(counter, &states, &first).len();
        let words = dtypes[0].bytes().div_ceil(4) as f64;
        Self {
            element: (twice + few * -1.0) * (1.0 / FEW as f64),
            merge: few * 2.0 + twice * -1.0,
            update,
            result,
            accumulator: accumulator.len() as f64 * words,
            totals: (first.len() + second) as f64 * words,
            rounds: if second == 0 { 1.0 } else { 2.0 },
        }
    }
}

/// Arithmetic that only counts. It folds constants, as the lowering does.
#[derive(Default)]
struct Counter {
    values: Vec<(DType, Option<Scalar>)>,
    taken: Instructions,
}

impl Counter {
    fn unknown(&mut self, dtype: DType) -> Reg {
        self.values.push((dtype, None));
        Reg(self.values.len() as u32 - 1)
    }
}

impl Arithmetic for Counter {
    fn constant(&mut self, value: Scalar) -> Reg {
        self.values.push((value.dtype(), Some(value)));
        Reg(self.values.len() as u32 - 1)
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        if let Some(known) = operands.iter().map(|&reg| self.known(reg)).collect::<Option<Vec<_>>>() {
            return self.constant(op.eval(&known));
        }
        if let (ScalarOp::Select, Some(test)) = (op, self.known(operands[0])) {
            return operands[if test.bits() != 0 { 1 } else { 2 }];
        }
        let dtype = self.dtype(operands[operands.len() - 1]);
        self.taken += Instructions::of(op, dtype);
        self.unknown(op.result(dtype))
    }

    fn dtype(&self, value: Reg) -> DType {
        self.values[value.0 as usize].0
    }

    fn known(&self, value: Reg) -> Option<Scalar> {
        self.values[value.0 as usize].1
    }
}
