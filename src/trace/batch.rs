//! Maps a part of a program over the leading axis of some tensors.
//!
//! That part is traced once, on stand-ins for one example. Each node that depends on a stand-in is then made again
//! with the batch's axis in front. A gradient is taken for one example too, and is mapped in the same way.

use std::rc::Rc;

use hotfuse_ir::graph::{Graph, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};

use super::grad::gradients_from;
use super::tape::{self, Tape, Var, Vars};
use super::{Shape, check_shape};
use crate::Result;
use crate::error::ensure;

/// Stand-ins are the inputs from this number on, which no call has.
const FIRST_STAND_IN: usize = usize::MAX / 2;

/// Some mapped tensors, with the stand-in for an example of each.
#[derive(Clone)]
pub(crate) struct Batch {
    count: u64,
    /// The steps before this one are outside the mapped part.
    first: Var,
    examples: Vec<Var>,
    wholes: Vec<Var>,
}

impl Batch {
    /// Begins the mapped part.
    pub fn over(wholes: &[Var]) -> Result<Self> {
        let first = tape::begin_operation("vmap")?;
        ensure!(!wholes.is_empty(), Argument, "there must be a tensor to map over");
        let mut batch = Self { count: 0, first, examples: Vec::new(), wholes: Vec::new() };
        for &whole in wholes {
            ensure!(whole.rank() > 0, Shape, "{whole} has no axis to map over");
            let count = whole.shape()[0].exact();
            ensure!(
                batch.wholes.is_empty() || count == batch.count,
                Shape,
                "{} and {whole} differ along their first axes",
                wholes[0]
            );
            batch.count = count;
            batch.add(whole);
        }
        Ok(batch)
    }

    /// The stand-ins.
    pub fn examples(&self) -> &[Var] {
        &self.examples
    }

    fn add(&mut self, whole: Var) -> Var {
        let (shape, dtype) = (whole.shape(), whole.dtype());
        let example = Var::leaf(|graph| {
            let number = FIRST_STAND_IN + graph.ids().len();
            graph.input(number, dtype.carrier(), &shape[1..])
        });
        self.examples.push(example.carrying(dtype));
        self.wholes.push(whole);
        self.examples[self.examples.len() - 1]
    }

    /// The values of each result for all the examples.
    pub fn finish(self, results: &[Var]) -> Result<Vec<Var>> {
        for result in results {
            check_shape(&[self.count.into()].into_iter().chain(result.shape()).collect::<Shape>())?;
        }
        let nodes = tape::with(|tape| self.batched(tape, results));
        let batch = Rc::new(self);
        let mapped = |(&result, node): (&Var, NodeId)| {
            let sources = tape::with(|tape| batch.sources(tape, result));
            let inputs: Vars = sources.iter().map(|&(_, outer)| outer).collect();
            let batch = batch.clone();
            let rule = move |g: Var, wanted: &FxHashSet<Var>| batch.gradients(result, g, &sources, wanted);
            tape::with(|tape| match tape.step(result).dtype {
                dtype if dtype.is_float() => tape.push(node, dtype, &inputs, Some(Rc::new(rule))),
                dtype => tape.push(node, dtype, &[], None),
            })
        };
        Ok(results.iter().zip(nodes).map(mapped).collect())
    }

    fn batched(&self, tape: &mut Tape, results: &[Var]) -> Vec<NodeId> {
        let pairs = self.examples.iter().zip(&self.wholes);
        let mut batched: FxHashMap<_, _> =
            pairs.map(|(&one, &all)| (tape.node(one), tape.node(all))).collect();
        let roots: Vec<_> = results.iter().map(|&result| tape.node(result)).collect();
        let (earliest, mut pending, mut seen) =
            (tape.node(self.examples[0]), roots.clone(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            if id > earliest && seen.insert(id) {
                pending.extend(&tape.graph[id].operands);
            }
        }
        let mut ids: Vec<_> = seen.into_iter().collect();
        ids.sort_unstable();
        for id in ids {
            if tape.graph[id].operands.iter().any(|operand| batched.contains_key(operand)) {
                let all = tape.graph.batch(id, self.count, |operand| batched.get(&operand).copied());
                tape.origins.resize(tape.graph.ids().len(), tape.origins[id.index()]);
                batched.insert(id, all);
            }
        }
        let declared: Vec<_> =
            tape.results.iter().filter_map(|result| batched.get(result).copied()).collect();
        tape.results.extend(declared);
        let whole = |id: NodeId| {
            let shape = tape.graph.in_batch(id, self.count);
            tape.graph.broadcast(batched.get(&id).copied().unwrap_or(id), &shape)
        };
        roots.into_iter().map(whole).collect()
    }

    /// Where a result's gradient leaves the mapped part: each stand-in with its tensor, and each outer value twice.
    fn sources(&self, tape: &Tape, result: Var) -> Vec<(Var, Var)> {
        let (mut pending, mut seen, mut sources) = (vec![result], FxHashSet::default(), Vec::new());
        while let Some(var) = pending.pop() {
            if !tape.step(var).dtype.is_float() || !seen.insert(var) {
                continue;
            }
            match self.examples.binary_search(&var) {
                Ok(number) => sources.push((var, self.wholes[number])),
                Err(_) if var < self.first => sources.push((var, var)),
                Err(_) => pending.extend(&tape.step(var).inputs),
            }
        }
        sources
    }

    /// That of an outer value has the batch's axis too, and is summed afterwards as any broadcast one is.
    fn gradients(
        &self,
        result: Var,
        g: Var,
        sources: &[(Var, Var)],
        wanted: &FxHashSet<Var>,
    ) -> Result<Vars> {
        let inner: Vec<_> = sources.iter().filter(|it| wanted.contains(&it.1)).map(|it| it.0).collect();
        let mut batch = self.clone();
        let seed = batch.add(g);
        let mut found = batch.finish(&gradients_from(self.first, &[(result, seed)], &inner)?)?.into_iter();
        Ok(sources
            .iter()
            .map(|it| if wanted.contains(&it.1) { found.next() } else { None }.unwrap_or(g))
            .collect())
    }
}

/// Refuses outputs that depend on a stand-in.
pub(super) fn require_whole(graph: &Graph, outputs: &[NodeId]) -> Result<()> {
    let is_stand_in = |&id: &NodeId| matches!(graph[id].op, Op::Input(FIRST_STAND_IN..));
    if graph.ids().any(|id| is_stand_in(&id)) {
        let live = graph.live(outputs.iter().copied());
        let escapes = graph.ids().filter(is_stand_in).any(|id| live[id.index()]);
        ensure!(!escapes, Argument, "an expression of one example was used outside its `vmap`");
    }
    Ok(())
}
