//! Finds the sums and products of half types that go two at a time, in the words that loads and stores hold them in. One
//! instruction then replaces two operations, their roundings, and most unpacking and packing. That changes no bit.

use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use hotfuse_ir::{DType, ScalarOp};
use rustc_hash::FxHashMap;

/// Where a word with two values of a half type comes from.
#[derive(Clone)]
pub(super) enum Word {
    /// The word of this number in a loaded run.
    Loaded(Reg, u32),
    /// The result of the [`Pair`] whose lower value is this register.
    Computed(Reg),
    /// Another word with both signs changed.
    Negated(Box<Word>),
    /// Two registers, which packing rounds.
    Packed([Reg; 2]),
}

/// One operation that defines two registers.
#[derive(Clone)]
pub(super) struct Pair {
    pub high: Reg,
    pub op: ScalarOp,
    pub operands: [Word; 2],
}

/// A program's pairs.
#[derive(Default)]
pub(super) struct Pairs {
    /// By the register of the lower value.
    pairs: FxHashMap<Reg, Pair>,
    /// For each register, whether anything uses it but as half of a word. It is empty if there are no pairs.
    used: Vec<bool>,
}

impl Pairs {
    pub fn of(program: &Program) -> Self {
        let mut finder = Finder { program, definitions: FxHashMap::default(), found: Self::default() };
        <[_; 2]>::from(program.body.split_at(program.head_start)).into_iter().for_each(|it| finder.find(it));
        let mut found = finder.found;
        if !found.pairs.is_empty() {
            found.used = vec![false; program.registers.len()];
            found.mark_used(&program.body);
        }
        found
    }

    /// The pair whose lower value is this register.
    pub fn starting_at(&self, low: Reg) -> Option<&Pair> {
        self.pairs.get(&low)
    }

    /// Whether these registers are the two results of one pair, in order.
    pub fn has(&self, values: &[Reg]) -> bool {
        matches!(values, [low, high] if self.starting_at(*low).is_some_and(|pair| pair.high == *high))
    }

    /// Whether a register needs no line, since only pairs use it.
    pub fn spare(&self, reg: Reg, inst: &Inst) -> bool {
        matches!(inst, Inst::Apply(..) | Inst::Element(..)) && self.used.get(reg.0 as usize) == Some(&false)
    }

    /// Goes backwards, so that a register's uses are known before its operands are looked at.
    fn mark_used(&mut self, body: &[Stmt]) {
        let mut rest = body;
        while let [earlier @ .., stmt] = rest {
            let mut regs = Vec::new();
            rest = earlier;
            match stmt {
                Stmt::Let(high, _)
                    if let [before @ .., Stmt::Let(low, _)] = earlier
                        && self.has(&[*low, *high]) =>
                {
                    regs.extend(self.pairs[low].operands.iter().flat_map(Word::packed));
                    rest = before;
                }
                Stmt::Let(reg, inst) if self.spare(*reg, inst) => {}
                Stmt::Store(store) => {
                    let mut store = store.clone();
                    store.values = store.values.chunks(2).filter(|it| !self.has(it)).flatten().copied().collect();
                    Stmt::Store(store).visit(&mut |reg| regs.push(*reg));
                }
                Stmt::For { start, end, step, body, .. } => {
                    self.mark_used(body);
                    regs.extend([start, end, step]);
                }
                Stmt::If(condition, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|branch| self.mark_used(branch));
                    regs.push(*condition);
                }
                _ => stmt.clone().visit(&mut |reg| regs.push(*reg)),
            }
            regs.into_iter().for_each(|reg| self.used[reg.0 as usize] = true);
        }
    }
}

impl Word {
    /// The registers that it is packed from.
    fn packed(&self) -> &[Reg] {
        match self {
            Self::Loaded(..) | Self::Computed(_) => &[],
            Self::Negated(word) => word.packed(),
            Self::Packed(regs) => regs,
        }
    }
}

struct Finder<'a> {
    program: &'a Program,
    /// Those so far, each with the half type that it is known to fit.
    definitions: FxHashMap<Reg, (&'a Inst, Option<DType>)>,
    found: Pairs,
}

impl<'a> Finder<'a> {
    /// The lowering applies an operation to each position of a tile in turn, so a pair's roundings are neighbours.
    fn find(&mut self, body: &'a [Stmt]) {
        let mut waiting = None;
        for stmt in body {
            let previous = waiting.take();
            match stmt {
                Stmt::Let(reg, inst) => {
                    self.definitions.insert(*reg, (inst, self.half_of(inst)));
                    match previous.and_then(|low| Some((low, self.pair(low, *reg)?))) {
                        Some((low, pair)) => _ = self.found.pairs.insert(low, pair),
                        None => waiting = Some(*reg),
                    }
                }
                Stmt::For { body, .. } => self.find(body),
                Stmt::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|it| self.find(it)),
                _ => {}
            }
        }
    }

    fn dtype(&self, reg: Reg) -> DType {
        self.program.type_of(reg).dtype
    }

    fn half_of(&self, inst: &Inst) -> Option<DType> {
        let Inst::Apply(op, operands) = inst else { return None };
        let sources = op.digits_from(operands)?;
        [DType::BF16, DType::F16].into_iter().find(|&half| sources.iter().all(|&reg| self.fits(reg, half)))
    }

    /// Whether a half type holds a register's value exactly.
    fn fits(&self, reg: Reg, half: DType) -> bool {
        match (self.dtype(reg), self.definitions.get(&reg)) {
            (DType::F32, Some((Inst::Const(value), _))) => value.cast(half).cast(DType::F32) == *value,
            (DType::F32, Some((_, known))) => *known == Some(half),
            (dtype, _) => dtype == half,
        }
    }

    /// The operands of each of two registers, if this operation on values of this dtype defines both.
    fn applied(&self, op: ScalarOp, dtype: DType, regs: [Reg; 2]) -> Option<[&'a [Reg]; 2]> {
        let operands = |reg| match self.definitions.get(&reg)?.0 {
            Inst::Apply(own, operands) if *own == op && self.dtype(operands[0]) == dtype => Some(&operands[..]),
            _ => None,
        };
        Some([operands(regs[0])?, operands(regs[1])?])
    }

    /// The same for an operation of one operand.
    fn before(&self, op: ScalarOp, dtype: DType, regs: [Reg; 2]) -> Option<[Reg; 2]> {
        self.applied(op, dtype, regs).map(|operands| operands.map(|it| it[0]))
    }

    fn pair(&self, low: Reg, high: Reg) -> Option<Pair> {
        let half = Some(self.dtype(low)).filter(|dtype| dtype.is_half())?;
        let wide = self.before(ScalarOp::Cast(half), DType::F32, [low, high])?;
        let (op, sides) = [ScalarOp::Add, ScalarOp::Sub, ScalarOp::Mul]
            .into_iter()
            .find_map(|op| Some((op, self.applied(op, DType::F32, wide)?)))?;
        if !sides.iter().copied().flatten().all(|&operand| self.fits(operand, half)) {
            return None;
        }
        let operands = [0, 1].map(|number| self.word(sides.map(|it| it[number]), half));
        // To pack both operands costs what is saved, unless that rounds them too.
        let saves = |word: &Word| !word.packed().first().is_some_and(|&reg| self.fits(reg, half));
        operands.iter().any(saves).then_some(Pair { high, op, operands })
    }

    /// The cheapest word with two values that fit a half type.
    fn word(&self, regs: [Reg; 2], half: DType) -> Word {
        if self.found.has(&regs) {
            Word::Computed(regs[0])
        } else if let Some(narrow) = self.before(ScalarOp::Cast(DType::F32), half, regs) {
            self.word(narrow, half)
        } else if let Some(positive) = self.before(ScalarOp::Neg, DType::F32, regs) {
            Word::Negated(Box::new(self.word(positive, half)))
        } else if let [Some((Inst::Element(run, k), _)), Some((Inst::Element(other, next), _))] =
            regs.map(|reg| self.definitions.get(&reg))
            && (run, k % 2, k + 1) == (other, 0, *next)
        {
            Word::Loaded(*run, k / 2)
        } else {
            Word::Packed(self.before(ScalarOp::Cast(half), DType::F32, regs).unwrap_or(regs))
        }
    }
}
