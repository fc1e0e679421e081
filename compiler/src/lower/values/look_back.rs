//! Finds the state of the earlier blocks along a line, by going up the tree of its mailbox.

use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::reduction::{self, Combiner, State};

use super::scanner::{Along, Scanner};
use super::warps::total_of_lanes;
use crate::lower::letters::{self, Letter};
use crate::lower::mailbox::Mailbox;
use crate::lower::site::Site;
use crate::lower::space::Position;

/// The lines of one scan, in a block that shares them.
pub(super) struct LookBack<'a> {
    pub mailbox: Mailbox,
    pub scan: ValueId,
    pub combiner: &'static dyn Combiner,
    pub identity: &'a State,
    pub lines: &'a [Position],
    pub along: &'a Along,
    /// The block's place along them.
    pub block: Index,
}

impl LookBack<'_> {
    /// The block's group at a level, and the totals before its own in that.
    fn place(&self, level: u32) -> (Index, Index) {
        let tree = self.mailbox.tree;
        self.block.div_mod(tree.span(level) as i64).0.div_mod(tree.radix as i64)
    }

    /// Posts each line's total at a level, if this block is the last behind it.
    pub fn post(&self, site: &mut Site, level: u32, totals: &[State]) {
        let (tree, (group, elders)) = (self.mailbox.tree, self.place(level));
        let (span, (reader, turn)) = (tree.span(level) as i64, elders.div_mod(tree.polls as i64));
        let is_last = Mask::from_iter([
            Condition::less(self.along.lane.clone(), 1.into()),
            Condition::non_negative(self.block.div_mod(span).1 + (1 - span)),
        ]);
        let own = tree.place(level, group, turn, reader);
        let letter = |&line| Letter { line, place: own.clone(), when: is_last.clone() };
        letters::post(site, self.mailbox, self.scan, &Vec::from_iter(self.lines.iter().map(letter)), totals);
    }

    /// For each line, the state of the earlier blocks, once this one has posted its totals at the first level.
    pub fn earlier(&self, site: &mut Site, mut totals: Vec<State>) -> Vec<Option<State>> {
        let (&Self { mailbox, combiner, along, .. }, tree) = (self, self.mailbox.tree);
        let (mut earlier, threads) = (vec![None; self.lines.len()], site.map.schedule.lanes());
        for level in 0..tree.levels {
            if level > 0 {
                self.post(site, level, &totals);
            }
            let (group, elders) = self.place(level);
            let letter = |line, turn: i64| Letter {
                line,
                place: tree.place(level, group.clone(), turn.into(), along.lane.clone()),
                when: Condition::less(along.lane.clone() * tree.polls as i64 + turn, elders.clone()).into(),
            };
            let wanted = self
                .lines
                .iter()
                .flat_map(|&line| (0..tree.polls as i64).map(move |turn| letter(line, turn)));
            let polled = letters::poll(site, mailbox, self.scan, &Vec::from_iter(wanted), self.identity);
            let polled = Vec::from_iter(polled.chunks(tree.polls as usize).map(Vec::from));
            let polled = reduction::merge(combiner, site.code, &polled);
            let mut scanner = Scanner { code: site.code, combiner, identity: self.identity.clone() };
            let groups = total_of_lanes(&mut scanner, polled, along, threads);
            for (group, (total, earlier)) in groups.iter().zip(totals.iter_mut().zip(&mut earlier)) {
                *earlier = scanner.join(Some(group), earlier.as_ref());
                *total =
                    reduction::merge(combiner, scanner.code, &[vec![group.clone(), total.clone()]]).remove(0);
            }
        }
        earlier
    }
}
