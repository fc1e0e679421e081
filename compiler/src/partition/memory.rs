//! Decides where each stored value lives, and binds the groups' kernels to that memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hotfuse_ir::Scalar;
use hotfuse_ir::graph::{NodeId, Op, Put};
use hotfuse_ir::index::{Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Buffer, Builder, Kernel, Load, Store, Value};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::problem::{Layout, Overlap, Problem};
use rustc_hash::FxHashMap;

use super::departures::{Crossroads, Departure};
use super::group::{Group, Member, Read};
use super::heirs::Heirs;
use super::indexer::{Indexer, Written};
use super::outer::{self, Pinned};
use super::stages::Stages;

pub(super) struct Memory<'a> {
    problem: &'a Problem,
    stages: &'a Stages,
    /// Where each stage is stored. Readers use the first place.
    places: FxHashMap<NodeId, Vec<(Slot, Layout)>>,
    /// The outputs that wait in scratch memory until the end.
    delayed: Vec<usize>,
    /// For each group, where the scratch memory that it leaves alone begins.
    free_scratch: Vec<u64>,
    /// The stages that a later group reads.
    pub passed: Vec<NodeId>,
}

/// What a copy takes its elements from.
enum Source<'a> {
    Fill(Scalar),
    Memory(Slot, &'a Layout),
}

impl<'a> Memory<'a> {
    pub fn assign(
        problem: &'a Problem,
        stages: &'a Stages,
        groups: &[Group],
        crossroads: &Crossroads,
    ) -> Self {
        let graph = &problem.graph;
        let (mut born, mut last_read, mut inputs) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        for (turn, group) in groups.iter().enumerate() {
            born.extend(group.members.iter().map(|member| (member.node, turn)));
            for read in &group.reads {
                last_read.insert(read.source, turn);
                if let Op::Input(number) = graph[read.source].op {
                    inputs.insert(number, read.source);
                }
            }
        }
        let mut memory = Self {
            problem,
            stages,
            places: FxHashMap::default(),
            delayed: Vec::new(),
            free_scratch: Vec::new(),
            passed: Vec::new(),
        };
        let heirs = Heirs::find(problem, groups, &last_read);
        // The last turn in which each value in scratch memory is needed.
        let mut until = FxHashMap::default();
        for (number, output) in problem.outputs.iter().enumerate() {
            let line = heirs.line(graph, output.node);
            let first = line[line.len() - 1];
            let Some(&turn) = born.get(&first) else { continue };
            let is_put = |node: NodeId| matches!(graph[node].op, Op::Put(_));
            let overwrites = |input: NodeId| match is_put(first) {
                true => heirs.base_of(first) == Some(input),
                // A kernel has one buffer for both, and either may be a half type that travels as another dtype.
                false => {
                    graph[input].dtype == graph[first].dtype && can_overwrite(&groups[turn], first, input)
                }
            };
            let direct = match output.overlap {
                // A put has one place.
                _ if is_put(output.node)
                    && problem.outputs.iter().filter(|other| other.node == output.node).count() > 1 =>
                {
                    false
                }
                Overlap::None => true,
                Overlap::Input(input) => inputs.get(&input).is_none_or(|&input| {
                    last_read[&input] < turn || last_read[&input] == turn && overwrites(input)
                }),
                Overlap::Other => false,
            };
            if direct {
                for node in line {
                    memory
                        .places
                        .entry(node)
                        .or_default()
                        .push((Slot::Output(number), output.layout.clone()));
                }
            } else {
                memory.delayed.push(number);
                until.insert(output.node, groups.len());
            }
        }

        // The first of the values that share some scratch memory takes it for all.
        let mut sharing = FxHashMap::default();
        let stages_in_turn = groups.iter().flat_map(|group| &group.members).map(|member| member.node);
        for last in stages_in_turn.filter(|&it| heirs.base_of(it).is_some()) {
            let line = heirs.line(graph, last);
            sharing.insert(line[line.len() - 1], line);
        }

        let orders = axis_orders(problem, inputs.values().copied());
        let mut scratch = Scratch::default();
        for (turn, group) in groups.iter().enumerate() {
            scratch.taken.retain(|_, (_, until)| *until >= turn);
            for node in group.members.iter().map(|member| member.node) {
                let passed = last_read
                    .get(&node)
                    .copied()
                    .filter(|&last| last > turn && !matches!(graph[node].op, Op::Input(_)));
                memory.passed.extend(passed.map(|_| node));
                let (alone, is_heir) = ([node], heirs.line(graph, node).len() > 1);
                let line = sharing.get(&node).map_or(&alone[..], Vec::as_slice);
                let needed = if line.len() > 1 { last_read.get(&line[0]).copied() } else { passed };
                let until =
                    until.get(&line[0]).copied().or(needed.filter(|_| !memory.places.contains_key(&node)));
                if let Some(until) = until.filter(|_| !is_heir) {
                    let shape = &graph[node].shape;
                    let is_kept = |order: &Vec<usize>| {
                        order.iter().filter(|&&axis| shape[axis] > 1).is_sorted()
                            || !crossroads.takes(Departure::StoreRowMajor)
                    };
                    let order = orders
                        .get(&shape.len())
                        .cloned()
                        .or_else(|| memory.order_of_source(group, node).filter(is_kept));
                    let layout = order.map_or_else(
                        || Layout::dense(shape),
                        |order| Layout::in_order(shape, order.into_iter()),
                    );
                    let slot = Slot::Scratch(scratch.take(graph[node].bytes(), until));
                    for &node in line {
                        memory.places.entry(node).or_default().insert(0, (slot, layout.clone()));
                    }
                }
            }
            memory.free_scratch.push(scratch.end());
        }
        memory
    }

    /// The order in which a stage's axes lie in the largest tensor that its group reads, if that has them all. It keeps
    /// a layout through results of a rank that no input has, such as a pool's with the axes of its taps.
    fn order_of_source(&self, group: &Group, node: NodeId) -> Option<Vec<usize>> {
        let (graph, member) = (&self.problem.graph, group.member(node)?);
        if matches!(graph[node].op, Op::Put(_)) {
            return None;
        }
        let outside = group.reads.iter().filter(|read| group.member(read.source).is_none());
        let source = outside.max_by_key(|read| graph[read.source].bytes())?.source;
        // One that is read in several orders, as when all pairs of it are compared, suggests none.
        let mut orders =
            group.reads.iter().filter(|it| it.source == source).map(|it| self.order_in(it, member));
        let first = orders.next()?;
        first.clone().filter(|_| orders.all(|other| other == first))
    }

    fn order_in(&self, read: &Read, member: &Member) -> Option<Vec<usize>> {
        let (graph, node) = (&self.problem.graph, member.node);
        let layout = match graph[read.source].op {
            Op::Input(number) => &self.problem.inputs[number],
            _ => &self.places.get(&read.source)?[0].1,
        };
        // Padding hides the source's coordinates, so they are told by the size of a step in its row-major order.
        let dense = Layout::dense(&graph[read.source].shape).strides;
        let stride = |axis: usize| {
            let steps = member.coords[axis].linear().map(|(var, _)| read.at.coefficient(var.id).abs());
            let Some(step) = steps.min().filter(|_| graph[node].shape[axis] > 1) else { return Some(0) };
            let own = (0..dense.len()).find(|&it| dense[it] <= step && graph[read.source].shape[it] > 1)?;
            Some(layout.strides[own].abs().saturating_mul(step / dense[own]))
        };
        let strides: Vec<_> = (0..graph[node].shape.len()).map(stride).collect::<Option<_>>()?;
        let mut order = Vec::from_iter(0..strides.len());
        order.sort_by_key(|&axis| Reverse(strides[axis]));
        Some(order)
    }

    /// The kernel of the group that runs in this turn.
    pub fn kernel(&self, group: &Group, turn: usize) -> Result<Kernel, Pinned> {
        let graph = &self.problem.graph;
        let outer_axis = outer::axis_of(graph, self.stages, group)?;
        let places = |node: NodeId| self.places.get(&node).into_iter().flatten();
        let mut locate = |kernel: &mut Kernel, node: NodeId, _: &[Index]| {
            let (slot, layout) = match graph[node].op {
                // An input that this kernel overwrites is reached through the output's pointer. The buffer is
                // then the output's in all things: a CPU's call observes no input's alignment.
                Op::Input(number) => {
                    let same = |slot: &Slot| matches!(slot, Slot::Output(output) if self.problem.outputs[*output].overlap == Overlap::Input(number));
                    let mut stored = group.members.iter().flat_map(|member| places(member.node));
                    let place = stored.find(|(slot, _)| same(slot)).map(|(slot, layout)| (*slot, layout));
                    place.unwrap_or((Slot::Input(number), &self.problem.inputs[number]))
                }
                _ => (self.places[&node][0].0, &self.places[&node][0].1),
            };
            (self.buffer(kernel, node, slot, layout), layout.strides.clone())
        };
        let mut indexer = Indexer::new(graph, self.stages, &group.axes, &mut locate);
        indexer.reserve(group.bulk.values);
        for member in &group.members {
            let Written { value, coords, scatter } = indexer.stage(member.node, &member.coords, member.over);
            let kernel = &mut indexer.builder.kernel;
            for (slot, layout) in places(member.node) {
                let buffer = self.buffer(kernel, member.node, *slot, layout);
                kernel.buffers[buffer].written = true;
                let long = graph[member.node].shape.iter().zip(&layout.strides);
                let strides: Vec<_> =
                    long.map(|(&extent, &stride)| if extent == 1 { 0 } else { stride }).collect();
                kernel.stores.push(Store {
                    buffer,
                    at: Index::dot(&coords, &strides),
                    value,
                    scatter: scatter.clone(),
                });
            }
        }
        let mut kernel = Kernel {
            row: group.row,
            free_scratch: self.free_scratch[turn],
            outer: graph.outer,
            outer_axis,
            ..indexer.builder.kernel
        };
        kernel.nodes.sort_unstable();
        kernel.nodes.dedup();
        Ok(kernel)
    }

    /// If a stage is a put whose memory does not hold its base yet, the kernel that brings that there.
    pub fn copy_before(&self, node: NodeId, turn: usize) -> Option<Kernel> {
        let graph = &self.problem.graph;
        let Op::Put(Put { is_blank: false, .. }) = graph[node].op else { return None };
        let (base, (slot, layout)) = (graph[node].operands[0], &self.places[&node][0]);
        let from = match graph[base].op {
            Op::Const(value) => Source::Fill(value),
            Op::Input(input) => match *slot {
                Slot::Output(output) if self.problem.outputs[output].overlap == Overlap::Input(input) => {
                    return None;
                }
                _ => Source::Memory(Slot::Input(input), &self.problem.inputs[input]),
            },
            _ if self.places[&base][0].0 == *slot => return None,
            _ => Source::Memory(self.places[&base][0].0, &self.places[&base][0].1),
        };
        Some(Kernel { nodes: vec![node], ..self.copy(node, from, (*slot, layout), self.free_scratch[turn]) })
    }

    /// The kernels that move delayed outputs to where they belong.
    pub fn final_copies(&self) -> impl Iterator<Item = (NodeId, Kernel)> {
        self.delayed.iter().map(|&number| {
            let output = &self.problem.outputs[number];
            let ((slot, layout), to) =
                (&self.places[&output.node][0], (Slot::Output(number), &output.layout));
            let free_scratch = self.free_scratch.last().copied().unwrap_or(0);
            (output.node, self.copy(output.node, Source::Memory(*slot, layout), to, free_scratch))
        })
    }

    /// A kernel that fills a place of a node.
    fn copy(&self, id: NodeId, from: Source, (slot, layout): (Slot, &Layout), free_scratch: u64) -> Kernel {
        let node = &self.problem.graph[id];
        let axes: Vec<_> = (0..node.shape.len()).filter(|&axis| node.shape[axis] > 1).collect();
        let at = |layout: &Layout| {
            let steps = axes
                .iter()
                .enumerate()
                .map(|(id, &axis)| Index::var(id, node.shape[axis]) * layout.strides[axis]);
            steps.fold(Index::default(), |at, step| at + step)
        };
        let mut builder = Builder::new(Kernel {
            axes: axes.iter().map(|&axis| node.shape[axis]).collect(),
            free_scratch,
            outer: self.problem.graph.outer,
            outer_axis: axes.iter().position(|&axis| node.outer_axis == Some(axis)),
            ..Kernel::default()
        });
        let value = match from {
            Source::Fill(value) => Value::Const(value),
            Source::Memory(slot, layout) => {
                let buffer = self.buffer(&mut builder.kernel, id, slot, layout);
                Value::Load(Load { buffer, at: at(layout), valid: Mask::default(), needed: Mask::default() })
            }
        };
        let (value, to) =
            (builder.add(value, node.dtype), self.buffer(&mut builder.kernel, id, slot, layout));
        builder.kernel.buffers[to].written = true;
        builder.kernel.stores.push(Store::new(to, at(layout), value));
        builder.kernel
    }

    fn buffer(&self, kernel: &mut Kernel, node: NodeId, slot: Slot, layout: &Layout) -> usize {
        kernel.buffers.iter().position(|buffer| buffer.slot == slot).unwrap_or_else(|| {
            let node = &self.problem.graph[node];
            let misalignment = i64::from(layout.misalignment) / node.dtype.bytes() as i64;
            kernel.buffers.push(Buffer {
                slot,
                dtype: node.dtype,
                span: layout.span(&node.shape),
                growth: outer::growth(&self.problem.graph, node, slot, layout),
                misalignment,
                written: false,
            });
            kernel.buffers.len() - 1
        })
    }
}

/// Whether each element of `input` is used only by the lane that then writes `output` over it.
fn can_overwrite(group: &Group, output: NodeId, input: NodeId) -> bool {
    group.member(output).is_some_and(|member| {
        // Where other lanes hold the same element, they may read it late, so they must have no use for it.
        let is_shared = AxisSet::of(&member.at) != group.all();
        let is_last = member.over.is_empty() && group.reads.iter().all(|read| read.source != output);
        let mut reads = group.reads.iter().filter(|read| read.source == input);
        reads.all(|read| {
            !read.through_window && read.at == member.at && (!is_shared || is_last && read.reader == output)
        })
    })
}

/// For each rank, the axis order of the largest input. Temporaries take it, so that a channels-last
/// program stays channels-last between its kernels.
fn axis_orders(problem: &Problem, inputs: impl Iterator<Item = NodeId>) -> FxHashMap<usize, Vec<usize>> {
    let mut inputs: Vec<_> = inputs.collect();
    inputs.sort_by_key(|&input| (problem.graph[input].len(), Reverse(input)));
    let orders = inputs.into_iter().filter_map(|input| {
        let Op::Input(number) = problem.graph[input].op else { return None };
        let strides = &problem.inputs[number].strides;
        let mut order: Vec<_> = (0..strides.len()).collect();
        order.sort_by_key(|&axis| Reverse(strides[axis].abs()));
        let telling = problem.graph[input]
            .shape
            .iter()
            .zip(strides)
            .all(|(&extent, &stride)| extent == 1 || stride != 0);
        telling.then_some((order.len(), order))
    });
    orders.collect()
}

/// First-fit allocation of scratch memory.
#[derive(Default)]
struct Scratch {
    /// From where each piece starts, to where it ends and the last turn that needs it.
    taken: BTreeMap<u64, (u64, usize)>,
}

impl Scratch {
    fn take(&mut self, bytes: u64, until: usize) -> u64 {
        let size = bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        let mut offset = 0;
        for (&start, &(end, _)) in &self.taken {
            if start - offset >= size {
                break;
            }
            offset = end;
        }
        self.taken.insert(offset, (offset.saturating_add(size), until));
        offset
    }

    fn end(&self) -> u64 {
        self.taken.last_key_value().map_or(0, |(_, &(end, _))| end)
    }
}
