//! A function traced for one [`Signature`], with a plan for each placement of its tensors in memory.

mod family;
mod history;
mod placement;
mod signature;
mod sweep;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use family::{Family, Shared};
pub(crate) use history::History;
use hotfuse_ir::DType;
use hotfuse_ir::graph::{AsSizes, Graph, NodeId, Preconditions};
use hotfuse_ir::problem::{Output, Overlap, Problem};
use placement::Oddity;
pub(crate) use placement::Placement;
pub(crate) use signature::Key;
pub use signature::{Operand, OuterSize, Signature};
pub use sweep::{Reach, for_each_meeting};

use smallvec::SmallVec;

use crate::plan::CompiledPlan;
use crate::sync::{Lock, Once, Turn};
use crate::{Error, Geometry, MAX_AXES, Result};

/// How many placements besides the first keep their plans.
const OTHER_PLACEMENTS: usize = 16;

/// What tracing gives.
pub struct Traced {
    /// The program.
    pub graph: Graph,
    /// Each output's node.
    pub outputs: Vec<NodeId>,
    /// Each output's dtype. Its node has the [carrier](DType::carrier) of that.
    pub dtypes: Vec<DType>,
    /// For each output, the input tensor whose order of axes it takes.
    pub follows: Vec<Option<usize>>,
    /// Whether its kernels are tuned even where the settings only use stored winners.
    pub wants_tuning: bool,
}

/// A trace, which holds for the outer sizes that its graph names.
pub struct Program {
    /// The graph and its outputs, at the size of the call that was traced.
    pub traced: Traced,
    /// What must hold of the scalars' values.
    pub preconditions: Preconditions,
}

/// A program with the geometry of all its tensors: everything about a call but addresses and scalars.
pub struct Shaped {
    /// The trace, which may have been made at another outer size.
    pub program: Arc<Program>,
    /// The outer size.
    pub size: u64,
    /// The tensors among the inputs.
    pub inputs: Vec<Geometry>,
    /// The dtypes of the scalars among them.
    pub scalars: Vec<DType>,
    /// The outputs.
    pub outputs: Vec<Geometry>,
}

impl Shaped {
    /// The call that has just been traced.
    pub fn new(signature: &Signature<'_>, mut traced: Traced) -> Result<Self> {
        let ((inputs, scalars), size) = (signature.split_inputs(), traced.graph.outer.value());
        let outputs = lay_out(signature, &inputs, &traced, size)?;
        // A plan has its strides compiled in, so none may depend on the size.
        let keeps_strides = |(&node, output): (&NodeId, &Geometry)| {
            traced.graph[node].outer_axis.is_none_or(|axis| output.leading_axis() == Some(axis))
        };
        if !traced.outputs.iter().zip(&outputs).all(keeps_strides) {
            traced.graph.outer.pin();
        }
        let preconditions = Preconditions::of(&mut traced.graph);
        Ok(Self { program: Arc::new(Program { traced, preconditions }), size, inputs, scalars, outputs })
    }

    /// A call of the program's family, with a size that it holds for.
    pub(crate) fn resized(signature: &Signature<'_>, program: Arc<Program>, size: u64) -> Result<Self> {
        let (inputs, scalars) = signature.split_inputs();
        let outputs = lay_out(signature, &inputs, &program.traced, size)?;
        Ok(Self { program, size, inputs, scalars, outputs })
    }

    /// What to plan, with aligned tensors and each output over the input tensor that `in_place` names.
    pub fn problem_in_place(&self, in_place: &[Option<usize>]) -> Problem {
        let mut placement = Placement::default();
        placement.expect(self, in_place);
        placement.problem(self)
    }

    /// What to plan, with aligned tensors that do not overlap.
    pub fn problem(&self) -> Problem {
        let Traced { graph, outputs, .. } = &self.program.traced;
        let output = |(&node, geometry): (_, &Geometry)| Output {
            node,
            layout: geometry.layout(),
            overlap: Overlap::None,
        };
        Problem {
            graph: graph.resized(graph.outer.at(self.size)),
            inputs: self.inputs.iter().map(Geometry::layout).collect(),
            outputs: outputs.iter().zip(&self.outputs).map(output).collect(),
        }
    }
}

/// Checks the outputs that the caller supplies, and lays out the others.
fn lay_out(
    signature: &Signature<'_>,
    inputs: &[Geometry],
    traced: &Traced,
    size: u64,
) -> Result<Vec<Geometry>> {
    if signature.outputs.len() > traced.outputs.len() {
        let (supplied, made) = (signature.outputs.len(), traced.outputs.len());
        return Err(Error::Argument(format!(
            "{supplied} outputs were supplied, but the function has {made}"
        )));
    }
    let mut outputs = Vec::with_capacity(traced.outputs.len());
    for (index, (&node, follows)) in traced.outputs.iter().zip(&traced.follows).enumerate() {
        let (dtype, sizes) = (traced.dtypes[index], traced.graph[node].sizes());
        let shape: SmallVec<[usize; MAX_AXES]> =
            sizes.iter().map(|&extent| traced.graph.outer.resize(extent, size) as usize).collect();
        let model = follows.map(|input| &inputs[input]).filter(|input| input.shape().len() == shape.len());
        outputs.push(match (signature.outputs.get(index).copied().flatten(), model) {
            (Some(supplied), _) => check_output(index, supplied, dtype, &shape)?,
            (None, Some(model)) => Geometry::in_order(dtype, &shape, model.axis_order().into_iter())?,
            (None, None) => Geometry::dense(dtype, &shape)?,
        });
    }
    Ok(outputs)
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
    /// What it has in common with calls of other outer sizes.
    pub(crate) shared: Option<Arc<Shared>>,
    first: Once<Placed>,
    others: Lock<VecDeque<Arc<Placed>>>,
    planning: Turn,
}

struct Placed {
    placement: Box<[Oddity]>,
    plan: CompiledPlan,
}

impl Call {
    pub(crate) fn new(shaped: Shaped, history: Arc<History>, shared: Option<Arc<Shared>>) -> Self {
        Self {
            shaped,
            history,
            shared,
            first: Once::new(),
            others: Lock::default(),
            planning: Turn::default(),
        }
    }

    /// Lends the plan for a placement, which `make` gives on a miss. The first placement takes no lock.
    #[inline]
    pub(crate) fn with_plan<R>(
        &self,
        placement: &Placement,
        make: impl FnOnce() -> Result<CompiledPlan>,
        lend: impl FnOnce(&CompiledPlan) -> Result<R>,
    ) -> Result<R> {
        match self.first_if(placement) {
            Some(first) => lend(&first.plan),
            None => self.with_other_plan(placement, make, lend),
        }
    }

    #[inline]
    fn first_if(&self, placement: &Placement) -> Option<&Placed> {
        self.first.get().filter(|first| *first.placement == *placement.oddities())
    }

    #[inline(never)]
    fn with_other_plan<R>(
        &self,
        placement: &Placement,
        make: impl FnOnce() -> Result<CompiledPlan>,
        lend: impl FnOnce(&CompiledPlan) -> Result<R>,
    ) -> Result<R> {
        let first = || self.first_if(placement);
        let other =
            || self.others.read().iter().find(|other| *other.placement == *placement.oddities()).cloned();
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
