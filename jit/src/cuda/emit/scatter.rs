//! Writes at positions from data.

use hotfuse_ir::graph::Collisions;
use hotfuse_ir::loops::{Address, Scatter, Scope, Store};
use hotfuse_templates::Template;

use super::Emitter;
use super::memory::pack;
use super::scalar::{from_bits, value_type};

/// The size of the table in which a block merges integers first. At most it takes 32 KiB, which is within the shared memory
/// that every schedule leaves for all-reduces.
const SLOTS_A_THREAD: u32 = 4;
const MOST_SLOTS: u32 = 2048;

impl Emitter<'_> {
    pub(super) fn scatter(&mut self, scatter: &Scatter) {
        let &Scatter { buffer, at, value, when, collisions, .. } = scatter;
        let to = Address::of(buffer, at);
        if collisions == Collisions::Agree {
            self.store(&Store {
                to,
                values: [value][..].into(),
                when: Some(when),
                lanes: None,
                streams: false,
            });
        } else if let Collisions::Merge(op) = collisions
            && collisions.suit_any_thread(self.dtype(value))
        {
            self.include(Template::Atomic);
            let (element, index) = (value_type(self.dtype(value)), value_type(self.dtype(at)));
            let slots = (SLOTS_A_THREAD * self.program.lanes).next_power_of_two().min(MOST_SLOTS);
            self.mergers.insert(buffer, format!("Merger<{buffer}, By::{op:?}, {element}, {index}, {slots}>"));
            let [at, value, when] = [at, value, when].map(|reg| self.name(reg));
            self.out.line(format!("if ({when}) merger{buffer}.merge({at}, {value});"));
        } else {
            self.write_in_turn(scatter, &to);
        }
    }

    /// Of a warp's threads that go to one place, the last writes for all.
    fn write_in_turn(&mut self, &Scatter { at, value, when, collisions, .. }: &Scatter, to: &Address) {
        self.include(Template::Turns);
        let ((dtype, bytes), pointer) = (self.access(to), self.pointer(to));
        let (members, position, writes) = (self.last_members(), self.name(at), self.name(when));
        let peers = format!("const u32 peers = peers_at({position}, {writes}{members});");
        self.out.open_block();
        self.out.line(peers);
        let words = if let Collisions::Merge(op) = collisions {
            let (ty, merged) =
                (value_type(dtype), self.operation(op, dtype, &["total".into(), "next".into()]));
            let bits = if bytes == 8 { "join(there.word[0], there.word[1])" } else { "there.word[0]" };
            self.out.line(format_args!(
                "const Run<{bytes}> there = load<{bytes}>({pointer}, is_last_of(peers));"
            ));
            self.out.line(format_args!("{ty} total = {};", from_bits(dtype, bits)));
            self.out.open(format_args!("for (u32 left = peers; voting(left{members}); left &= left - 1)"));
            self.out.line(format!("const {ty} next = from_first({}, left{members});", self.name(value)));
            self.out.line(format_args!("if (left) total = {merged};"));
            self.out.close();
            pack(dtype, &["total"])
        } else {
            self.word(dtype, &[value])
        };
        self.out.line(format_args!("store<{bytes}>({pointer}, {{{{{words}}}}}, is_last_of(peers));"));
        self.barrier(Scope::Warp);
        self.out.close();
    }
}
