//! Computes indices and masks in registers, and decides which of their numbers are passed at launch.

use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Atom, Condition, Datum, Index, Mask, Var};
use hotfuse_ir::launch::Arg;
use hotfuse_ir::loops::{Address, Inst, Reg, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp};
use smallvec::SmallVec;

use super::{Code, Extents};

/// Past this many arguments, numbers are compiled in: a launch has room for only so many.
const MAX_ARGS: usize = 256;

/// What a number that is passed at launch is for. Equal numbers share an argument only within one
/// use, so that a coincidence between two extents does not make different code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Scale,
    Offset,
    Divisor,
    Multiplier,
    Shift,
    Limit(usize),
    Size,
}

impl Code {
    /// A new variable for indices, which has no register yet.
    pub fn variable(&mut self) -> usize {
        self.vars.push(None);
        self.vars.len() - 1
    }

    /// A register whose value is in `0..extent`, as a term of indices. One register always gives one term, so
    /// the addresses of a row that it names differ only by constants.
    pub fn datum(&mut self, reg: Reg, extent: u64) -> Index {
        let reg = self.apply(ScalarOp::Cast(self.index), &[reg]);
        let id = self.vars.iter().position(|&var| var == Some(reg)).unwrap_or_else(|| self.variable());
        self.vars[id] = Some(reg);
        let lane = self.lane.filter(|_| self.type_of(reg).vector);
        Datum { id, extent, along: Vec::from_iter(lane.map(|(id, lanes)| Var { id, extent: lanes.into() })) }
            .into()
    }

    /// Whether an index depends on data that differs between a vector's lanes.
    pub fn has_data_in_lanes(index: &Index) -> bool {
        let mut found = false;
        index.each_datum(&mut |datum| found |= !datum.along.is_empty());
        found
    }

    pub fn index_constant(&mut self, value: i64) -> Reg {
        self.check_range((value, value));
        self.constant(Scalar::int(self.index, value))
    }

    /// An index that is passed at launch.
    pub fn index_arg(&mut self, value: impl Into<Formula>) -> Reg {
        let value = value.into();
        self.check_range((value.value(), value.value()));
        self.arg(Arg::Fixed(value), self.index)
    }

    /// A number that is passed at launch, once for each purpose and register that it goes with.
    pub fn passed(&mut self, value: impl Into<Formula>, purpose: Purpose, with: Option<Reg>) -> Reg {
        let key = (with, purpose, value.into());
        if let Some(&reg) = self.passed.get(&key) {
            return reg;
        }
        let reg = self.index_arg(key.2.clone());
        self.passed.insert(key, reg);
        reg
    }

    /// A count as an i64 that is passed at launch.
    pub fn size(&mut self, count: Formula) -> Reg {
        let key = (None, Purpose::Size, count.clone());
        let reg = self.passed.get(&key).copied().unwrap_or_else(|| self.arg(Arg::Fixed(count), DType::I64));
        self.passed.insert(key, reg);
        reg
    }

    /// A number that may follow from an inner extent.
    pub fn extent(&mut self, value: i64, purpose: Purpose, with: Reg) -> Reg {
        if self.passes_extents() {
            self.passed(value, purpose, Some(with))
        } else {
            self.index_constant(value)
        }
    }

    fn passes_extents(&self) -> bool {
        self.extents == Extents::None && self.arg_count() < MAX_ARGS
    }

    /// Notes whether an index can take all these values.
    pub fn check_range(&mut self, (low, high): (i64, i64)) {
        self.overflowed |= self.index == DType::I32 && (low < i32::MIN.into() || high > i32::MAX.into());
    }

    pub fn block(&mut self) -> Reg {
        self.pure(Inst::Block, Type { dtype: self.index, vector: false }, 0)
    }

    pub fn block_is_below(&mut self, end: Formula) -> Reg {
        let operands = [self.block(), self.index_arg(end)];
        self.apply(ScalarOp::Lt, &operands)
    }

    /// An index that does not vary across a vector's lanes.
    pub fn index(&mut self, index: &Index) -> Reg {
        if let Some(value) = index.as_constant() {
            return self.index_constant(value);
        }
        self.check_range(index.range());
        let sum = self.sum_of_terms(index);
        self.plus(sum, index.offset())
    }

    fn plus(&mut self, reg: Reg, offset: i64) -> Reg {
        if offset == 0 {
            return reg;
        }
        let offset = self.extent(offset, Purpose::Offset, reg);
        self.apply(ScalarOp::Add, &[reg, offset])
    }

    /// The terms of outer loops are added first, so that their sum is hoisted.
    fn sum_of_terms(&mut self, index: &Index) -> Reg {
        self.check_range(index.varying().range());
        let mut terms: SmallVec<[_; 8]> =
            index.terms().iter().map(|(atom, scale)| (self.atom(atom), *scale)).collect();
        terms.sort_by_key(|&(reg, scale)| (self.depth_of(reg), scale < 0));
        let zero = self.index_constant(0);
        terms.into_iter().fold(zero, |sum, (reg, scale)| self.add_term(sum, reg, scale))
    }

    fn add_term(&mut self, sum: Reg, reg: Reg, scale: i64) -> Reg {
        let factor = if scale.abs() == 1 {
            self.index_constant(1)
        } else {
            self.extent(scale.abs(), Purpose::Scale, reg)
        };
        let term = self.apply(ScalarOp::Mul, &[reg, factor]);
        self.apply(if scale < 0 { ScalarOp::Sub } else { ScalarOp::Add }, &[sum, term])
    }

    fn atom(&mut self, atom: &Atom) -> Reg {
        match atom {
            Atom::Var(var) => self.vars[var.id].expect("a variable's loop is open where it is used"),
            Atom::Data(datum) => self.vars[datum.id].expect("a datum has a register"),
            Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => {
                let value = self.index(dividend);
                let (quotient, remainder) =
                    self.divide(value, dividend.range().1, *divisor, self.passes_extents());
                if matches!(atom, Atom::Div(..)) { quotient } else { remainder }
            }
        }
    }

    /// The quotient and remainder of a value in `0..=most`, by a divisor that is compiled in or passed. One that
    /// follows from the outer size is always passed.
    pub fn divide(&mut self, value: Reg, most: i64, divisor: impl Into<Formula>, passed: bool) -> (Reg, Reg) {
        let formula = divisor.into();
        let (divisor, passed) = (formula.value(), passed || formula.varies());
        let number = |code: &mut Self, number: Formula, purpose| match passed {
            true => code.passed(number, purpose, Some(value)),
            false => code.index_constant(number.value()),
        };
        let by = number(self, formula.clone(), Purpose::Divisor);
        let shifts = !passed && divisor.count_ones() == 1;
        let quotient = if most.max(divisor) > i32::MAX.into() {
            self.apply(ScalarOp::Div, &[value, by])
        } else {
            let [multiplier, shift] =
                if shifts { [1, divisor.ilog2().into()].map(Formula::from) } else { formula.reciprocal() };
            let multiplier = number(self, multiplier, Purpose::Multiplier);
            let shift = number(self, shift, Purpose::Shift);
            self.pure(Inst::Scale { value, multiplier, shift }, self.type_of(value), 0)
        };
        let remainder = if shifts {
            let low_bits = self.index_constant(divisor - 1);
            self.apply(ScalarOp::And, &[value, low_bits])
        } else {
            let whole = self.apply(ScalarOp::Mul, &[quotient, by]);
            self.apply(ScalarOp::Sub, &[value, whole])
        };
        (quotient, remainder)
    }

    /// What one step across a vector's lanes adds to an index: 0 where lanes are threads, and `None` if it varies.
    pub fn lane_stride(&self, index: &Index) -> Option<i64> {
        self.lane.map_or(Some(0), |(lane, _)| index.stride(lane))
    }

    /// The sign of all changes of an index from one lane of a vector to the next, unless they may go both ways.
    pub fn lane_trend(&self, index: &Index) -> Option<i64> {
        index.terms().iter().try_fold(0, |trend, (atom, scale)| {
            let own = match atom {
                Atom::Div(dividend, _) => self.lane_trend(dividend)?,
                _ => self.lane_stride(&atom.clone().into())?,
            } * scale.signum();
            (own * trend >= 0).then_some((own + trend).signum())
        })
    }

    /// The part of an index that is the same in all lanes of a vector.
    pub fn common_to_lanes(&self, index: &Index) -> Index {
        let terms = index.terms().iter().map(|(atom, scale)| Index::from(atom.clone()) * *scale);
        terms
            .filter(|term| self.lane_stride(term) == Some(0))
            .fold(index.offset().into(), |sum, term| sum + term)
    }

    /// The index in one lane of a vector.
    pub fn in_lane(&self, index: &Index, lane: u32) -> Index {
        self.lane.map_or_else(|| index.clone(), |(id, _)| index.with(id, &i64::from(lane).into()))
    }

    pub fn vector_lanes(&self) -> u32 {
        self.lane.map_or(1, |(_, lanes)| lanes)
    }

    /// Any index as a number of an integer dtype.
    pub fn index_value(&mut self, index: &Index, dtype: DType) -> Reg {
        let scalar = |code: &mut Self, index: &Index| {
            let reg = code.index(index);
            code.apply(ScalarOp::Cast(dtype), &[reg])
        };
        match self.lane_stride(index) {
            Some(0) => scalar(self, index),
            Some(stride) => {
                let uniform = scalar(self, &self.in_lane(&index.varying(), 0));
                let steps = self.lane_steps(stride, index.offset(), dtype);
                self.apply(ScalarOp::Add, &[uniform, steps])
            }
            None if Self::has_data_in_lanes(index) => {
                let vector = self.with_data_in_lanes(index);
                self.apply(ScalarOp::Cast(dtype), &[vector])
            }
            None if let Some((is_second, cases)) = self.two_cases(index) => {
                let [first, second] = cases.map(|case| self.index_value(&case, dtype));
                let is_second = self.condition(&is_second);
                self.apply(ScalarOp::Select, &[is_second, second, first])
            }
            None => {
                let lanes =
                    (0..self.vector_lanes()).map(|lane| scalar(self, &self.in_lane(index, lane))).collect();
                self.pure(Inst::Pack(lanes), Type { dtype, vector: true }, 0)
            }
        }
    }

    /// For an index whose lanes are unevenly spaced only by a division with so large a divisor that a vector has at most
    /// two quotients: in which lanes it is the greater, and the evenly spaced index for each.
    pub fn two_cases(&self, index: &Index) -> Option<(Condition, [Index; 2])> {
        let (last, mut found) = (self.vector_lanes() - 1, None);
        index.walk(&mut |part| {
            for (atom, _) in part.terms() {
                if let Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) = atom
                    && let Some(stride @ 1..) = self.lane_stride(dividend)
                    && stride.saturating_mul(last.into()) <= *divisor
                {
                    found = Some((dividend.clone(), *divisor));
                }
            }
        });
        let (dividend, divisor) = found?;
        let quotients = [0, last].map(|lane| self.in_lane(&dividend, lane).div_mod(divisor).0);
        let is_second = Condition::non_negative(Index::clone(&dividend) - quotients[1].clone() * divisor);
        let cases = quotients.map(|quotient| index.with_quotient((&dividend, divisor), &quotient));
        cases.iter().all(|case| self.lane_stride(case).is_some()).then_some((is_second, cases))
    }

    /// Adds the terms that such data changes to the others, with arithmetic on whole vectors.
    fn with_data_in_lanes(&mut self, index: &Index) -> Reg {
        let term = |(atom, scale): &(Atom, i64)| Index::from(atom.clone()) * *scale;
        let data: Vec<_> = index.terms().iter().filter(|it| Self::has_data_in_lanes(&term(it))).collect();
        let others = data.iter().fold(index.clone(), |others, it| others - term(it));
        let others = self.index_value(&others, self.index);
        data.into_iter().fold(others, |sum, (atom, scale)| {
            let reg = match atom {
                Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => {
                    let dividend = self.with_data_in_lanes(dividend);
                    let divisor = self.extent(*divisor, Purpose::Divisor, dividend);
                    let op = if matches!(atom, Atom::Div(..)) { ScalarOp::Div } else { ScalarOp::Rem };
                    self.apply(op, &[dividend, divisor])
                }
                _ => self.atom(atom),
            };
            self.add_term(sum, reg, *scale)
        })
    }

    /// `first + lane * stride`, which no loop changes.
    fn lane_steps(&mut self, stride: i64, first: i64, dtype: DType) -> Reg {
        let lane = self.pure(Inst::Lane, Type { dtype: DType::I32, vector: true }, 0);
        let lane = self.apply(ScalarOp::Cast(dtype), &[lane]);
        let [stride, first] = [stride, first].map(|number| self.constant(Scalar::int(dtype, number)));
        let steps = self.apply(ScalarOp::Mul, &[lane, stride]);
        self.apply(ScalarOp::Add, &[steps, first])
    }

    /// Whether a vector's lane is this one or a later one.
    pub fn lanes_from(&mut self, first: u32) -> Reg {
        let operands =
            [self.constant(Scalar::int(DType::I32, first.into())), self.lane_steps(1, 0, DType::I32)];
        self.apply(ScalarOp::Le, &operands)
    }

    /// Whether the number of a vector's lane has this bit.
    pub fn lanes_with(&mut self, bit: u32) -> Reg {
        let operands =
            [self.lane_steps(1, 0, DType::I32), self.constant(Scalar::int(DType::I32, bit.into()))];
        let set = self.apply(ScalarOp::And, &operands);
        self.apply(ScalarOp::Eq, &[set, operands[1]])
    }

    /// Whether a mask holds, as a bool.
    pub fn test(&mut self, mask: &Mask) -> Reg {
        let mut tests: SmallVec<[_; 8]> =
            mask.conditions().iter().map(|condition| self.condition(condition)).collect();
        tests.sort_by_key(|&reg| (self.type_of(reg).vector, self.depth_of(reg)));
        let always = self.constant(Scalar::bool(true));
        tests.into_iter().fold(always, |all, test| self.apply(ScalarOp::And, &[all, test]))
    }

    /// The same, or nothing if there is nothing to test.
    pub fn guard(&mut self, mask: &Mask) -> Option<Reg> {
        (!mask.is_always()).then(|| self.test(mask))
    }

    fn condition(&mut self, condition: &Condition) -> Reg {
        if let Some(truth) = condition.known() {
            return self.constant(Scalar::bool(truth));
        }
        let index = condition.index();
        // The constant stands alone on one side, so that the positions of a tile share the other.
        let negative = index.varying() * -1;
        let (low, high) = (index.clone() + negative.clone() * 2).range();
        let narrow = [low, high, index.range().0, index.range().1].iter().all(|end| end.abs() < 1 << 30);
        let dtype = if narrow { DType::I32 } else { DType::I64 };
        let operands = match self.lane_stride(index) {
            Some(0) if index.terms().iter().all(|(_, scale)| *scale < 0) => {
                let sum = self.sum_of_terms(&negative);
                [sum, self.extent(index.offset(), Purpose::Offset, sum)]
            }
            Some(0) => {
                let sum = self.sum_of_terms(index);
                [self.extent(-index.offset(), Purpose::Offset, sum), sum]
            }
            Some(stride) if !self.passes_extents() => [
                self.index_value(&self.in_lane(&negative, 0), dtype),
                self.lane_steps(stride, index.offset(), dtype),
            ],
            Some(stride) => {
                [self.index_value(&(self.in_lane(index, 0) * -1), dtype), self.lane_steps(stride, 0, dtype)]
            }
            None => [self.constant(Scalar::int(dtype, 0)), self.index_value(index, dtype)],
        };
        self.apply(ScalarOp::Le, &operands)
    }

    /// The address of a run whose first lane is at `at`.
    pub fn address(&mut self, buffer: usize, at: &Index, stride: i64, run: u32) -> Address {
        self.check_range((at.clone() + i64::from(run)).range());
        let sum = self.sum_of_terms(at);
        let (index, offset) =
            if self.passes_extents() { (self.plus(sum, at.offset()), 0) } else { (sum, at.offset()) };
        let stride = match stride {
            0 => None,
            -4..=4 => Some(self.index_constant(stride)),
            _ => Some(self.extent(stride, Purpose::Scale, sum)),
        };
        Address { offset, stride, run, ..Address::of(buffer, index) }
    }
}
