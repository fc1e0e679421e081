//! A function traced for one [`Signature`], with a plan for each placement of its tensors in memory.

mod history;
mod placement;
mod signature;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use history::History;
use hotfuse_ir::DType;
use hotfuse_ir::graph::{Graph, NodeId, Preconditions};
use hotfuse_ir::problem::{Output, Overlap, Problem};
use placement::Oddity;
pub(crate) use placement::Placement;
pub(crate) use signature::Key;
pub use signature::{Operand, Signature};

use crate::plan::CompiledPlan;
use crate::sync::{Lock, Once, Turn};
use crate::{Error, Geometry, Result};

/// How many placements besides the first keep their plans.
const OTHER_PLACEMENTS: usize = 16;

/// What tracing gives.
pub struct Traced {
    /// The program.
    pub graph: Graph,
    /// Each output's node.
    pub outputs: Vec<NodeId>,
    /// For each output, the input tensor whose order of axes it takes.
    pub follows: Vec<Option<usize>>,
}

/// A program with the geometry of all its tensors: everything about a call but addresses and scalars.
pub struct Shaped {
    /// The program, with aligned tensors that do not overlap.
    pub problem: Problem,
    /// The tensors among the inputs.
    pub inputs: Vec<Geometry>,
    /// The dtypes of the scalars among them.
    pub scalars: Vec<DType>,
    /// What must hold of the scalars' values.
    pub preconditions: Preconditions,
    /// The outputs.
    pub outputs: Vec<Geometry>,
}

impl Shaped {
    /// Checks the outputs that the caller supplies, and lays out the others.
    pub fn new(signature: &Signature<'_>, traced: Traced) -> Result<Self> {
        let (mut inputs, mut scalars) = (Vec::new(), Vec::new());
        for operand in signature.inputs {
            match *operand {
                Operand::Tensor(geometry) => inputs.push(geometry.clone()),
                Operand::Scalar(dtype) => scalars.push(dtype),
            }
        }
        if signature.outputs.len() > traced.outputs.len() {
            let (supplied, made) = (signature.outputs.len(), traced.outputs.len());
            return Err(Error::Argument(format!(
                "{supplied} outputs were supplied, but the function has {made}"
            )));
        }
        let mut outputs = Vec::new();
        for (index, (&node, follows)) in traced.outputs.iter().zip(&traced.follows).enumerate() {
            let dtype = traced.graph[node].dtype;
            let shape: Vec<usize> = traced.graph[node].shape.iter().map(|&extent| extent as usize).collect();
            let model =
                follows.map(|input| &inputs[input]).filter(|input| input.shape().len() == shape.len());
            outputs.push(match (signature.outputs.get(index).copied().flatten(), model) {
                (Some(supplied), _) => check_output(index, supplied, dtype, &shape)?,
                (None, Some(model)) => Geometry::in_order(dtype, &shape, model.axis_order().into_iter())?,
                (None, None) => Geometry::dense(dtype, &shape)?,
            });
        }
        let output = |(node, geometry): (_, &Geometry)| Output {
            node,
            layout: geometry.layout(),
            overlap: Overlap::None,
        };
        let mut problem = Problem {
            inputs: inputs.iter().map(Geometry::layout).collect(),
            outputs: traced.outputs.into_iter().zip(&outputs).map(output).collect(),
            graph: traced.graph,
        };
        Ok(Self { preconditions: Preconditions::of(&mut problem.graph), problem, inputs, scalars, outputs })
    }
}

fn check_output(index: usize, supplied: &Geometry, dtype: DType, shape: &[usize]) -> Result<Geometry> {
    if supplied.dtype() != dtype || supplied.shape() != shape {
        return Err(Error::Argument(format!(
            "output {index} is {dtype}{shape:?}, but {supplied} was supplied for it"
        )));
    }
    if supplied.may_overlap_itself() {
        return Err(Error::Argument(format!(
            "the elements of output {index}, {supplied}, may overlap each other"
        )));
    }
    Ok(supplied.clone())
}

/// An entry of the plan cache. Holding one keeps its kernels loaded.
pub struct Call {
    /// The program and its tensors.
    pub shaped: Shaped,
    pub(crate) history: Arc<History>,
    first: Once<Placed>,
    others: Lock<VecDeque<Arc<Placed>>>,
    planning: Turn,
}

struct Placed {
    placement: Box<[Oddity]>,
    plan: CompiledPlan,
}

impl Call {
    pub(crate) fn new(shaped: Shaped, history: Arc<History>) -> Self {
        Self { shaped, history, first: Once::new(), others: Lock::default(), planning: Turn::default() }
    }

    /// Lends the plan for a placement, which `make` gives on a miss. The first placement takes no lock.
    pub(crate) fn with_plan<R>(
        &self,
        placement: &Placement,
        make: impl FnOnce() -> Result<CompiledPlan>,
        lend: impl FnOnce(&CompiledPlan) -> Result<R>,
    ) -> Result<R> {
        let first = || self.first.get().filter(|first| *first.placement == *placement.oddities());
        let other =
            || self.others.read().iter().find(|other| *other.placement == *placement.oddities()).cloned();
        if let Some(first) = first() {
            return lend(&first.plan);
        }
        let mut found = other();
        if found.is_none() {
            let _planning = self.planning.take()?;
            found = other();
            if found.is_none() && first().is_none() {
                if self.first.get().is_some() {
                    tracing::debug!(reason = "the tensors' alignment or overlap is new", "plan cache miss");
                }
                if let Err(placed) =
                    self.first.set(Placed { placement: placement.oddities().into(), plan: make()? })
                {
                    let mut others = self.others.write();
                    others.truncate(OTHER_PLACEMENTS - 1);
                    others.push_front(Arc::new(placed));
                    found = others.front().cloned();
                }
            }
        }
        lend(&found.as_deref().or_else(first).expect("the plan was found or made").plan)
    }
}
