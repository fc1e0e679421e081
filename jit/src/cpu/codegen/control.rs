//! Loops and branches. The variables that they change become parameters of Cranelift's blocks.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use hotfuse_ir::loops::{Reg, Stmt};

use super::convert::held_as;
use super::emit::{Emitter, Place};
use super::support::Support;
use super::vector::Vector;

/// The variables from outside these statements that they set.
fn changed(bodies: &[&[Stmt]]) -> Vec<Reg> {
    let mut variables = Vec::new();
    for body in bodies {
        // Backwards, so that a declaration removes all that was found of its variable.
        for stmt in body.iter().rev() {
            match stmt {
                Stmt::Set(variable, _) => variables.push(*variable),
                Stmt::Var(variable, _) => variables.retain(|found| found != variable),
                Stmt::For { body, .. } => variables.extend(changed(&[body])),
                Stmt::If(_, yes, no) => variables.extend(changed(&[yes, no])),
                _ => {}
            }
        }
    }
    variables.sort_unstable();
    variables.dedup();
    variables
}

impl Emitter<'_> {
    fn is_word(&self, reg: Reg) -> bool {
        let ty = self.program.type_of(reg);
        !ty.vector && !ty.dtype.is_float()
    }

    /// The machine registers that hold the variables now.
    fn save(&self, variables: &[Reg]) -> Vec<Value> {
        let values = |&variable: &Reg| match self.is_word(variable) {
            true => vec![self.word(variable)],
            false => self.held(variable).lanes.parts().to_vec(),
        };
        variables.iter().flat_map(values).collect()
    }

    /// The inverse of [`Self::save`].
    fn restore(&mut self, variables: &[Reg], values: &[Value]) {
        let mut values = values.iter().copied();
        for &variable in variables {
            let mut own = values.by_ref().take(self.parts(variable));
            let place = match self.is_word(variable) {
                true => own.next().map_or(Place::Undefined, Place::Word),
                false => Place::Lanes(
                    Vector::new(self.builder, held_as(self.program.type_of(variable).dtype), own).into(),
                ),
            };
            self.define(variable, place);
        }
    }

    /// `Stmt::For`, with its test at the bottom.
    pub fn repeat(&mut self, counter: Reg, [start, end, step]: [Reg; 3], body: &[Stmt]) {
        let (b, variables) = (self.builder, changed(&[body]));
        let [head, exit] = [(); 2].map(|()| b.new_block());
        let first = [vec![self.word(start)], self.save(&variables)].concat();
        let test = |emitter: &Self, values: &[Value]| {
            let more = b.compare(IntCC::SignedLessThan, values[0], emitter.word(end));
            b.branch(more, (head, values), (exit, &values[1..]));
        };
        match self.known(start).zip(self.known(end)) {
            Some((start, end)) if start < end => b.jump(head, &first),
            _ => test(self, &first),
        }

        let present = b.enter(head, &first, false);
        self.define(counter, Place::Word(present[0]));
        self.restore(&variables, &present[1..]);
        if self.program.stoppable {
            b.return_if(b.load(I64, b.support.plus(offset_of!(Support, stop) as i64)));
        }
        self.body(body);
        let (saved, step) = (self.save(&variables), self.word(step));
        test(self, &[vec![b.with(|at| at.ins().iadd(present[0], step))], saved].concat());
        self.restore(&variables, &b.enter(exit, &first[1..], false));
    }

    /// `Stmt::If`.
    pub fn choose(&mut self, condition: Reg, branches: [&[Stmt]; 2]) {
        if let Some(holds) = self.known(condition) {
            return self.body(branches[usize::from(holds == 0)]);
        }
        let (b, variables) = (self.builder, changed(&branches));
        let [yes, no, join] = [(); 3].map(|()| b.new_block());
        let before = self.save(&variables);
        b.branch(self.word(condition), (yes, &[]), (no, &[]));
        for (block, body) in [yes, no].into_iter().zip(branches) {
            b.enter(block, &[], false);
            self.restore(&variables, &before);
            self.body(body);
            b.jump(join, &self.save(&variables));
        }
        self.restore(&variables, &b.enter(join, &before, false));
    }
}
