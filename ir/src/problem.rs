//! What a plan is made for: a graph, and where its inputs and outputs lie in memory.

use std::fmt;

use smallvec::SmallVec;

use crate::graph::{Graph, NodeId, Op};
use crate::size::Outer;

/// The distance in elements between neighbours along each axis. It may be zero or negative.
pub type Strides = SmallVec<[i64; 6]>;

/// A graph with the memory layout of one call.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The program.
    pub graph: Graph,
    /// The layout of each [`Op::Input`], by its number.
    pub inputs: Vec<Layout>,
    /// What to store. Two outputs may be one node, and an output may be an input.
    pub outputs: Vec<Output>,
}

impl Problem {
    /// The same problem with another outer size, or other bounds on it. No stride may depend on that size.
    pub fn resized(&self, outer: Outer) -> Self {
        Self { graph: self.graph.resized(outer), inputs: self.inputs.clone(), outputs: self.outputs.clone() }
    }
}

/// The nodes that some output needs, and then the outputs.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let live = self.graph.live(self.outputs.iter().map(|output| output.node));
        for id in self.graph.ids().filter(|id| live[id.index()]) {
            write!(f, "{id}: {}", self.graph[id])?;
            match self.graph[id].op {
                Op::Input(number) => writeln!(f, ", {}", self.inputs[number])?,
                _ => writeln!(f)?,
            }
        }
        self.outputs.iter().enumerate().try_for_each(|(number, Output { node, layout, overlap })| {
            write!(f, "output{number} = {node}, {layout}")?;
            match overlap {
                Overlap::None => writeln!(f),
                Overlap::Input(input) => writeln!(f, ", in place of input{input}"),
                Overlap::Other => writeln!(f, ", overlapping an input"),
            }
        })
    }
}

/// Where a tensor's elements lie, relative to the one whose coordinates are all zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The strides.
    pub strides: Strides,
    /// That element's address modulo [`Target::alignment`](crate::target::Target::alignment). It is a
    /// multiple of the element's size.
    pub misalignment: u32,
}

impl Layout {
    /// Aligned and row-major.
    pub fn dense(shape: &[u64]) -> Self {
        Self::in_order(shape, 0..shape.len())
    }

    /// Aligned and dense, with the axes in this order from the outermost to the innermost.
    pub fn in_order(shape: &[u64], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Strides::from_elem(0, shape.len());
        let mut stride = 1_i64;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1) as i64);
        }
        Self { strides, misalignment: 0 }
    }

    /// The offsets of the lowest element and just past the highest, for a shape that is not empty.
    /// Kernels may read anything between them, gaps included.
    pub fn span(&self, shape: &[u64]) -> std::ops::Range<i64> {
        let reaches =
            || shape.iter().zip(&self.strides).map(|(&extent, stride)| (extent as i64 - 1) * stride);
        reaches().map(|reach| reach.min(0)).sum()..reaches().map(|reach| reach.max(0)).sum::<i64>() + 1
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "strides {:?}", self.strides)?;
        match self.misalignment {
            0 => Ok(()),
            bytes => write!(f, ", misaligned by {bytes} bytes"),
        }
    }
}

/// One result of a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    /// The value.
    pub node: NodeId,
    /// Where it goes. No two of its elements share an address, nor one with another output.
    pub layout: Layout,
    /// Whether inputs lie there too.
    pub overlap: Overlap,
}

/// How an output's memory relates to that of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    /// It touches none.
    None,
    /// It is exactly this input (address, dtype, shape and strides), and touches no other.
    Input(usize),
    /// Anything else. The result waits in scratch memory until every input has been read.
    Other,
}
