//! Writes a program. Constant folding, common subexpression elimination and loop-invariant code motion happen on
//! the way: a pure instruction is folded, shared with an equal one, and put in the outermost scope with its operands.

mod fp8;
mod indices;
mod log1p;
mod philox;
mod shared;

use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Condition, Index};
use hotfuse_ir::launch::{Arg, Slot};
use hotfuse_ir::loops::{Array, Buffer, Check, Inst, Program, Reg, Stmt, Type};
use hotfuse_ir::target::Capabilities;
use hotfuse_ir::{DType, Scalar, ScalarOp, fault, kernel};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use indices::Purpose;

/// Which extents are compiled in. Either way the same operations are done in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extents {
    /// All but the outermost, so that a new batch size needs no new code.
    Inner,
    /// None, for a program that meets many inner extents.
    None,
}

/// The room that a program starts with.
const USUAL_INSTRUCTIONS: usize = 400;

/// A program under construction.
pub(crate) struct Code {
    pub target: Capabilities,
    /// The type of indices.
    pub index: DType,
    pub extents: Extents,
    /// Whether some index does not fit that type.
    pub overflowed: bool,
    /// The power of two that the code needs the outer size to be a multiple of.
    pub divisor: u64,
    program: Program,
    slots: Vec<Slot>,
    args: Vec<Arg<Formula>>,
    facts: Vec<Facts>,
    scopes: Vec<Scope>,
    /// The latest register of each pure instruction, which is visible while the scope of that number is open.
    known: FxHashMap<Inst, (Reg, u32)>,
    constants: FxHashMap<Scalar, Reg>,
    /// The number of scopes that have been opened.
    opened: u32,
    /// The register behind each variable of an index.
    pub vars: Vec<Option<Reg>>,
    /// The variable that counts a vector's lanes, and how many there are.
    pub lane: Option<(usize, u32)>,
    /// Where the area of [`Self::lasting_shared`] starts.
    lasting: Option<u32>,
    /// Numbers that are passed at launch, by their use and value.
    passed: FxHashMap<(Option<Reg>, Purpose, Formula), Reg>,
}

#[derive(Clone, Copy)]
struct Facts {
    depth: usize,
    /// Whether it depends on no loaded value, so that a load which needs only such registers can go first.
    early: bool,
    constant: Option<Scalar>,
}

/// A block of statements under construction: `done`, then `early`, then `late`.
#[derive(Default)]
struct Scope {
    done: Vec<Stmt>,
    early: Vec<Stmt>,
    late: Vec<Stmt>,
    number: u32,
    checked: FxHashSet<Check>,
    /// Whether it is a branch, out of which nothing is hoisted merely to run before the test.
    branch: bool,
    /// Whether it runs so seldom that hoisting its work into an outer loop would cost more than it saves.
    cold: bool,
}

impl Scope {
    fn flush(&mut self) {
        self.done.append(&mut self.early);
        self.done.append(&mut self.late);
    }
}

impl Code {
    pub fn new(target: Capabilities, index: DType, extents: Extents) -> Self {
        Self {
            target,
            index,
            extents,
            overflowed: false,
            divisor: 1,
            program: Program::default(),
            slots: Vec::new(),
            args: Vec::new(),
            facts: Vec::with_capacity(USUAL_INSTRUCTIONS),
            scopes: vec![Scope::default()],
            known: FxHashMap::with_capacity_and_hasher(USUAL_INSTRUCTIONS, Default::default()),
            constants: FxHashMap::default(),
            opened: 0,
            vars: Vec::new(),
            lane: None,
            lasting: None,
            passed: FxHashMap::default(),
        }
    }

    /// Starts to write a finished program again, and returns its statements, for the caller to put back.
    pub fn reopen(mut program: Program, target: Capabilities) -> (Self, Vec<Stmt>) {
        let body = std::mem::take(&mut program.body);
        let facts = vec![Facts { depth: 0, early: false, constant: None }; program.registers.len()];
        // The statements are in their order already.
        let target = Capabilities { hoists_loads: false, ..target };
        (Self { program, facts, ..Self::new(target, target.narrowest_index, Extents::Inner) }, body)
    }

    /// Says that a register of the reopened program is in use here, so that nothing which needs it is hoisted.
    pub fn pin(&mut self, reg: Reg) {
        self.facts[reg.0 as usize].depth = self.depth();
    }

    pub fn finish(mut self, lanes: u32, cluster: u32) -> (Program, Vec<Slot>, Vec<Arg<Formula>>) {
        let body = self.close();
        (Program { body, lanes, cluster, ..self.program }, self.slots, self.args)
    }

    /// The program's number for a kernel's buffer.
    pub fn buffer(&mut self, buffer: &kernel::Buffer) -> usize {
        self.pointer(buffer.slot, buffer.dtype, buffer.written)
    }

    fn pointer(&mut self, slot: Slot, dtype: DType, written: bool) -> usize {
        let number = self.slots.iter().position(|&other| other == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.program.buffers.push(Buffer { dtype, written: false, read_whole: false });
            self.slots.len() - 1
        });
        self.program.buffers[number].written |= written;
        number
    }

    pub fn array(&mut self, entry: Type, len: u64) -> usize {
        self.program.arrays.push(Array { entry, len });
        self.program.arrays.len() - 1
    }

    pub fn arg_count(&self) -> usize {
        self.args.len()
    }

    /// A register that holds an argument, and is visible everywhere.
    pub fn arg(&mut self, arg: Arg<Formula>, dtype: DType) -> Reg {
        let again = self.args.iter().position(|other| matches!(arg, Arg::Param(_)) && *other == arg);
        let number = again.unwrap_or_else(|| {
            self.args.push(arg);
            self.program.args.push(dtype);
            self.args.len() - 1
        });
        self.place(Inst::Arg(number), Type { dtype, vector: false }, 0, true)
    }

    pub fn type_of(&self, reg: Reg) -> Type {
        self.program.type_of(reg)
    }

    pub fn known(&self, reg: Reg) -> Option<Scalar> {
        self.facts[reg.0 as usize].constant
    }

    pub fn depth_of(&self, reg: Reg) -> usize {
        self.facts[reg.0 as usize].depth
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn constant(&mut self, value: Scalar) -> Reg {
        if let Some(&reg) = self.constants.get(&value) {
            return reg;
        }
        let reg = self.define(Inst::Const(value), Type { dtype: value.dtype(), vector: false }, 0, true);
        self.facts[reg.0 as usize].constant = Some(value);
        self.constants.insert(value, reg);
        reg
    }

    /// An integer as a constant of the same dtype as `like`.
    pub fn number(&mut self, value: i64, like: Reg) -> Reg {
        self.constant(Scalar::int(self.type_of(like).dtype, value))
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        let known: [_; 3] = std::array::from_fn(|number| self.known(*operands.get(number)?));
        let known = &known[..operands.len()];
        // Whether an operand is known depends on what is compiled in, which must not change a result.
        if known[0].is_some()
            && op.is_exact()
            && let Some(values) = known.iter().copied().collect::<Option<SmallVec<[_; 3]>>>()
        {
            return self.constant(op.eval(&values));
        }
        let last = operands[operands.len() - 1];
        if let ScalarOp::Philox(word) = op {
            return self.philox(operands[0], last)[usize::from(word)];
        }
        if op == ScalarOp::Log1pOfFraction {
            return self.log1p_of_fraction(last);
        }
        if let (ScalarOp::Encode(to), false) = (op, self.target.encodes_bytes) {
            return self.encode(last, to);
        }
        let dtype = self.type_of(last).dtype;
        if op == ScalarOp::Cast(dtype) || op == ScalarOp::Select && operands[1] == last {
            return last;
        }
        if let Some(operand) = op.passes_through(known) {
            return operands[operand];
        }
        if let (ScalarOp::Select, &[condition, value, _]) = (op, operands)
            && known[2]
                .is_some_and(|otherwise| otherwise.dtype() == DType::F32 && otherwise.to_f64().is_nan())
            && self.type_of(value).vector
            && !self.type_of(condition).vector
        {
            return self.spoilt(value, condition);
        }
        let vector = operands.iter().any(|&reg| self.type_of(reg).vector);
        let mut operands = SmallVec::from_slice(operands);
        operands.iter_mut().filter(|_| vector).for_each(|reg| *reg = self.widened(*reg, true));
        self.pure(Inst::Apply(op, operands), Type { dtype: op.result(dtype), vector }, 0)
    }

    /// A vector of f32, or NaNs unless a scalar condition holds. An `Or` can read memory, which a CPU's select cannot.
    fn spoilt(&mut self, vector: Reg, unless: Reg) -> Reg {
        let [none, nan] =
            [0, f32::NAN.to_bits().into()].map(|bits| self.constant(Scalar::int(DType::I32, bits)));
        let operands =
            [self.apply(ScalarOp::Select, &[unless, none, nan]), self.apply(ScalarOp::Bitcast, &[vector])];
        let bits = self.apply(ScalarOp::Or, &operands);
        self.apply(ScalarOp::Bitcast, &[bits])
    }

    /// The register as a vector, if one is wanted.
    pub fn widened(&mut self, reg: Reg, vector: bool) -> Reg {
        let Type { dtype, vector: already } = self.type_of(reg);
        if vector && !already { self.pure(Inst::Splat(reg), Type { dtype, vector }, 0) } else { reg }
    }

    /// An instruction whose value depends on its operands alone, in a scope no shallower than `floor`.
    pub fn pure(&mut self, mut inst: Inst, ty: Type, floor: usize) -> Reg {
        let (mut depth, mut early) = (floor, true);
        inst.visit(&mut |reg| {
            let facts = self.facts[reg.0 as usize];
            (depth, early) = (depth.max(facts.depth), early && facts.early);
        });
        if depth > 0 {
            depth = self.scopes.iter().rposition(|scope| scope.cold).map_or(depth, |cold| cold.max(depth));
        }
        self.place(inst, ty, self.within_branches(depth), early)
    }

    /// The innermost of the branches that open directly in the scope at `depth`, or else that scope.
    fn within_branches(&self, depth: usize) -> usize {
        depth + self.scopes[depth + 1..].iter().take_while(|scope| scope.branch).count()
    }

    /// Reports a value and its bound where the first register holds. It is shared and hoisted as a pure
    /// instruction is, since to make a check again changes nothing.
    pub fn check(&mut self, check: &fault::Check, [fails, value, bound]: [Reg; 3], floor: usize) {
        if self.known(fails) == Some(Scalar::bool(false)) {
            return;
        }
        let checks = &mut self.program.checks;
        let number = checks.iter().position(|other| other == check).unwrap_or_else(|| {
            checks.push(check.clone());
            checks.len() - 1
        });
        let record = self.target.has_fault_buffer.then(|| self.pointer(Slot::Faults, DType::I64, true));
        let check = Check { number, fails, value, bound, record };
        if !self.scopes.iter().any(|scope| scope.checked.contains(&check)) {
            let depth =
                [fails, value, bound].into_iter().map(|reg| self.depth_of(reg)).fold(floor, usize::max);
            let depth = self.within_branches(depth);
            self.scopes[depth].checked.insert(check);
            self.scopes[depth].late.push(Stmt::Check(check));
        }
    }

    /// The register of an equal instruction that is visible here, or else a new one.
    fn place(&mut self, inst: Inst, ty: Type, depth: usize, early: bool) -> Reg {
        let new = (Reg(self.facts.len() as u32), self.scopes[depth].number);
        let latest = self.known.entry(inst.clone()).or_insert(new);
        let scope = self.facts.get(latest.0.0 as usize).and_then(|facts| self.scopes.get(facts.depth));
        if scope.is_some_and(|scope| scope.number == latest.1) {
            return latest.0;
        }
        *latest = new;
        self.define(inst, ty, depth, early)
    }

    fn define(&mut self, inst: Inst, ty: Type, depth: usize, early: bool) -> Reg {
        let reg = self.register(ty, depth, early && !matches!(inst, Inst::Load(_) | Inst::Gather(_)));
        let scope = &mut self.scopes[depth];
        let list = if early && self.target.hoists_loads { &mut scope.early } else { &mut scope.late };
        list.push(Stmt::Let(reg, inst));
        reg
    }

    /// An instruction that reads a variable or an array, and so stays where it is.
    pub fn read(&mut self, inst: Inst, ty: Type) -> Reg {
        let reg = self.fresh(ty);
        self.push(Stmt::Let(reg, inst));
        reg
    }

    /// A variable, with its first value.
    pub fn declare(&mut self, first: Reg) -> Reg {
        let variable = self.fresh(self.type_of(first));
        self.push(Stmt::Var(variable, first));
        variable
    }

    pub fn get(&mut self, variable: Reg) -> Reg {
        self.read(Inst::Get(variable), self.type_of(variable))
    }

    pub fn set(&mut self, variable: Reg, value: Reg) {
        let value = self.widened(value, self.type_of(variable).vector);
        self.push(Stmt::Set(variable, value));
    }

    /// A register that the next statement defines.
    pub fn fresh(&mut self, ty: Type) -> Reg {
        self.register(ty, self.depth(), false)
    }

    fn register(&mut self, ty: Type, depth: usize, early: bool) -> Reg {
        self.program.registers.push(ty);
        self.facts.push(Facts { depth, early, constant: None });
        Reg(self.facts.len() as u32 - 1)
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.innermost().late.push(stmt);
    }

    /// Adds a statement that no later load moves above.
    pub fn fence(&mut self, stmt: Stmt) {
        self.push(stmt);
        self.innermost().flush();
    }

    pub fn open_body(&mut self) {
        self.opened += 1;
        self.scopes.push(Scope { number: self.opened, ..Scope::default() });
    }

    /// Starts a loop's body, and returns its counter.
    pub fn open_loop(&mut self) -> Reg {
        self.open_body();
        self.register(Type { dtype: self.index, vector: false }, self.depth(), true)
    }

    pub fn close_loop(&mut self, counter: Reg, [start, end, step]: [Reg; 3]) {
        let body = self.close();
        self.fence(Stmt::For { counter, start, end, step, body });
    }

    pub fn open_branch(&mut self) {
        self.open_body();
        self.innermost().branch = true;
    }

    /// Says that the branch which has just been opened seldom runs.
    pub fn mark_cold(&mut self) {
        self.innermost().cold = true;
    }

    pub fn close(&mut self) -> Vec<Stmt> {
        let mut scope = self.scopes.pop().unwrap_or_default();
        scope.flush();
        scope.done
    }

    pub fn branch(&mut self, condition: Reg, then: Vec<Stmt>, otherwise: Vec<Stmt>) {
        self.fence(Stmt::If(condition, then, otherwise));
    }

    /// Writes code that runs only where `index < bound`.
    pub fn if_below(&mut self, index: &Index, bound: u32, write: impl FnOnce(&mut Self)) {
        let Some(holds) = self.guard(&Condition::less(index.clone(), i64::from(bound).into()).into()) else {
            return write(self);
        };
        self.open_branch();
        write(self);
        let then = self.close();
        self.branch(holds, then, Vec::new());
    }

    fn innermost(&mut self) -> &mut Scope {
        let depth = self.depth();
        &mut self.scopes[depth]
    }
}
