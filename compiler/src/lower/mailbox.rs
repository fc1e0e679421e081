//! Lays out the scratch memory in which the blocks of a scan post their totals.

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{Buffer, Builder, Kernel, Reduce, Store, ValueId};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Capabilities;
use hotfuse_ir::{DType, Scalar};

use super::space;
use crate::look_back::{self, Tree};

/// Room for each total of each line's tree, once for each word of the states of a kernel's scans.
#[derive(Clone, Copy)]
pub(super) struct Mailbox {
    pub tree: Tree,
    /// Its number among the kernel's buffers.
    buffer: usize,
    /// The words from one line to the next, from one place to the next, and from one word of a total to the next.
    strides: [i64; 3],
}

fn words_of(kernel: &Kernel, scan: &Reduce) -> u64 {
    kernel.state_dtypes(scan).into_iter().map(look_back::words).sum()
}

impl Mailbox {
    /// Gives a kernel one, from `scratch` on, if its blocks share lines.
    pub fn add(
        kernel: &mut Kernel,
        schedule: &Schedule,
        target: &Capabilities,
        scratch: &mut u64,
    ) -> Option<Self> {
        let (blocks, _) = space::blocks_along(kernel, schedule, kernel.scanned(), target);
        let dim =
            schedule.dims.iter().position(|dim| blocks > 1 && dim.axis_set().meets(kernel.scanned()))?;
        let tree = Tree::new(blocks, schedule.dims[dim].lanes);
        let each: u64 = kernel.scans().map(|(_, scan)| words_of(kernel, scan)).sum();
        let (lines, places) =
            ((kernel.shared() - kernel.scanned()).volume(&kernel.axes), tree.places_below(tree.levels));
        // Neighbouring lanes read neighbouring words.
        let [line, place] = if schedule.innermost(kernel) == Some(dim) { [places, 1] } else { [1, lines] };
        let strides = [line, place, lines * places];
        let (slot, words) = (Slot::Scratch(*scratch), each * lines * places);
        let span = 0..words as i64;
        kernel.buffers.push(Buffer {
            slot,
            dtype: DType::I64,
            span,
            growth: 0,
            misalignment: 0,
            written: true,
        });
        *scratch += (words * DType::I64.bytes()).next_multiple_of(SCRATCH_ALIGNMENT);
        Some(Self { tree, buffer: kernel.buffers.len() - 1, strides: strides.map(|it| it as i64) })
    }

    /// The kernel that empties it.
    pub fn clearing(self, user: &Kernel) -> Kernel {
        let buffer = user.buffers[self.buffer].clone();
        let words = buffer.span.end as u64;
        let mut builder = Builder::new(Kernel {
            axes: vec![words],
            buffers: vec![buffer],
            outer: user.outer,
            ..Kernel::default()
        });
        let zero = builder.constant(Scalar::int(DType::I64, 0));
        builder.kernel.stores.push(Store::new(0, Index::var(0, words), zero));
        builder.kernel
    }

    /// The buffer, and the element of it that holds one word of a scan's total.
    pub fn locate(
        self,
        kernel: &Kernel,
        id: ValueId,
        line: Index,
        place: Index,
        word: i64,
    ) -> (&Buffer, Index) {
        let others = kernel.scans().take_while(|&(other, _)| other != id);
        let earlier: u64 = others.map(|(_, scan)| words_of(kernel, scan)).sum();
        let [lines, places, words] = self.strides;
        (&kernel.buffers[self.buffer], line * lines + place * places + (earlier as i64 + word) * words)
    }
}
