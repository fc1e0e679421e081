//! Finds what makes it needless to settle the collisions of a write by index: that the indices of a line are all
//! different, or that its values are equal wherever its indices are.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Graph, NodeId, Op};
use crate::index::Index;
use crate::{DType, ScalarOp};

/// The most nodes that a search visits.
const MOST_VISITS: usize = 256;
/// The most reshapes along one path, each of which may double the size of an index.
const MOST_RESHAPES: u32 = 8;

/// A node whose lines along an axis each name different positions below a bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Selection {
    axis: usize,
    pub bound: u64,
}

/// An element of a node. Variable `i` of its coordinates is axis `i` of the node at which the search began.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    node: NodeId,
    coords: Vec<Index>,
    reshapes: u32,
}

impl Place {
    fn anywhere_in(graph: &Graph, node: NodeId) -> Self {
        let coords = graph[node].shape.iter().enumerate().map(|(axis, &extent)| Index::var(axis, extent));
        Self { node, coords: coords.collect(), reshapes: 0 }
    }

    fn varies_along(&self, axis: usize) -> bool {
        self.coords.iter().any(|coord| coord.mentions(axis))
    }

    /// The same coordinates in another node.
    fn of(&self, node: NodeId) -> Self {
        Self { node, ..self.clone() }
    }

    /// The same in a node that is broadcast to this one's shape.
    fn within(&self, graph: &Graph, node: NodeId) -> Self {
        let kept = |(coord, &extent): (&Index, &u64)| if extent == 1 { 0.into() } else { coord.clone() };
        Self { node, coords: self.coords.iter().zip(&graph[node].shape).map(kept).collect(), ..*self }
    }

    /// If its node is a view, the element that it shows.
    fn behind_view(&self, graph: &Graph) -> Option<Self> {
        let node = &graph[self.node];
        let mut source = self.of(*node.operands.first()?);
        match node.op {
            Op::Broadcast => source = self.within(graph, source.node),
            Op::Permute(ref order) => {
                order.iter().zip(&self.coords).for_each(|(&axis, coord)| source.coords[axis] = coord.clone())
            }
            Op::Slice { axis, start, step } => {
                source.coords[axis] = self.coords[axis].clone() * step + start as i64
            }
            Op::Reshape if self.reshapes < MOST_RESHAPES => {
                source.coords =
                    Index::flatten(&self.coords, &node.shape).unflatten(&graph[source.node].shape);
                source.reshapes += 1;
            }
            _ => return None,
        }
        Some(source)
    }
}

impl Graph {
    /// Takes note that each line of a node along an axis has different positions from 0 up to `bound`, as a sort gives.
    pub fn declare_selection(&mut self, positions: NodeId, axis: usize, bound: u64) {
        self.selections.insert(positions, Selection { axis, bound });
    }

    /// Whether each line of some integers along an axis is a part of a line that has been
    /// [declared](Self::declare_selection). It is not empty.
    pub fn is_selection(&self, id: NodeId, axis: usize) -> bool {
        let before = |place: &Place| match self[place.node].op {
            Op::Apply(ScalarOp::Cast(DType::I32 | DType::I64)) => {
                Some(place.of(self[place.node].operands[0]))
            }
            _ => place.behind_view(self),
        };
        std::iter::successors(Some(Place::anywhere_in(self, id)), before).take(MOST_VISITS).any(|place| {
            self.selections.get(&place.node).is_some_and(|selection| {
                let mut steps = place.coords.iter().map(|coord| coord.stride(axis)).enumerate();
                steps.all(|(own, step)| step.is_some_and(|step| (step != 0) == (own == selection.axis)))
            })
        })
    }

    /// Whether a reduction or a scan may take part in a node, since the last write by index.
    fn may_be_reduced(&self, id: NodeId) -> bool {
        let mut pending = BTreeSet::from([id]);
        for _ in 0..MOST_VISITS {
            let Some(id) = pending.pop_last() else { return false };
            match self[id].op {
                Op::Reduce(..) | Op::Scan(..) => break,
                Op::Put(_) => {}
                _ => pending.extend(&self[id].operands),
            }
        }
        true
    }

    /// Whether two elements of a line of `values` along an axis are equal if the elements of all `keys` at those two positions
    /// are. All have one rank, and are broadcast. None is empty.
    pub fn follows_from(&self, values: NodeId, keys: &[NodeId], axis: usize) -> bool {
        let mut search = Search {
            graph: self,
            axis,
            seen: Default::default(),
            terms: Default::default(),
            follows: Vec::new(),
        };
        for &key in keys {
            let Some(term) = search.term(Place::anywhere_in(self, key)) else { return false };
            search.follows[term] = true;
        }
        search.term(Place::anywhere_in(self, values)).is_some_and(|term| search.follows[term])
    }
}

/// How an element is computed. Views and checks leave no trace in it, so it is the same wherever they stand.
#[derive(PartialEq, Eq, Hash)]
enum Term<'a> {
    Element(NodeId, Vec<Index>),
    /// What a gather picks from.
    Line(NodeId, Vec<Index>),
    Result(&'a Op, SmallVec<[usize; 4]>),
}

struct Search<'a> {
    graph: &'a Graph,
    axis: usize,
    seen: FxHashMap<Place, Option<usize>>,
    /// Each term's number.
    terms: FxHashMap<Term<'a>, usize>,
    /// By that, whether it follows from the keys.
    follows: Vec<bool>,
}

impl<'a> Search<'a> {
    /// The number of an element's term, unless the search has gone on too long.
    fn term(&mut self, place: Place) -> Option<usize> {
        if let Some(&term) = self.seen.get(&place) {
            return term;
        }
        if self.seen.len() >= MOST_VISITS {
            return None;
        }
        self.seen.insert(place.clone(), None);
        let (graph, varies) = (self.graph, place.varies_along(self.axis));
        let node = &graph[place.node];
        let term = match node.op {
            _ if let Some(source) = place.behind_view(graph) => self.term(source)?,
            Op::Const(_) => self.result(&node.op, SmallVec::new()),
            Op::Check(_) => self.term(place.of(node.operands[0]))?,
            Op::Apply(_) if varies => {
                let operands = node.operands.iter().map(|&operand| self.term(place.of(operand)));
                let operands = operands.collect::<Option<_>>()?;
                self.result(&node.op, operands)
            }
            Op::Gather(_) if varies => {
                let line = place.within(graph, node.operands[0]);
                // Rows that are looked up may be [reduced afterwards](super::rows), each copy in an order of its own.
                let is_shared = !line.varies_along(self.axis) && !graph.may_be_reduced(line.node);
                let line = self.number(Term::Line(line.node, line.coords), is_shared);
                let position = self.term(place.of(node.operands[1]))?;
                self.result(&node.op, [line, position].into_iter().collect())
            }
            _ => self.number(Term::Element(place.node, place.coords.clone()), !varies),
        };
        self.seen.insert(place, Some(term));
        Some(term)
    }

    fn result(&mut self, op: &'a Op, operands: SmallVec<[usize; 4]>) -> usize {
        let follows = operands.iter().all(|&operand| self.follows[operand]);
        self.number(Term::Result(op, operands), follows)
    }

    fn number(&mut self, term: Term<'a>, follows: bool) -> usize {
        *self.terms.entry(term).or_insert_with(|| {
            self.follows.push(follows);
            self.follows.len() - 1
        })
    }
}
