//! Takes kernels out of a larger one, which pass values to each other through memory.

use hotfuse_ir::DType;
use hotfuse_ir::index::{Atom, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Buffer, Builder, Kernel, Load, Store, Value, ValueId};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use rustc_hash::FxHashMap;

use crate::canonical::canonicalize;

/// A kernel that gains values and buffers. Its own values keep their ids.
pub(super) struct Draft(pub Builder);

impl Draft {
    pub fn of(kernel: &Kernel) -> Self {
        Self(Builder::resume(kernel.clone()))
    }

    /// A store of a value into new scratch memory, which has these axes from the outermost.
    pub fn scratch(&mut self, value: ValueId, axes: impl IntoIterator<Item = usize>) -> Store {
        let kernel = &self.0.kernel;
        let mut axes = Vec::from_iter(axes);
        // A smaller outer size then needs less of it.
        axes.sort_by_key(|&axis| Some(axis) != kernel.outer_axis);
        let (coords, extents): (Vec<_>, Vec<_>) =
            axes.iter().map(|&axis| (Index::var(axis, kernel.axes[axis]), kernel.axes[axis])).unzip();
        let (len, dtype): (u64, DType) = (extents.iter().product(), kernel[value].dtype);
        let grows = axes.first().is_some_and(|&axis| Some(axis) == kernel.outer_axis);
        let growth = if grows { (len / kernel.outer.value()) as i64 } else { 0 };
        Store::new(self.buffer(dtype, len, growth), Index::flatten(&coords, &extents), value)
    }

    /// The number of a new buffer in scratch memory.
    pub fn buffer(&mut self, dtype: DType, len: u64, growth: i64) -> usize {
        let kernel = &mut self.0.kernel;
        kernel.buffers.push(Buffer {
            slot: Slot::Scratch(kernel.free_scratch),
            dtype,
            span: 0..len as i64,
            growth,
            misalignment: 0,
            written: false,
        });
        kernel.free_scratch += (len * dtype.bytes()).next_multiple_of(SCRATCH_ALIGNMENT);
        kernel.buffers.len() - 1
    }

    /// Reads what a store of an earlier kernel has written.
    pub fn load(&mut self, store: &Store) -> ValueId {
        let (buffer, at) = (store.buffer, store.at.clone());
        let load = Load { buffer, at, valid: Mask::default(), needed: Mask::default() };
        self.0.add(Value::Load(load), self.0.kernel.buffers[buffer].dtype)
    }

    /// The kernel that makes these stores, with some values in the place of others, unless there is no store.
    pub fn kernel(
        &self,
        stores: &[Store],
        instead: &FxHashMap<ValueId, ValueId>,
        row: AxisSet,
    ) -> Option<Kernel> {
        let whole = &self.0.kernel;
        let (mut builder, mut ids) =
            (Builder::new(Kernel { row, ..whole.clone() }), Vec::from_iter(whole.ids()));
        // The stand-ins are later values, and are computed from none that has one.
        let standing = whole.reachable(instead.values().copied(), |_| false);
        let first = whole.ids().filter(|id| standing[id.index()]);
        for id in first.chain(whole.ids().filter(|id| !standing[id.index()])) {
            ids[id.index()] = match instead.get(&id) {
                Some(other) => ids[other.index()],
                None => {
                    let same = |var| Atom::Var(var).into();
                    let value = whole[id].value.rewritten(&same, &|old| ids[old.index()], &whole.axes);
                    builder.add(value, whole[id].dtype)
                }
            };
        }
        let mut kernel = builder.kernel;
        kernel.stores.extend(stores.iter().map(|it| Store { value: ids[it.value.index()], ..it.clone() }));
        for (number, buffer) in kernel.buffers.iter_mut().enumerate() {
            buffer.written = stores.iter().any(|store| store.buffer == number);
        }
        (!stores.is_empty()).then(|| canonicalize(kernel))
    }
}

/// Whether a kernel both reads and writes a buffer.
pub(super) fn is_updated(kernel: &Kernel, buffer: usize) -> bool {
    kernel.loads().any(|(_, load)| load.buffer == buffer) && kernel.buffers[buffer].written
}

/// Whether a load reads an element that exists at every point, at an address that is a plain sum of the axes.
pub(super) fn is_plain(kernel: &Kernel, load: &Load) -> bool {
    load.valid.is_always()
        && load.at.linear().count() == load.at.terms().len()
        && !is_updated(kernel, load.buffer)
}
