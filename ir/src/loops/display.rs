//! A program as a listing for people to read. Constants are written where they are used.

use std::fmt;

use super::{
    Address, Check, Combine, Exchange, Fetch, Gather, Inst, Load, Program, Reg, Scatter, Space, Stmt, Store,
    Type, Word,
};
use crate::{ScalarOp, list, lower_case};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, array) in self.arrays.iter().enumerate() {
            writeln!(f, "array{number}: {} of {}", array.len, array.entry)?;
        }
        for (number, shared) in self.shared.iter().enumerate() {
            writeln!(f, "shared{number}: {} of {} at byte {}", shared.len, shared.dtype, shared.start)?;
        }
        let names = (0..self.registers.len()).map(|number| format!("r{number}")).collect();
        Printer { program: self, names }.block(f, &self.body, 0)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, if self.vector { " vector" } else { "" })
    }
}

struct Printer<'a> {
    program: &'a Program,
    /// What each register is written as.
    names: Vec<String>,
}

impl Printer<'_> {
    fn name(&self, reg: &Reg) -> &str {
        &self.names[reg.0 as usize]
    }

    fn names<'r>(&self, regs: impl IntoIterator<Item = &'r Reg>) -> String {
        list(regs.into_iter().map(|reg| self.name(reg)))
    }

    /// Some words and a register, if there is one.
    fn clause(&self, words: &str, reg: &Option<Reg>) -> String {
        reg.map(|reg| format!(" {words} {}", self.name(&reg))).unwrap_or_default()
    }

    fn block(&mut self, f: &mut fmt::Formatter<'_>, body: &[Stmt], indent: usize) -> fmt::Result {
        for stmt in body {
            if let Stmt::Let(reg, Inst::Const(value)) = stmt {
                self.names[reg.0 as usize] = value.to_string();
                continue;
            }
            writeln!(f, "{:indent$}{}", "", self.statement(stmt))?;
            match stmt {
                Stmt::For { body, .. } => self.block(f, body, indent + 2)?,
                Stmt::If(_, then, otherwise) => {
                    self.block(f, then, indent + 2)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{:indent$}else:", "")?;
                        self.block(f, otherwise, indent + 2)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A statement's own line.
    fn statement(&self, stmt: &Stmt) -> String {
        let name = |reg| self.name(reg);
        let typed = |reg| format!("{}: {}", name(reg), self.program.type_of(*reg));
        match stmt {
            Stmt::Let(reg, inst) => format!("{} = {}", typed(reg), self.instruction(inst)),
            Stmt::Var(reg, first) => format!("var {} = {}", typed(reg), name(first)),
            Stmt::Set(reg, value) => format!("set {} = {}", name(reg), name(value)),
            Stmt::Keep { array, index, value } => format!("array{array}[{}] = {}", name(index), name(value)),
            Stmt::Store(Store { to, values, when, lanes, streams }) => format!(
                "{} {} = {}{}{}",
                if *streams { "stream" } else { "store" },
                self.address(to),
                self.names(values),
                self.clause("in lanes below", lanes),
                self.clause("if", when)
            ),
            Stmt::Scatter(Scatter { buffer, base, at, value, when, lanes, collisions }) => {
                let base = base.as_ref().map(|base| format!("{} + ", name(base))).unwrap_or_default();
                format!(
                    "scatter buffer{buffer}[{base}{}] = {}{collisions}{} if {}",
                    name(at),
                    name(value),
                    self.clause("in lanes below", lanes),
                    name(when)
                )
            }
            Stmt::Sort { array, entries } => format!("sort array{array}[..{}]", name(entries)),
            Stmt::Prefetch(address, None) => format!("prefetch {}", self.address(address)),
            Stmt::Prefetch(address, Some(when)) => {
                format!("prefetch {} if {}", self.address(address), name(when))
            }
            Stmt::For { counter, start, end, step, .. } => {
                format!("for {} in {}..{} by {}:", name(counter), name(start), name(end), name(step))
            }
            Stmt::If(condition, ..) => format!("if {}:", name(condition)),
            Stmt::Combine(Combine { results, values, lane_bits, cluster, .. }) => format!(
                "{} = combine {} over lane bits {lane_bits:#b}{}",
                list(results.iter().map(typed)),
                list(values.iter().map(|(op, value)| format!("{}({})", lower_case(op), name(value)))),
                if *cluster { " and the cluster" } else { "" }
            ),
            Stmt::Barrier(scope) => format!("barrier of the {}", lower_case(scope)),
            Stmt::Exchange(Exchange::Open) => "open the inbox".into(),
            Stmt::Exchange(Exchange::AwaitOpen) => "await the other inboxes".into(),
            Stmt::Exchange(Exchange::Send { to, value, turn }) => {
                format!("send {} = {} in turn {}", self.address(to), name(value), name(turn))
            }
            Stmt::Exchange(Exchange::Receive { turn, bytes }) => {
                format!("receive {bytes} bytes in turn {}", name(turn))
            }
            Stmt::Post(words) => list(words.iter().map(|Word { at, when, value }| {
                format!("post {} = {} if {}", self.address(at), name(value), name(when))
            })),
            Stmt::Poll(words) => list(words.iter().map(|Word { at, when, value }| {
                format!("{} = poll {} if {}", typed(value), self.address(at), name(when))
            })),
            Stmt::Fetch(Fetch::Start { from, to, cached }) => {
                let through = if *cached { " through L1" } else { "" };
                format!("fetch{through} {} = {}", self.address(to), self.instruction(&Inst::Load(*from)))
            }
            Stmt::Fetch(Fetch::Commit) => "commit the fetches".into(),
            Stmt::Fetch(Fetch::Await(later)) => format!("await all but {later} commits"),
            Stmt::Check(Check { number, fails, value, bound, .. }) => {
                let message = self.program.checks[*number].format();
                format!("fault({}) \"{message}\" if {}", self.names([value, bound]), name(fails))
            }
        }
    }

    fn instruction(&self, inst: &Inst) -> String {
        let name = |reg| self.name(reg);
        match inst {
            Inst::Const(value) => value.to_string(),
            Inst::Arg(number) => format!("arg{number}"),
            Inst::Block => "block".into(),
            Inst::Lane => "lane".into(),
            Inst::Apply(ScalarOp::Cast(_), operands) => format!("cast({})", self.names(operands)),
            Inst::Apply(op, operands) => format!("{}({})", lower_case(op), self.names(operands)),
            Inst::Scale { value, multiplier, shift } => {
                format!("{} * {} >> {}", name(value), name(multiplier), name(shift))
            }
            Inst::Splat(value) => format!("splat({})", name(value)),
            Inst::Pack(lanes) => format!("pack({})", self.names(lanes)),
            Inst::Load(Load { from, when, clip }) => {
                let within =
                    clip.as_ref().map(|[start, end]| format!(" within {}..{}", name(start), name(end)));
                format!(
                    "load {}{}{}",
                    self.address(from),
                    within.unwrap_or_default(),
                    self.clause("if", when)
                )
            }
            Inst::Gather(Gather { buffer, base, at, bounds }) => {
                let within =
                    bounds.as_ref().map(|[first, last]| format!(" within {}..={}", name(first), name(last)));
                format!("gather buffer{buffer}[{} + {}]{}", name(base), name(at), within.unwrap_or_default())
            }
            Inst::Element(run, place) => format!("{}.{place}", name(run)),
            Inst::Shifted([low, high], by) => {
                format!("{} and {} shifted by {}", name(low), name(high), name(by))
            }
            Inst::Opaque(run) => format!("opaque({})", name(run)),
            Inst::Shuffle(value, bits) => format!("shuffle {} from lane xor {bits}", name(value)),
            Inst::Get(variable) => format!("get {}", name(variable)),
            Inst::Kept(array, index) => format!("array{array}[{}]", name(index)),
        }
    }

    fn address(&self, Address { space, buffer, index, offset, stride, run }: &Address) -> String {
        let buffer = match space {
            Space::Global => format!("buffer{buffer}"),
            Space::Shared => format!("shared{buffer}"),
            Space::Remote(rank) => format!("rank {}'s shared{buffer}", self.name(rank)),
        };
        let offset = if *offset == 0 { String::new() } else { format!(" + {offset}") };
        let run = if *run == 1 { String::new() } else { format!(" x {run}") };
        format!("{buffer}[{}{offset}{}]{run}", self.name(index), self.clause("+ lane *", stride))
    }
}
