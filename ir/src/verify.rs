//! The rules of [`crate::loops`] that hold or fail without running anything.

use crate::collisions::Collisions;
use crate::launch::Launch;
use crate::loops::{Address, Exchange, Fetch, Inst, Program, Reg, Scope, Space, Stmt, Type, WARP, Word};
use crate::target::Target;
use crate::{DType, ScalarOp};

/// What a register is, where it is visible.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Undefined,
    Value,
    Variable,
    Run(u32),
    OutOfScope,
}

struct Verifier<'a> {
    program: &'a Program,
    gpu: bool,
    kinds: Vec<Kind>,
    visible: Vec<Reg>,
}

/// Checks a launch's types, scopes and limits, and says what is wrong if it breaks a rule.
pub fn launch(launch: &Launch, target: &Target) -> Result<(), String> {
    let program = &launch.program;
    if let members @ [.., last] = &launch.formulas.members[..] {
        let has_room = match (target, &program.table) {
            (Target::Gpu(gpu), Some(table)) => {
                members.len() <= table.rows
                    && table.bytes() <= gpu.parameter_bytes as usize
                    && !(program.start.beside || program.start.backwards)
            }
            (target, table) => matches!(target, Target::Cpu(_)) && table.is_none(),
        };
        if !has_room || last.blocks.end != launch.blocks || launch.blocks >= 1 << 31 {
            return Err("the target cannot make a launch of such members".into());
        }
        return launch.apart().iter().try_for_each(|member| self::launch(member, target));
    }
    let is_fetch = |stmt: &Stmt| matches!(stmt, Stmt::Fetch(_));
    let fits = match target {
        Target::Gpu(gpu) => {
            let resident = u64::from(gpu.multiprocessors * (gpu.resident_threads / program.lanes.max(1)));
            program.lanes <= 1024
                && program.shared_bytes() <= gpu.all_shared_bytes()
                && (gpu.can_fetch() || !program.body.iter().any(|stmt| stmt.any(&is_fetch)))
                && (!program.is_cooperative() || program.cluster == 1 && launch.blocks <= resident)
                && !(program.polls() && (program.start.backwards || program.cluster > 1))
                && program.cluster <= if program.start.backwards { 1 } else { gpu.max_cluster }
                && 8 * (program.buffers.len() + program.args.len()) <= 4096
                && program.registers.iter().all(|register| !register.vector)
        }
        Target::Cpu(_) => {
            program.lanes.is_power_of_two() && program.cluster == 1 && program.shared.is_empty()
        }
    };
    let sound = fits
        && program.lanes >= 1
        && (1..1 << 31).contains(&launch.blocks)
        && launch.blocks.is_multiple_of(program.cluster.into())
        && launch.buffers.len() == program.buffers.len()
        && launch.args.len() == program.args.len();
    if !sound {
        return Err("the target cannot make such a launch".into());
    }
    let kinds = vec![Kind::Undefined; program.registers.len()];
    Verifier { program, gpu: matches!(target, Target::Gpu(_)), kinds, visible: Vec::new() }
        .block(&program.body)
}

const CONDITION: Type = Type { dtype: DType::Bool, vector: false };
const WORD: Type = Type { dtype: DType::I64, vector: false };

fn is_word(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

impl Verifier<'_> {
    fn define(&mut self, reg: Reg, kind: Kind) -> bool {
        self.visible.push(reg);
        std::mem::replace(&mut self.kinds[reg.0 as usize], kind) == Kind::Undefined
    }

    fn is(&self, reg: Reg, ty: Type) -> bool {
        matches!(self.kinds[reg.0 as usize], Kind::Value | Kind::Run(1)) && self.program.type_of(reg) == ty
    }

    fn is_index_type(&self, ty: Type) -> bool {
        !ty.vector && (ty.dtype == DType::I64 || (self.gpu && ty.dtype == DType::I32))
    }

    fn is_index(&self, reg: Reg) -> bool {
        let ty = self.program.type_of(reg);
        self.is(reg, ty) && self.is_index_type(ty)
    }

    fn is_variable(&self, reg: Reg, ty: Type) -> bool {
        self.kinds[reg.0 as usize] == Kind::Variable && self.program.type_of(reg) == ty
    }

    /// The type of what is moved, if the access is well formed.
    fn moved(&self, place: &Address, when: Option<Reg>) -> Option<Type> {
        let dtype = self.program.dtype_at(place);
        let longest = match (self.gpu, place.stride) {
            (true, None) => 16 / dtype.bytes() as u32,
            (true, Some(_)) => 0,
            (false, None) => 1,
            (false, Some(_)) if dtype == DType::BF16 => 8,
            (false, Some(_)) => 4,
        };
        let sound = place.run.is_power_of_two()
            && place.run <= longest
            && place.stride.into_iter().chain([place.index]).all(|reg| self.is_index(reg))
            && !matches!(place.space, Space::Remote(rank) if !self.is_index(rank) || self.program.cluster == 1)
            && when.is_none_or(|when| self.is(when, CONDITION));
        sound.then_some(Type { dtype, vector: place.stride.is_some() })
    }

    fn block(&mut self, body: &[Stmt]) -> Result<(), String> {
        let outer = self.visible.len();
        for stmt in body {
            if !self.statement(stmt)? {
                return Err(format!("ill-formed: {:.200}", format!("{stmt:?}")));
            }
        }
        self.visible.drain(outer..).for_each(|reg| self.kinds[reg.0 as usize] = Kind::OutOfScope);
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<bool, String> {
        let program = self.program;
        Ok(match stmt {
            Stmt::Let(reg, inst) => {
                let kind = match inst {
                    Inst::Load(load) => Kind::Run(load.from.run),
                    Inst::Opaque(run) | Inst::Shifted([run, _], _) => self.kinds[run.0 as usize],
                    _ => Kind::Value,
                };
                self.instruction(program.type_of(*reg), inst) && self.define(*reg, kind)
            }
            Stmt::Var(reg, first) => {
                self.is(*first, program.type_of(*reg)) && self.define(*reg, Kind::Variable)
            }
            Stmt::Set(reg, value) => {
                self.is_variable(*reg, program.type_of(*value)) && self.is(*value, program.type_of(*reg))
            }
            Stmt::Keep { array, index, value } => {
                self.is_index(*index) && self.is(*value, program.arrays[*array].entry)
            }
            Stmt::Prefetch(address, when) => {
                when.map_or(!self.gpu, |when| self.gpu && self.is(when, CONDITION))
                    && self.is_index(address.index)
                    && address.stride.is_none()
                    && address.space == Space::Global
            }
            Stmt::Barrier(scope) => self.gpu && (*scope != Scope::Cluster || program.cluster > 1),
            Stmt::Fetch(step) => self.gpu && self.fetch(step),
            Stmt::Exchange(step) => program.cluster > 1 && self.exchange(step),
            Stmt::Post(words) => {
                words.iter().all(|word| self.is_in_mailbox(word) && self.is(word.value, WORD))
            }
            Stmt::Poll(words) => {
                words.iter().all(|word| self.is_in_mailbox(word) && program.type_of(word.value) == WORD)
                    && words.iter().all(|word| self.define(word.value, Kind::Value))
            }
            Stmt::Store(store) => {
                self.moved(&store.to, store.when)
                    .is_some_and(|ty| store.values.iter().all(|&value| self.is(value, ty)))
                    && store.values.len() == store.to.run as usize
                    && (self.gpu || store.to.run <= 4)
                    && (store.to.space != Space::Global || program.buffers[store.to.buffer].written)
                    && store.lanes.is_none_or(|lanes| self.is_index(lanes))
            }
            Stmt::Scatter(scatter) => {
                let (buffer, index) = (program.buffers[scatter.buffer], program.type_of(scatter.at).dtype);
                let has = |reg: Reg, dtype: DType| self.is(reg, Type { dtype, vector: !self.gpu });
                buffer.written
                    && self.is_index_type(Type { dtype: index, vector: false })
                    && scatter.base.iter().chain(&scatter.lanes).all(|&reg| !self.gpu && self.is_index(reg))
                    && has(scatter.at, index)
                    && has(scatter.value, buffer.dtype)
                    && has(scatter.when, DType::Bool)
                    && (scatter.collisions.suit_any_thread(buffer.dtype) || self.has_whole_warps())
                    && match scatter.collisions {
                        Collisions::Agree | Collisions::Last => true,
                        Collisions::Merge(op) => op.accepts(buffer.dtype) && buffer.dtype.bytes() >= 4,
                    }
            }
            Stmt::Sort { array, entries } => {
                let entry = program.arrays[*array].entry;
                entry.vector && is_word(entry.dtype) && self.is_index(*entries)
            }
            Stmt::For { counter, start, end, step, body } => {
                let ty = program.type_of(*counter);
                let bounded =
                    self.is_index_type(ty) && [start, end, step].iter().all(|&&reg| self.is(reg, ty));
                let fresh = self.define(*counter, Kind::Value);
                self.block(body)?;
                self.kinds[counter.0 as usize] = Kind::OutOfScope;
                bounded && fresh
            }
            Stmt::If(condition, then, otherwise) => {
                self.block(then)?;
                self.block(otherwise)?;
                self.is(*condition, CONDITION)
            }
            Stmt::Check(check) => {
                let has = |reg: Reg, dtype: DType| self.is(reg, Type { dtype, ..program.type_of(reg) });
                has(check.fails, DType::Bool)
                    && [DType::I64, DType::F64]
                        .into_iter()
                        .any(|dtype| has(check.value, dtype) && has(check.bound, dtype))
                    && check.number < program.checks.len()
                    && check.record.is_some_and(|record| program.buffers[record].written) == self.gpu
            }
            Stmt::Combine(combine) => {
                let typed = combine.results.iter().zip(&combine.values).all(|(&result, &(op, value))| {
                    let ty = program.type_of(value);
                    matches!(op, ScalarOp::Add | ScalarOp::Mul | ScalarOp::Max | ScalarOp::Min)
                        && op.accepts(ty.dtype)
                        && self.is(value, ty)
                        && program.type_of(result) == Type { vector: false, ..ty }
                });
                typed
                    && (program.lanes.is_power_of_two() == (program.odd_digit == 0))
                    && self.has_whole_warps()
                    && combine.results.len() == combine.values.len()
                    && combine.results.iter().all(|&result| self.define(result, Kind::Value))
            }
        })
    }

    fn exchange(&self, step: &Exchange) -> bool {
        match step {
            Exchange::Open | Exchange::AwaitOpen => true,
            Exchange::Send { to, value, turn } => {
                self.moved(to, None).is_some_and(|ty| self.is(*value, ty) && ty.dtype.bytes() >= 4)
                    && matches!(to.space, Space::Remote(_))
                    && to.run == 1
                    && self.is_index(*turn)
            }
            Exchange::Receive { turn, .. } => self.is_index(*turn),
        }
    }

    fn is_in_mailbox(&self, Word { at, when, .. }: &Word) -> bool {
        self.gpu
            && (at.space, at.run) == (Space::Global, 1)
            && self.moved(at, Some(*when)) == Some(WORD)
            && self.program.buffers[at.buffer].written
    }

    fn fetch(&self, step: &Fetch) -> bool {
        let Fetch::Start { from, to, .. } = step else { return true };
        self.moved(to, None).is_some_and(|ty| {
            self.instruction(ty, &Inst::Load(*from)) && ty.dtype.bytes() * u64::from(to.run) >= 4
        }) && (from.from.space, to.space, from.from.run) == (Space::Global, Space::Shared, to.run)
    }

    /// Whether a shuffle can name the lanes that take part.
    fn has_whole_warps(&self) -> bool {
        self.program.lanes.is_power_of_two() || self.program.lanes.is_multiple_of(WARP)
    }

    fn instruction(&self, ty: Type, inst: &Inst) -> bool {
        let program = self.program;
        let scalar = Type { vector: false, ..ty };
        let run_of = |reg: Reg| match self.kinds[reg.0 as usize] {
            Kind::Run(len) if program.type_of(reg) == ty => len,
            _ => 0,
        };
        match inst {
            Inst::Const(value) => !ty.vector && ty.dtype == value.dtype(),
            Inst::Arg(number) => !ty.vector && ty.dtype == program.args[*number],
            Inst::Lane if !self.gpu => ty == Type { dtype: DType::I32, vector: true },
            Inst::Block | Inst::Lane => self.is_index_type(ty),
            Inst::Apply(op, operands) => {
                let dtype = program.type_of(operands[operands.len() - 1]).dtype;
                let typed = operands.iter().enumerate().all(|(i, &operand)| {
                    let dtype = if *op == ScalarOp::Select && i == 0 { DType::Bool } else { dtype };
                    self.is(operand, Type { dtype, ..ty })
                });
                typed && operands.len() == op.arity() && op.accepts(dtype) && op.result(dtype) == ty.dtype
            }
            Inst::Scale { value, multiplier, shift } => {
                self.is_index_type(ty) && [value, multiplier, shift].iter().all(|&&reg| self.is_index(reg))
            }
            Inst::Splat(value) => ty.vector && self.is(*value, scalar),
            Inst::Pack(values) => {
                ty.vector
                    && values.len() == program.lanes as usize
                    && values.iter().all(|&value| self.is(value, scalar))
            }
            Inst::Load(load) => {
                self.moved(&load.from, load.when) == Some(ty)
                    && (load.from.space == Space::Global || (load.when, load.clip) == (None, None))
                    && load.clip.iter().flatten().all(|&end| self.is_index(end))
            }
            Inst::Gather(gather) => {
                let index = program.type_of(gather.base);
                ty == Type { dtype: program.buffers[gather.buffer].dtype, vector: true }
                    && self.is_index_type(index)
                    && gather.bounds.into_iter().flatten().chain([gather.base]).all(|reg| self.is(reg, index))
                    && self.is(gather.at, Type { dtype: index.dtype, ..ty })
            }
            Inst::Element(run, k) => *k < run_of(*run),
            Inst::Shifted(runs, by) => {
                let is_whole = |&run: &Reg| {
                    program.type_of(run) == ty && u64::from(run_of(run)) * ty.dtype.bytes() == 16
                };
                self.gpu && runs.iter().all(is_whole) && self.is_index(*by)
            }
            Inst::Opaque(run) => self.gpu && run_of(*run) > 0,
            Inst::Shuffle(value, bits) => {
                (self.gpu || ty.vector && bits.is_power_of_two())
                    && self.is(*value, ty)
                    && (!self.gpu || ty.dtype.bytes() >= 4)
                    && self.has_whole_warps()
                    && *bits < program.lanes.min(WARP)
            }
            Inst::Get(variable) => self.is_variable(*variable, ty),
            Inst::Kept(array, index) => self.is_index(*index) && program.arrays[*array].entry == ty,
        }
    }
}
