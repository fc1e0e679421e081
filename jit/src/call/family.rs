//! What the calls of a function share when they differ only in their outer size: a trace, and its plans.

use std::collections::VecDeque;
use std::sync::Arc;

use hotfuse_ir::size::Outer;

use super::Program;
use super::placement::{Oddity, Placement};
use crate::Result;
use crate::plan::CompiledPlan;
use crate::sync::{Lock, Turn};

/// How many traces a family keeps. A comparison of the outer size with a constant may split its range, but few do.
const MOST_TRACES: usize = 8;
/// How many plans a trace keeps, for different placements and parts of its range.
const MOST_PLANS: usize = 32;

/// The traces for signatures that are equal but for an outer size within one power of two.
#[derive(Default)]
pub(crate) struct Family(Lock<VecDeque<Arc<Shared>>>);

/// A trace that holds for more than one size, and the plans that do.
pub(crate) struct Shared {
    pub program: Arc<Program>,
    plans: Lock<VecDeque<Ranged>>,
    planning: Turn,
}

struct Ranged {
    placement: Box<[Oddity]>,
    sizes: Outer,
    plan: CompiledPlan,
}

impl Family {
    /// The trace that holds for a size.
    pub fn find(&self, size: u64) -> Option<Arc<Shared>> {
        self.0.read().iter().find(|it| it.program.traced.graph.outer.range().contains(&size)).cloned()
    }

    /// Adds a trace, unless the same one was made at another size.
    pub fn admit(&self, program: &Arc<Program>) -> Arc<Shared> {
        let (mut traces, new) = (self.0.write(), &program.traced);
        let twin = traces.iter().find(|it| {
            let old = &it.program.traced;
            (&old.outputs, &old.follows) == (&new.outputs, &new.follows) && old.graph.resizes_to(&new.graph)
        });
        twin.cloned().unwrap_or_else(|| {
            let shared =
                Shared { program: program.clone(), plans: Lock::default(), planning: Turn::default() };
            traces.truncate(MOST_TRACES - 1);
            traces.push_front(Arc::new(shared));
            traces[0].clone()
        })
    }
}

impl Shared {
    /// The launches for a placement and a size. On a miss, `make` gives a plan and the sizes that it holds for.
    pub fn plan(
        &self,
        placement: &Placement,
        size: u64,
        make: impl FnOnce() -> Result<(CompiledPlan, Outer)>,
    ) -> Result<CompiledPlan> {
        let serves = |it: &&Ranged| it.sizes.admits(size) && *it.placement == *placement.oddities();
        let find = || self.plans.read().iter().find(serves).map(|ranged| ranged.plan.at(size));
        if let Some(plan) = find() {
            return Ok(plan);
        }
        let _planning = self.planning.take()?;
        if let Some(plan) = find() {
            return Ok(plan);
        }
        let (plan, sizes) = make()?;
        let own = plan.clone();
        if !sizes.is_pinned() {
            let mut plans = self.plans.write();
            plans.truncate(MOST_PLANS - 1);
            plans.push_front(Ranged { placement: placement.oddities().into(), sizes, plan });
        }
        Ok(own)
    }
}
