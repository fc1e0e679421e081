//! Keeps negations out of integer extrema.
//!
//! For sm_90 and sm_100, NVIDIA's assembler joins two minima or maxima into one instruction of three operands, and drops the
//! sign of a negated one: `max(max(-a, b), c)` becomes `max(a, b, c)`. The compilers make negations of other arithmetic too,
//! so any operand that might become one passes through a step that they cannot see through.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a compiler may make of a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Plain,
    /// A negative constant, by which a product may be a negation.
    Negative,
    Negation,
}

/// What is known of a program's registers.
pub(super) struct Extrema {
    registers: Vec<Form>,
    arrays: Vec<Form>,
    /// The operands of each ordered comparison.
    compared: FxHashMap<Reg, [Reg; 2]>,
    sums: FxHashSet<Reg>,
    /// The sums that an extremum takes. Their terms are hidden in their place, since many often share the negated one.
    extreme_sums: FxHashSet<Reg>,
}

impl Extrema {
    pub fn of(program: &Program) -> Self {
        let mut known = Self {
            registers: vec![Form::Plain; program.registers.len()],
            arrays: vec![Form::Plain; program.arrays.len()],
            compared: FxHashMap::default(),
            sums: FxHashSet::default(),
            extreme_sums: FxHashSet::default(),
        };
        // A loop may be unrolled, so what its end sets reaches its start.
        while known.learn(&program.body) {}
        known
    }

    /// Whether this operand of an operation on integers must be hidden. A select of what it compares is an extremum too.
    pub fn must_hide(&self, result: Reg, op: ScalarOp, operands: &[Reg], operand: Reg) -> bool {
        let is_extreme = match op {
            ScalarOp::Min | ScalarOp::Max => !self.extreme_sums.contains(&operand),
            ScalarOp::Add => self.extreme_sums.contains(&result),
            ScalarOp::Select => self.compared.get(&operands[0]).is_some_and(|pair| pair.contains(&operand)),
            _ => false,
        };
        is_extreme && self.form(operand) == Form::Negation
    }

    fn form(&self, reg: Reg) -> Form {
        self.registers[reg.0 as usize]
    }

    /// Returns whether a variable or an array has changed its form.
    fn learn(&mut self, body: &[Stmt]) -> bool {
        let raise = |known: &mut Form, form: Form| std::mem::replace(known, form.max(*known)) < form;
        let mut changed = false;
        for stmt in body {
            match stmt {
                Stmt::Let(reg, inst) => self.registers[reg.0 as usize] = self.define(*reg, inst),
                Stmt::Var(variable, value) | Stmt::Set(variable, value) => {
                    let form = self.form(*value);
                    changed |= raise(&mut self.registers[variable.0 as usize], form);
                }
                Stmt::Keep { array, value, .. } => {
                    let form = self.form(*value);
                    changed |= raise(&mut self.arrays[*array], form);
                }
                Stmt::For { counter, start, body, .. } => {
                    self.registers[counter.0 as usize] = self.form(*start);
                    changed |= self.learn(body);
                }
                Stmt::If(_, then, otherwise) => changed |= self.learn(then) | self.learn(otherwise),
                _ => {}
            }
        }
        changed
    }

    fn define(&mut self, reg: Reg, inst: &Inst) -> Form {
        use ScalarOp::*;
        let (op, operands) = match inst {
            Inst::Apply(op, operands) => (*op, operands),
            // Arithmetic may be narrowed to 32 bits.
            Inst::Const(value) if value.dtype().is_int() && (value.to_i64() as i32) < 0 => {
                return Form::Negative;
            }
            Inst::Get(variable) => return self.form(*variable),
            Inst::Kept(array, _) => return self.arrays[*array],
            _ => return Form::Plain,
        };
        let pair = match op {
            Lt | Le => Some([operands[0], operands[1]]),
            Not => self.compared.get(&operands[0]).copied(),
            _ => None,
        };
        self.compared.extend(pair.map(|pair| (reg, pair)));
        match op {
            Add => self.sums.extend([reg]),
            Min | Max => {
                self.extreme_sums.extend(operands.iter().filter(|operand| self.sums.contains(operand)))
            }
            _ => {}
        }
        let values = &operands[usize::from(op == Select)..];
        let most = values.iter().map(|&operand| self.form(operand)).max().unwrap_or(Form::Plain);
        match op {
            Lt | Le | Eq | Ne => Form::Plain,
            Min | Max => most.min(Form::Negative),
            Neg | Sub | Not | Abs => Form::Negation,
            Mul | Div | Xor | Pow if most != Form::Plain => Form::Negation,
            _ => most,
        }
    }
}
