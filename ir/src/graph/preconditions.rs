//! Tests of a call's run-time scalars. The host makes them before it launches anything, so they cost a kernel
//! nothing, and a GPU's call is refused at once.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Graph, NodeId, Op};
use crate::{DType, Scalar, ScalarOp};

type Test = dyn Fn(&[Scalar]) -> Result<(), String> + Send + Sync;

/// A test, which says what is wrong with some values, and where each of those comes from.
#[derive(Clone)]
pub(super) struct Precondition<Source> {
    operands: SmallVec<[Source; 3]>,
    test: Arc<Test>,
}

impl<Source: fmt::Debug> fmt::Debug for Precondition<Source> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Precondition").field(&self.operands).finish()
    }
}

impl Graph {
    /// Whether a node is one value that follows from the run-time scalars and the shapes alone.
    pub fn is_known_at_launch(&self, id: NodeId) -> bool {
        self.known_at_launch[id.index()]
    }

    /// Refuses each call for which `test` refuses these values, all of which must be known at launch.
    pub fn require(
        &mut self,
        operands: &[NodeId],
        test: impl Fn(&[Scalar]) -> Result<(), String> + Send + Sync + 'static,
    ) {
        debug_assert!(operands.iter().all(|&id| self.is_known_at_launch(id)));
        self.preconditions.push(Precondition { operands: operands.into(), test: Arc::new(test) });
    }
}

/// Where a value comes from during a call.
#[derive(Clone, Copy)]
enum Source {
    Const(Scalar),
    Param(usize, DType),
    /// The result of the step of this number.
    Step(usize),
}

/// A graph's preconditions, with only the arithmetic that they need.
#[derive(Default)]
pub struct Preconditions {
    steps: Vec<(ScalarOp, SmallVec<[Source; 3]>)>,
    tests: Vec<Precondition<Source>>,
}

impl Preconditions {
    /// Those of a graph. One that reads the outer size pins that.
    pub fn of(graph: &mut Graph) -> Self {
        if graph.preconditions.is_empty() {
            return Self::default();
        }
        let live = graph.live(graph.preconditions.iter().flat_map(|it| it.operands.iter().copied()));
        let (mut steps, mut sources) = (Vec::new(), FxHashMap::default());
        for id in graph.ids().filter(|id| live[id.index()]) {
            let source = match graph[id].op {
                Op::Const(value) => Source::Const(value),
                Op::Size(count) => {
                    if count.varies {
                        graph.outer.pin();
                    }
                    Source::Const(Scalar::int(DType::I64, count.value as i64))
                }
                Op::Param(number) => Source::Param(number, graph[id].dtype),
                Op::Apply(op) => {
                    steps.push((op, graph[id].operands.iter().map(|operand| sources[operand]).collect()));
                    Source::Step(steps.len() - 1)
                }
                _ => unreachable!("{:?} is not known at launch", graph[id].op),
            };
            sources.insert(id, source);
        }
        let tests = graph.preconditions.iter().map(|Precondition { operands, test }| Precondition {
            operands: operands.iter().map(|operand| sources[operand]).collect(),
            test: test.clone(),
        });
        Self { steps, tests: tests.collect() }
    }

    /// Says what is wrong with the run-time scalars that have these bits, if anything is.
    #[inline]
    pub fn test(&self, params: &[u64]) -> Result<(), String> {
        if self.tests.is_empty() { Ok(()) } else { self.test_each(params) }
    }

    fn test_each(&self, params: &[u64]) -> Result<(), String> {
        let values = |sources: &[Source], results: &[Scalar]| -> SmallVec<[Scalar; 3]> {
            let value = |source: &Source| match *source {
                Source::Const(value) => value,
                Source::Param(number, dtype) => Scalar::from_bits(dtype, params[number]),
                Source::Step(number) => results[number],
            };
            sources.iter().map(value).collect()
        };
        let mut results = SmallVec::<[Scalar; 64]>::new();
        for (op, operands) in &self.steps {
            results.push(op.eval(&values(operands, &results)));
        }
        self.tests.iter().try_for_each(|it| (it.test)(&values(&it.operands, &results)))
    }
}
