//! Runs a program's body once, on shapes and dtypes alone, and collects the graph that it builds.

mod batch;
mod casts;
mod checks;
mod extent;
mod grad;
pub(crate) mod keys;
mod moments;
mod order;
mod pieces;
mod puts;
mod scalar_ops;
mod structure;
pub(crate) mod tape;

use std::panic::{self, AssertUnwindSafe};

use hotfuse_ir::graph::{Graph, NodeId, Rewritten};

use crate::{DType, Expr, Result};
pub(crate) use batch::Batch;
pub(crate) use checks::require_of_numbers;
pub(crate) use extent::{Extent, Shape, check_shape};
pub(crate) use grad::gradients;
pub(crate) use scalar_ops::Term;
pub(crate) use structure::{index_dtype, wide_dtype};
use tape::{KeySource, Origin, Tape};
pub(crate) use tape::{Machine, Var};

/// What is known of one argument while tracing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    /// A tensor, with its axis that has the call's outer size. Tensors are numbered among themselves.
    Tensor { dtype: DType, shape: Vec<usize>, outer_axis: Option<usize> },
    /// A run-time scalar: `Bool`, `I64` or `F64`. Scalars are numbered among themselves.
    Scalar(DType),
}

/// A traced program.
#[derive(Clone, Debug)]
pub(crate) struct Traced {
    pub graph: Graph,
    pub outputs: Vec<NodeId>,
    /// Those of the outputs, whose nodes have only their carriers.
    pub dtypes: Vec<hotfuse_ir::DType>,
    /// For each output, the number of the tensor whose axis order it takes when we allocate it.
    pub follows: Vec<Option<usize>>,
    /// Whether it reads one more run-time scalar than the inputs have: the key of its random draws.
    pub takes_key: bool,
    /// The user's operation that first needed each node.
    origins: Vec<Option<Origin>>,
}

impl Traced {
    /// The names of the user's operations behind these nodes, in the order that they were computed.
    pub fn operations(&self, nodes: &[NodeId]) -> Vec<String> {
        let mut nodes = nodes.to_vec();
        nodes.sort_unstable();
        let mut origins: Vec<Origin> = nodes.iter().filter_map(|node| self.origins[node.index()]).collect();
        origins.dedup();
        origins.iter().map(Origin::to_string).collect()
    }
}

/// Calls `body` with one expression for each input. The first mistake that it makes is the error.
pub(crate) fn trace(
    inputs: &[Input],
    machine: Machine,
    body: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
) -> Result<Traced> {
    let _span = tracing::debug_span!("trace", inputs = inputs.len()).entered();
    let size = inputs.iter().find_map(|input| match input {
        Input::Tensor { shape, outer_axis, .. } => outer_axis.map(|axis| shape[axis] as u64),
        Input::Scalar(_) => None,
    });
    let outer = tape::replace(Some(Tape::new(size.unwrap_or(1), machine)));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        body(&declare(inputs)?)?.into_iter().map(Expr::on_tape).collect::<Result<Vec<Var>>>()
    }));
    let mut tape = tape::replace(outer).expect("the tape of this trace is still the current one");
    // A body that goes on after a mistake may well panic on a shape that it did not expect.
    if let Some(mistake) = tape.mistake.take() {
        return Err(mistake);
    }
    let outputs = outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))?;
    let nodes: Vec<NodeId> = outputs.iter().map(|&output| tape.node(output)).collect();
    batch::require_whole(&tape.graph, &nodes)?;
    let follows = nodes.iter().map(|&node| tape.orders.followed_input(&mut tape.graph, node)).collect();
    let Rewritten { successors, sources } = tape.graph.prepare(&nodes);
    tape.origins.resize(successors.len(), None);
    sources.iter().for_each(|source| tape.origins.push(tape.origins[source.index()]));
    let nodes: Vec<NodeId> = nodes.iter().map(|node| successors[node.index()]).collect();
    let results = tape.results.iter().map(|result| successors[result.index()]);
    tape.graph.declare_results(results.chain(nodes.iter().copied()));
    tape.graph.set_labels(tape.origins.iter().map(|origin| origin.map(Origin::label)));
    tape.graph.finish();
    Ok(Traced {
        follows,
        takes_key: tape.keys.reads_call,
        outputs: nodes,
        dtypes: outputs.iter().map(|&output| tape.step(output).dtype).collect(),
        graph: tape.graph,
        origins: tape.origins,
    })
}

fn declare(inputs: &[Input]) -> Result<Vec<Expr>> {
    let (mut tensors, mut scalars) = (0, 0);
    let mut declared = Vec::with_capacity(inputs.len());
    for (position, input) in inputs.iter().enumerate() {
        declared.push(Expr::from(match input {
            Input::Tensor { dtype, shape, outer_axis } => {
                let shape = Extent::declared(shape, *outer_axis);
                check_shape(&shape).map_err(|error| error.about(format!("input {position}")))?;
                tensors += 1;
                Var::input(tensors - 1, dtype.to_ir(), &shape)
            }
            Input::Scalar(dtype) => {
                scalars += 1;
                Var::leaf(|graph| graph.param(scalars - 1, dtype.to_ir())).into_number()
            }
        }));
    }
    tape::with(|tape| tape.keys.source = KeySource::Call(scalars));
    Ok(declared)
}
