//! What one function has been called with: why a call misses, and when to stop compiling extents in.

use std::hash::BuildHasher;

use hotfuse_compiler::lower::Extents;
use hotfuse_ir::kernel::Kernel;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Operand, Shaped, Signature};
use crate::sync::Lock;

/// How many sets of inner extents get kernels of their own.
const SPECIALIZED: usize = 3;
/// How many combinations of dtypes and ranks are remembered. A function of many inputs has no end of them.
const MOST_CLASSES: usize = 256;

#[derive(Default)]
pub(crate) struct History {
    /// The inputs of the last miss.
    last: Lock<Option<Vec<String>>>,
    /// For each combination of dtypes and ranks, the inner extents that were compiled in.
    specialized: Lock<FxHashMap<u64, SmallVec<[u64; SPECIALIZED]>>>,
}

impl History {
    /// Traces a miss with what has changed since the last one.
    pub fn trace_miss(&self, signature: &Signature<'_>) {
        if !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        let now: Vec<String> = signature.inputs.iter().map(Operand::to_string).collect();
        let reason = match self.last.write().replace(now.clone()) {
            None => "the function's first call on this device".into(),
            Some(last) => match last.iter().zip(&now).position(|(last, now)| last != now) {
                Some(index) => format!("input {index} was {}, and is {}", last[index], now[index]),
                None if last.len() != now.len() => "the number of inputs is new".into(),
                None => "the outputs' layout is new, or the plan was evicted".into(),
            },
        };
        tracing::debug!(reason, "plan cache miss");
    }

    /// Names the dtypes and ranks of a call's inputs.
    pub fn class(shaped: &Shaped) -> u64 {
        let classes: Vec<u64> = shaped.inputs.iter().map(|input| Operand::Tensor(input).class()).collect();
        FxBuildHasher.hash_one(classes)
    }

    /// Which extents to compile in. A kernel's outermost extent is always passed, so it does not count.
    pub fn extents(&self, class: u64, kernels: &[Kernel]) -> Extents {
        let inner: Vec<&[u64]> =
            kernels.iter().map(|kernel| kernel.axes.get(1..).unwrap_or_default()).collect();
        // A collision would cost some speed and change no result.
        let inner = FxBuildHasher.hash_one(inner);
        let mut specialized = self.specialized.write();
        if specialized.len() == MOST_CLASSES && !specialized.contains_key(&class) {
            specialized.clear();
        }
        let known = specialized.entry(class).or_default();
        if !known.contains(&inner) {
            if known.len() == SPECIALIZED {
                return Extents::None;
            }
            known.push(inner);
        }
        Extents::Inner
    }
}
