//! Dead code elimination. Drops the registers and arguments that nothing uses, and numbers the rest in order,
//! so that programs which do the same compare equal.

use hotfuse_ir::formula::Formula;
use hotfuse_ir::launch::Arg;
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};

pub(super) fn prune(program: &mut Program, args: &mut Vec<Arg<Formula>>) {
    sweep(&mut program.body, &mut vec![false; program.registers.len()]);

    let (types, mut registers) = (std::mem::take(&mut program.registers), Vec::new());
    let mut numbers = vec![None; types.len()];
    let (mut dtypes, mut kept) = (Vec::new(), Vec::new());
    Stmt::walk(&mut program.body, &mut |stmt| {
        if let Stmt::Let(_, Inst::Arg(number)) = stmt {
            dtypes.push(program.args[*number]);
            kept.push(args[*number].clone());
            *number = kept.len() - 1;
        }
        stmt.visit(&mut |reg| {
            *reg = *numbers[reg.0 as usize].get_or_insert_with(|| {
                registers.push(types[reg.0 as usize]);
                Reg(registers.len() as u32 - 1)
            });
        });
    });
    (program.registers, program.args, *args) = (registers, dtypes, kept);
}

fn sweep(block: &mut Vec<Stmt>, used: &mut [bool]) {
    let mut live = Vec::with_capacity(block.len());
    while let Some(mut stmt) = block.pop() {
        let needed = match &mut stmt {
            Stmt::Let(reg, _) => used[reg.0 as usize],
            Stmt::Combine(combine) => {
                let pairs = combine.results.iter().copied().zip(combine.values.iter().copied());
                (combine.results, combine.values) =
                    pairs.filter(|(result, _)| used[result.0 as usize]).unzip();
                !combine.results.is_empty()
            }
            Stmt::For { body, .. } => {
                sweep(body, used);
                !body.is_empty()
            }
            Stmt::If(_, then, otherwise) => {
                sweep(otherwise, used);
                sweep(then, used);
                true
            }
            Stmt::Var(..)
            | Stmt::Set(..)
            | Stmt::Keep { .. }
            | Stmt::Sort { .. }
            | Stmt::Store(_)
            | Stmt::Scatter(_)
            | Stmt::Fetch(_)
            | Stmt::Prefetch(..)
            | Stmt::Barrier(_)
            | Stmt::Exchange(_)
            | Stmt::Post(_)
            | Stmt::Poll(_)
            | Stmt::Check(_) => true,
        };
        if needed {
            stmt.visit(&mut |reg| used[reg.0 as usize] = true);
            live.push(stmt);
        }
    }
    live.reverse();
    *block = live;
}
