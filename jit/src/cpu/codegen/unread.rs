//! Finds the registers that need no code, since gathers and scatters read their lanes where they lie in memory.
//! Cranelift would keep their loads.

use hotfuse_ir::loops::{Inst, Load, Program, Reg, Scatter, Stmt};

use super::sources::{Definitions, Source, Wanted};

/// For each register, whether nothing reads it.
pub fn find(program: &Program, definitions: &Definitions) -> Vec<bool> {
    let mut unread = vec![true; program.registers.len()];
    mark(&program.body, definitions, &mut unread);
    unread
}

/// Goes backwards, so that a register's uses come before its definition.
fn mark(body: &[Stmt], definitions: &Definitions, unread: &mut [bool]) {
    for stmt in body.iter().rev() {
        let read: Vec<Reg> = match stmt {
            Stmt::Let(reg, _) | Stmt::Var(reg, _) if unread[reg.0 as usize] => continue,
            Stmt::Let(_, Inst::Gather(gather)) => {
                let positions = registers_of(definitions.positions(gather.at, Wanted::All));
                positions.chain([gather.base]).chain(gather.bounds.into_iter().flatten()).collect()
            }
            Stmt::Scatter(scatter @ Scatter { base, at, when, lanes, .. }) => {
                let sources = [definitions.positions(*at, Wanted::Specified), definitions.values(scatter)];
                sources.into_iter().flat_map(registers_of).chain(*base).chain([*when]).chain(*lanes).collect()
            }
            Stmt::For { body, .. } => {
                mark(body, definitions, unread);
                stmt.registers().to_vec()
            }
            Stmt::If(condition, yes, no) => {
                [yes, no].into_iter().for_each(|branch| mark(branch, definitions, unread));
                vec![*condition]
            }
            _ => stmt.registers().to_vec(),
        };
        read.into_iter().for_each(|reg| unread[reg.0 as usize] = false);
    }
}

fn registers_of(source: Source) -> impl Iterator<Item = Reg> {
    match source {
        Source::Lanes(reg) => [reg][..].into(),
        Source::Memory(&from, _) => Inst::Load(Load { from, when: None, clip: None }).operands(),
    }
    .into_iter()
}
