//! Checked values among a random graph's steps, some of them with a fault at a chosen position.

use hotfuse_ir::fault::{Check, Fault};
use hotfuse_ir::graph::{Graph, NodeId, Shape, element_count};
use hotfuse_ir::reference::{Array, evaluate, evaluate_with_checks};
use hotfuse_ir::{DType, Scalar, ScalarOp::*};

use super::graph::{INPUT_BOUND, Maker, Value};

/// A fault that is planted in the graph.
pub struct Trap {
    fault: Fault,
    /// Setting the run-time scalar of this number to this position changes the faulty elements.
    spoiler: (usize, Scalar),
}

impl Maker {
    /// Checks the latest value, perhaps.
    pub fn check_latest(&mut self) {
        let (x, _) = self.values[self.values.len() - 1];
        if x.slack > 0.0 || self.draw.one_in(3) {
            return;
        }
        let shape: Shape =
            self.shape(x).iter().map(|&extent| if self.draw.one_in(4) { 1 } else { extent }).collect();
        let count = element_count(&shape);
        let line = self.iota(DType::I64, &[count], 0);
        let position = Value { node: self.graph.reshape(line.node, &shape), ..line };

        let anywhere = self.draw.below(count) as i64;
        let at = self.draw.pick(&[-1, -1, -1, -1, 0, count as i64 - 1, anywhere, anywhere]);
        let [bad, spoilt] = [at, -1].map(|value| {
            self.params.push(Scalar::int(DType::I64, value));
            Value { node: self.graph.param(self.params.len() - 1, DType::I64), ..position }
        });
        let check = Check::new(&format!("step {}: {{}} is {{}}", self.values.len()), DType::I64);
        let spoiler = (self.params.len() - 1, Scalar::int(DType::I64, at));
        self.traps.extend((at >= 0).then(|| Trap { fault: check.fault(at as u64, at as u64), spoiler }));

        // This holds for every element that exists. The interpreter objects if it is tested on any other.
        let (data, most) = (self.input(DType::I32, &shape), self.constant(DType::I32, INPUT_BOUND));
        let tests = [self.apply(Le, &[data, most]), self.apply(Ne, &[position, bad])];
        let holds = self.apply(And, &tests);

        let is_nonzero = self.cast(x, DType::Bool);
        let is_zero = self.apply(Not, &[is_nonzero]);
        let (other, is_spoilt) = (self.cast(is_zero, self.dtype(x)), self.apply(Eq, &[position, spoilt]));
        let passed = self.apply(Select, &[is_spoilt, other, x]);
        let node = self.graph.check(check, [passed, holds, position, bad].map(|operand| operand.node));
        self.values.last_mut().unwrap().0.node = node;
    }
}

/// What a run may report.
#[derive(Default)]
pub struct Faults {
    allowed: Vec<Fault>,
    /// Whether an output depends on a faulty element, which is known when changing that changes the output.
    pub is_required: bool,
}

impl Faults {
    pub fn new(
        traps: Vec<Trap>,
        graph: &Graph,
        inputs: &[Array],
        params: &[Scalar],
        outputs: &[NodeId],
    ) -> Self {
        if traps.is_empty() {
            return Self::default();
        }
        let mut spoiling = params.to_vec();
        traps.iter().for_each(|trap| spoiling[trap.spoiler.0] = trap.spoiler.1);
        let (results, fault) = evaluate_with_checks(graph, inputs, params, outputs).unwrap();
        let is_required = results != evaluate(graph, inputs, &spoiling, outputs).unwrap();
        let faults = Self { allowed: traps.into_iter().map(|trap| trap.fault).collect(), is_required };
        faults.check(fault.as_ref()).expect("the reference");
        faults
    }

    pub fn check(&self, reported: Option<&Fault>) -> Result<(), String> {
        match reported {
            Some(fault) if !self.allowed.contains(fault) => Err(format!("false fault: {fault}")),
            None if self.is_required => Err(format!("missed fault: one of {:?}", self.allowed)),
            _ => Ok(()),
        }
    }
}
