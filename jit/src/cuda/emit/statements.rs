//! Statements, and the definitions of registers.

use hotfuse_ir::loops::{Check, Inst, Reg, Stmt};
use hotfuse_ir::{DType, ScalarOp};
use hotfuse_templates::Template;

use super::Emitter;
use super::batches::Batch;
use super::scalar::{from_bits, literal, value_type};

impl Emitter<'_> {
    pub(super) fn statements(&mut self, mut body: &[Stmt]) {
        let outer_divisors = self.divisors.len();
        // Checks wait for the next access or branch, so that many share the code that reports a fault.
        let mut checks = Vec::new();
        let mut batch = Batch::default();
        while let [first, ..] = body {
            if batch.ends_at(first, self.program, !self.counters.is_empty()) {
                self.out.line("keep_loads_ahead();");
            }
            let divisions = self.leading_divisions(body);
            let mut taken = divisions.len().max(1);
            match first {
                Stmt::Check(check) => checks.push(check),
                _ if !divisions.is_empty() => self.divisions(&divisions),
                Stmt::Let(low, _) if let Some(pair) = self.pairs.starting_at(*low) => {
                    self.pair(*low, &pair.clone());
                    taken = 2;
                }
                Stmt::Let(reg, inst) if self.pairs.spare(*reg, inst) => {}
                Stmt::Let(_, inst) if !matches!(inst, Inst::Load(_)) => self.statement(first),
                _ => {
                    self.report(&std::mem::take(&mut checks));
                    self.statement(first);
                }
            }
            body = &body[taken..];
        }
        self.report(&checks);
        self.divisors.truncate(outer_divisors);
    }

    /// The independent f32 divisions with which these statements begin.
    fn leading_divisions(&self, body: &[Stmt]) -> Vec<(Reg, [Reg; 2])> {
        let mut divisions = Vec::new();
        while let Some(Stmt::Let(reg, inst @ Inst::Apply(ScalarOp::Div, operands))) =
            body.get(divisions.len())
            && self.dtype(*reg) == DType::F32
            && !self.pairs.spare(*reg, inst)
            && divisions.iter().all(|(earlier, _)| !operands.contains(earlier))
        {
            divisions.push((*reg, [operands[0], operands[1]]));
        }
        divisions
    }

    fn statement(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(reg, inst) => self.instruction(*reg, inst),
            Stmt::Var(reg, first) => {
                let (ty, name) = (self.type_name(*reg), self.christen(*reg, "acc"));
                self.out.line(format!("{ty} {name} = {};", self.name(*first)));
            }
            Stmt::Set(variable, value) => {
                self.out.line(format!("{} = {};", self.name(*variable), self.name(*value)));
            }
            Stmt::Keep { array, index, value } => {
                self.out.line(format!("kept{array}[{}] = {};", self.name(*index), self.name(*value)));
            }
            Stmt::Store(store) => self.store(store),
            Stmt::Scatter(scatter) => self.scatter(scatter),
            Stmt::Prefetch(at, Some(when)) => {
                self.include(Template::Memory);
                self.out.line(format!("prefetch({}, {});", self.pointer(at), self.name(*when)));
            }
            Stmt::Prefetch(_, None) | Stmt::Sort { .. } => {
                unreachable!("only a CPU prefetches blindly, or sorts an array")
            }
            Stmt::For { counter, start, end, step, body } => {
                let (ty, i) = (self.type_name(*counter), self.christen(*counter, "i"));
                let [start, end, step] = [start, end, step].map(|reg| self.name(*reg));
                let head = format!("for ({ty} {i} = {start}; {i} < {end}; {i} += {step})");
                // The schedule has unrolled already, and more would cost registers and compile time.
                self.out.line("#pragma unroll 1");
                self.out.open(head);
                self.counters.push(*counter);
                self.statements(body);
                self.counters.pop();
                self.out.close();
            }
            Stmt::If(condition, then, otherwise) => {
                self.out.open(format!("if (__builtin_expect({}, 1))", self.name(*condition)));
                self.statements(then);
                if !otherwise.is_empty() {
                    self.out.otherwise();
                    self.statements(otherwise);
                }
                self.out.close();
            }
            Stmt::Barrier(scope) => self.barrier(*scope),
            Stmt::Fetch(step) => self.fetch(step),
            Stmt::Exchange(step) => self.exchange(step),
            Stmt::Post(words) => self.post(words),
            Stmt::Poll(words) => self.poll(words),
            Stmt::Combine(_) => unreachable!("an all-reduce across threads is expanded before it is emitted"),
            Stmt::Check(_) => unreachable!("checks are emitted in groups"),
        }
    }

    /// Reports the first of these checks that fails.
    fn report(&mut self, checks: &[&Check]) {
        let Some(first) = checks.first() else { return };
        self.include(Template::Fault);
        let record = self.buffer_name(first.record.expect("a GPU's check has a record"));
        let of_first_fault = |text: &dyn Fn(&Check) -> String| {
            let (last, earlier) = checks.split_last().expect("there is a first");
            earlier.iter().rfold(text(last), |later, check| match text(check) {
                own if own == later => own,
                own => format!("{} ? {own} : {later}", self.name(check.fails)),
            })
        };
        let format = of_first_fault(&|check| format!("\"{}\"", self.program.checks[check.number].format()));
        let value = of_first_fault(&|check| format!("bits_of({})", self.name(check.value)));
        let bound = of_first_fault(&|check| format!("bits_of({})", self.name(check.bound)));
        let fails: Vec<_> = checks.iter().map(|check| self.name(check.fails)).collect();
        self.out.open(format!("if (__builtin_expect({}, 0))", fails.join(" | ")));
        self.out.line(format_args!("report({record}, {format}, {value}, {bound});"));
        self.out.close();
    }

    fn instruction(&mut self, reg: Reg, inst: &Inst) {
        let dtype = self.dtype(reg);
        if dtype == DType::F32 {
            self.bytes.note(reg, inst);
        }
        match inst {
            Inst::Const(value) if dtype.is_float() => {
                let (ty, name) = (value_type(dtype), self.christen(reg, "constant"));
                self.out.line(format_args!("const {ty} {name} = {}; // {value}", literal(*value)));
            }
            Inst::Const(value) => self.alias(reg, literal(*value)),
            Inst::Arg(number) => {
                if dtype.is_half() {
                    self.include(Template::Half);
                }
                self.define(reg, "given", from_bits(dtype, &format!("arg{number}")));
            }
            Inst::Block if self.program.table.is_some() => self.define(reg, "block", "own_block".into()),
            Inst::Block if self.program.start.backwards => {
                self.define(reg, "block", "gridDim.x - 1 - blockIdx.x".into())
            }
            Inst::Block => self.define(reg, "block", "blockIdx.x".into()),
            Inst::Lane => self.define(reg, "lane", "threadIdx.x".into()),
            Inst::Apply(ScalarOp::Cast(to), operands) => self.cast(reg, operands[0], *to),
            Inst::Apply(ScalarOp::Encode(to), operands) => self.encode(reg, operands[0], *to),
            Inst::Apply(ScalarOp::Mul, factors) if self.wide_products.contains(&factors[..]) => {
                let [a, b] = [0, 1].map(|side| self.name(factors[side]));
                self.define(reg, "mul", format!("mul_low({a}, {b})"));
            }
            Inst::Apply(op, operands) => {
                if *op == ScalarOp::MulHigh {
                    self.wide_products.insert([operands[0], operands[1]]);
                }
                if operands.iter().any(|operand| self.unrounded.contains(operand)) {
                    self.unrounded.insert(reg);
                }
                let names: Vec<String> =
                    operands.iter().map(|&x| self.operand(reg, *op, operands, x)).collect();
                let value = self.operation(*op, self.dtype(operands[operands.len() - 1]), &names);
                let stem = match op {
                    ScalarOp::Library(function) => function.to_string(),
                    _ => format!("{op:?}").to_lowercase(),
                };
                self.define(reg, &stem, value);
            }
            Inst::Scale { value, multiplier, shift } => {
                self.include(Template::Integer);
                let [value, multiplier, shift] = [value, multiplier, shift].map(|reg| self.name(*reg));
                let scaled = format!("scale((u32){value}, (u32){multiplier}, (u32){shift})");
                self.define(reg, "div", format!("({}){scaled}", value_type(dtype)));
            }
            Inst::Load(load) => self.load(reg, load),
            Inst::Element(run, k) => {
                let value = self.element(*run, *k);
                self.elements.insert(reg, (*run, *k));
                self.define(reg, "x", value);
            }
            Inst::Shifted(runs, by) => self.shifted(reg, *runs, *by),
            Inst::Opaque(run) => self.opaque(reg, *run),
            Inst::Shuffle(value, bits) => self.shuffle(reg, *value, *bits),
            Inst::Get(variable) => self.define(reg, "now", self.name(*variable).to_owned()),
            Inst::Kept(array, index) => {
                self.define(reg, "kept", format!("kept{array}[{}]", self.name(*index)))
            }
            Inst::Splat(_) | Inst::Pack(_) | Inst::Gather(_) => {
                unreachable!("a GPU's program has no vector registers")
            }
        }
    }

    pub(super) fn dtype(&self, reg: Reg) -> DType {
        self.program.type_of(reg).dtype
    }

    fn type_name(&self, reg: Reg) -> &'static str {
        value_type(self.dtype(reg))
    }

    /// Names a register after what it holds.
    pub(super) fn christen(&mut self, reg: Reg, stem: &str) -> String {
        let name = format!("{stem}_{}", reg.0);
        self.alias(reg, name.clone());
        name
    }

    /// Lets a register stand for an expression that needs no brackets and no line of its own.
    pub(super) fn alias(&mut self, reg: Reg, expression: String) {
        self.names[reg.0 as usize] = expression;
    }

    /// Declares a register as a constant.
    pub(super) fn define(&mut self, reg: Reg, stem: &str, value: String) {
        let (ty, name) = (self.type_name(reg), self.christen(reg, stem));
        self.out.line(format_args!("const {ty} {name} = {value};"));
    }
}
