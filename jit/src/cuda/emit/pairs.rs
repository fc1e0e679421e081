//! Finds and emits the sums and products of half types that go two at a time, in the words that loads and stores hold them in. One
//! instruction then replaces two operations, their roundings, and most unpacking and packing. That changes no bit.

use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use hotfuse_ir::{DType, ScalarOp};
use hotfuse_templates::Template;
use rustc_hash::FxHashMap;

use super::Emitter;
use super::memory::pack;

/// Where a word with two values of a half type comes from.
#[derive(Clone)]
pub(super) enum Word {
    /// These bits.
    Constant(u32),
    /// The word of this number in a loaded run.
    Loaded(Reg, u32),
    /// The pair whose lower value is this register.
    Pair(Reg),
    /// Two registers, which packing rounds.
    Packed([Reg; 2]),
    /// Another word with both signs changed.
    Negated(Box<Word>),
    /// The sums, differences or products of two others.
    Applied(ScalarOp, Box<[Word; 2]>),
}

/// One word that defines the registers of two statements in a row.
#[derive(Clone)]
pub(super) struct Pair {
    pub high: Reg,
    pub word: Word,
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
        let (definitions, roundings, found) = Default::default();
        let mut finder = Finder { program, definitions, roundings, found };
        // The two parts are emitted apart, so no pair may lie in both.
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
        matches!(inst, Inst::Const(_) | Inst::Apply(..) | Inst::Element(..))
            && self.used.get(reg.0 as usize) == Some(&false)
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
                    regs = self.pairs[low].word.packed();
                    rest = before;
                }
                Stmt::Let(reg, inst) if self.spare(*reg, inst) => {}
                Stmt::Store(store) => {
                    let mut store = store.clone();
                    store.values =
                        store.values.chunks(2).filter(|it| !self.has(it)).flatten().copied().collect();
                    regs.extend(Stmt::Store(store).registers());
                }
                Stmt::For { start, end, step, body, .. } => {
                    self.mark_used(body);
                    regs.extend([start, end, step]);
                }
                Stmt::If(condition, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|branch| self.mark_used(branch));
                    regs.push(*condition);
                }
                _ => regs.extend(stmt.registers()),
            }
            regs.into_iter().for_each(|reg| self.used[reg.0 as usize] = true);
        }
    }
}

impl Word {
    /// The registers that it is packed from.
    fn packed(&self) -> Vec<Reg> {
        match self {
            Self::Constant(_) | Self::Loaded(..) | Self::Pair(_) => Vec::new(),
            Self::Packed(regs) => regs.into(),
            Self::Negated(word) => word.packed(),
            Self::Applied(_, words) => words.iter().flat_map(Self::packed).collect(),
        }
    }
}

struct Finder<'a> {
    program: &'a Program,
    /// Those so far, each with the half type that it is known to fit.
    definitions: FxHashMap<Reg, (&'a Inst, Option<DType>)>,
    /// Two roundings in a row that are in no pair, by the first. They become one if another pair needs them as a word.
    roundings: FxHashMap<Reg, Pair>,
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
                    if !previous.is_some_and(|low| self.join(low, *reg)) {
                        waiting = Some(*reg);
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
            Inst::Apply(own, operands) if *own == op && self.dtype(operands[0]) == dtype => {
                Some(&operands[..])
            }
            _ => None,
        };
        Some([operands(regs[0])?, operands(regs[1])?])
    }

    /// The same for an operation of one operand.
    fn before(&self, op: ScalarOp, dtype: DType, regs: [Reg; 2]) -> Option<[Reg; 2]> {
        self.applied(op, dtype, regs).map(|operands| operands.map(|it| it[0]))
    }

    /// Notes what two registers in a row can be, and says whether they are roundings to one half type.
    fn join(&mut self, low: Reg, high: Reg) -> bool {
        let half = self.dtype(low);
        let wide = self.before(ScalarOp::Cast(half), DType::F32, [low, high]);
        let Some(wide) = wide.filter(|_| half.is_half()) else { return false };
        match self.operation(wide, half) {
            Some(word) => self.found.pairs.insert(low, Pair { high, word }),
            None => self.roundings.insert(low, Pair { high, word: Word::Packed(wide) }),
        };
        true
    }

    /// The operation on words that gives two registers' values in a half type, if there is one and it saves work.
    fn operation(&mut self, wide: [Reg; 2], half: DType) -> Option<Word> {
        let (op, sides) = [ScalarOp::Add, ScalarOp::Sub, ScalarOp::Mul]
            .into_iter()
            .find_map(|op| Some((op, self.applied(op, DType::F32, wide)?)))?;
        if !sides.iter().copied().flatten().all(|&operand| self.fits(operand, half)) {
            return None;
        }
        let operands = [0, 1].map(|number| self.word(sides.map(|it| it[number]), half));
        // To pack all that varies would cost what is saved.
        let is_at_hand = |word: &Word| !matches!(word, Word::Constant(_)) && word.packed().is_empty();
        operands.iter().any(is_at_hand).then(|| Word::Applied(op, operands.into()))
    }

    /// The cheapest word with two values that fit a half type.
    fn word(&mut self, regs: [Reg; 2], half: DType) -> Word {
        if let Some(narrow) = self.before(ScalarOp::Cast(DType::F32), half, regs) {
            return self.word(narrow, half);
        }
        if let Some(positive) = self.before(ScalarOp::Neg, DType::F32, regs) {
            return Word::Negated(self.word(positive, half).into());
        }
        if let Some(rounding) = self.roundings.get(&regs[0]).filter(|it| it.high == regs[1]) {
            self.found.pairs.insert(regs[0], rounding.clone());
        }
        match regs.map(|reg| self.definitions.get(&reg).map(|it| it.0)) {
            _ if self.found.has(&regs) => Word::Pair(regs[0]),
            [Some(Inst::Const(low)), Some(Inst::Const(high))] => {
                Word::Constant((low.cast(half).bits() | high.cast(half).bits() << 16) as u32)
            }
            [Some(&Inst::Element(run, k)), Some(next)]
                if k % 2 == 0 && *next == Inst::Element(run, k + 1) =>
            {
                Word::Loaded(run, k / 2)
            }
            _ => Word::Packed(regs),
        }
    }
}

impl Emitter<'_> {
    /// Defines both registers of a pair. They get no lines, since most are only used as one word.
    pub(super) fn pair(&mut self, low: Reg, pair: &Pair) {
        self.include(Template::Half);
        self.include(Template::Pairs);
        let (half, name) = (self.dtype(low), self.pair_name(low));
        self.out.line(format!("const u32 {name} = {};", self.paired_word(&pair.word, half)));
        self.alias(low, format!("low_{half}({name})"));
        self.alias(pair.high, format!("high_{half}({name})"));
    }

    pub(super) fn pair_name(&self, low: Reg) -> String {
        format!("pair_{}", low.0)
    }

    fn paired_word(&self, word: &Word, half: DType) -> String {
        match word {
            Word::Constant(bits) => format!("{bits:#010x}"),
            Word::Loaded(run, number) => self.runs[run].word((*number).into()),
            Word::Pair(low) => self.pair_name(*low),
            Word::Packed(regs) => pack(half, &regs.map(|reg| self.name(reg))),
            Word::Negated(word) => format!("negate_pair({})", self.paired_word(word, half)),
            Word::Applied(op, words) => {
                let [a, b] = words.each_ref().map(|word| self.paired_word(word, half));
                format!("{}_{half}({a}, {b})", format!("{op:?}").to_lowercase())
            }
        }
    }
}
