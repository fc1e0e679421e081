//! Makes a job of a list a problem of its own, whose inputs and outputs include the numbers that pass between jobs.

use std::ops::Range;

use hotfuse_ir::DType;
use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::problem::{Layout, Output, Overlap, Problem};
use rustc_hash::FxHashMap;

use super::jobs::Job;

/// Where those numbers lie, at the start of scratch memory. Those of one dtype and one turn are an array, so that the hub
/// reaches any number of totals through one pointer. A value of many elements is an array by itself.
pub(super) struct Numbers {
    /// The array of each number, by its turn and its node, and its position there.
    places: FxHashMap<(u32, NodeId), (usize, u64)>,
    arrays: Vec<Array>,
    pub bytes: u64,
}

struct Array {
    dtype: DType,
    len: u64,
    offset: u64,
}

impl Numbers {
    /// The hub's come first, in the order in which it takes them. A stack of totals is then a slice.
    pub fn lay_out(graph: &Graph, jobs: &[Job]) -> Self {
        let (mut places, mut arrays) = (FxHashMap::default(), Vec::<Array>::new());
        let mut of_numbers = FxHashMap::default();
        let (hub, members): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.site.member.is_none());
        for &(turn, id) in hub.into_iter().chain(members).flat_map(|job| &job.imports) {
            places.entry((turn, id)).or_insert_with(|| {
                let (dtype, len) = (graph[id].dtype, graph[id].len());
                let mut add = || {
                    arrays.push(Array { dtype, len: 0, offset: 0 });
                    arrays.len() - 1
                };
                let array =
                    if len == 1 { *of_numbers.entry((turn, dtype)).or_insert_with(add) } else { add() };
                arrays[array].len += len;
                (array, arrays[array].len - len)
            });
        }
        let mut bytes = 0_u64;
        for array in &mut arrays {
            array.offset = bytes;
            bytes =
                (array.len * array.dtype.bytes()).next_multiple_of(SCRATCH_ALIGNMENT).saturating_add(bytes);
        }
        Self { places, arrays, bytes }
    }

    fn slot(&self, turn: u32, id: NodeId) -> Slot {
        let (array, position) = self.places[&(turn, id)];
        let Array { offset, dtype, .. } = self.arrays[array];
        Slot::Scratch(offset.saturating_add(position * dtype.bytes()))
    }
}

/// What stands for a node of the whole graph.
#[derive(Clone)]
enum Copied {
    Node(NodeId),
    /// These positions of an array of numbers. They become a node only if something computes with them.
    Stretch(usize, Range<u64>),
}

/// A job as a problem.
pub(super) struct Extract {
    pub problem: Problem,
    /// Where each of its inputs and outputs is in the whole call.
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    /// The node of the whole graph that each of its own is a copy of.
    origins: FxHashMap<NodeId, NodeId>,
}

impl Extract {
    pub fn of(whole: &Problem, job: &Job, numbers: &Numbers) -> Self {
        let (graph, mut copies) = (&whole.graph, FxHashMap::default());
        let mut own = Self {
            problem: Problem { graph: Graph::default(), inputs: Vec::new(), outputs: Vec::new() },
            inputs: Vec::new(),
            outputs: Vec::new(),
            origins: FxHashMap::default(),
        };
        for &(turn, id) in &job.imports {
            // A member takes a pointer to each number, so that its code does not depend on which member it is.
            let copy = if job.site.member.is_some() {
                let (dtype, shape) = (graph[id].dtype, &graph[id].shape);
                Copied::Node(own.input(numbers.slot(turn, id), dtype, shape, Layout::dense(shape)))
            } else {
                let (array, position) = numbers.places[&(turn, id)];
                Copied::Stretch(array, position..position + graph[id].len())
            };
            copies.insert(id, copy);
        }
        for &id in &job.nodes {
            let node = &graph[id];
            let copy = if let Op::Input(number) = node.op {
                Copied::Node(own.input(
                    Slot::Input(number),
                    node.dtype,
                    &node.shape,
                    whole.inputs[number].clone(),
                ))
            } else if let Some(stretch) = joined(graph, id, &copies) {
                stretch
            } else {
                let operands =
                    node.operands.iter().map(|&it| own.node(&copies[&it], &graph[it].shape, numbers));
                let operands: Vec<_> = operands.collect();
                Copied::Node(own.problem.graph.copy(graph, id, &operands))
            };
            if let Copied::Node(copy) = copy {
                own.origins.insert(copy, id);
            }
            copies.insert(id, copy);
        }
        let outputs = job.outputs.iter().map(|&number| (Slot::Output(number), whole.outputs[number].clone()));
        let exports = job.exports.iter().map(|&node| {
            let output = Output { node, layout: Layout::dense(&graph[node].shape), overlap: Overlap::None };
            (numbers.slot(job.site.turn, node), output)
        });
        for (slot, Output { node, layout, overlap }) in outputs.chain(exports) {
            let node = own.node(&copies[&node], &graph[node].shape, numbers);
            let is_under = |slot: &Slot| matches!(*slot, Slot::Input(it) if overlap == Overlap::Input(it));
            let overlap = own.inputs.iter().position(is_under).map_or(Overlap::None, Overlap::Input);
            own.problem.outputs.push(Output { node, layout, overlap });
            own.outputs.push(slot);
        }
        own
    }

    /// Where a piece of its memory is in the whole call, if its own scratch memory starts at `scratch`.
    pub fn slot(&self, own: Slot, scratch: u64) -> Slot {
        match own {
            Slot::Input(number) => self.inputs[number],
            Slot::Output(number) => self.outputs[number],
            Slot::Scratch(offset) => Slot::Scratch(scratch.saturating_add(offset)),
            Slot::Faults => own,
        }
    }

    /// The node of the whole graph that one of its own is a copy of.
    pub fn origin(&self, own: NodeId) -> Option<NodeId> {
        self.origins.get(&own).copied()
    }

    fn input(&mut self, slot: Slot, dtype: DType, shape: &[u64], layout: Layout) -> NodeId {
        let number = self.inputs.iter().position(|&other| other == slot).unwrap_or_else(|| {
            self.inputs.push(slot);
            self.problem.inputs.push(layout);
            self.inputs.len() - 1
        });
        self.problem.graph.input(number, dtype, shape)
    }

    fn node(&mut self, copy: &Copied, shape: &[u64], numbers: &Numbers) -> NodeId {
        match copy {
            Copied::Node(id) => *id,
            Copied::Stretch(array, Range { start, end }) => {
                let Array { dtype, len, offset, .. } = numbers.arrays[*array];
                let all = self.input(Slot::Scratch(offset), dtype, &[len], Layout::dense(&[len]));
                let stretch = self.problem.graph.slice(all, 0, *start, 1, end - start);
                self.problem.graph.reshape(stretch, shape)
            }
        }
    }
}

/// The stretch that a node is, if it only puts stretches one after another as they lie.
fn joined(graph: &Graph, id: NodeId, copies: &FxHashMap<NodeId, Copied>) -> Option<Copied> {
    let node = &graph[id];
    let keeps_order = match node.op {
        Op::Concat(axis) => node.shape[..axis].iter().all(|&extent| extent == 1),
        _ => node.op == Op::Reshape,
    };
    let Copied::Stretch(array, first) = &copies[node.operands.first().filter(|_| keeps_order)?] else {
        return None;
    };
    let end = node.operands[1..].iter().try_fold(first.end, |end, operand| match &copies[operand] {
        Copied::Stretch(other, next) if other == array && next.start == end => Some(next.end),
        _ => None,
    })?;
    Some(Copied::Stretch(*array, first.start..end))
}
