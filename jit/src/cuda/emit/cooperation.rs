//! Shared memory, shuffles, barriers, and messages between blocks.

use hotfuse_ir::loops::{Exchange, Program, Reg, Scope, Space, Stmt, WARP, Word};
use hotfuse_templates::Template;

use super::Emitter;
use super::memory::element_type;

/// The two `mbarrier`s that count what a block receives. They lie after the program's own shared memory.
const SIGNAL_BYTES: u32 = 16;

fn receives(program: &Program) -> bool {
    program.body.contains(&Stmt::Exchange(Exchange::Open))
}

/// The shared memory that a launch of the program's kernel must ask for.
pub fn shared_bytes(program: &Program) -> u32 {
    program.shared_bytes() + if receives(program) { SIGNAL_BYTES } else { 0 }
}

impl Emitter<'_> {
    pub(super) fn declare_shared(&mut self) {
        let (program, end) = (self.program, self.program.shared_bytes());
        if end == 0 {
            return;
        }
        self.include(Template::Block);
        self.out.line(format_args!("u8* const shared = shared_memory<{}>();", shared_bytes(program)));
        for (number, buffer) in program.shared.iter().enumerate() {
            let ty = element_type(buffer.dtype);
            self.out.line(format_args!("{ty}* const shared{number} = ({ty}*)(shared + {});", buffer.start));
        }
        if receives(program) {
            self.out.line(format_args!("u64* const signals = (u64*)(shared + {end});"));
        }
    }

    pub(super) fn shuffle(&mut self, reg: Reg, value: Reg, bits: u32) {
        self.include(Template::Block);
        let members = self.last_members();
        self.define(reg, "other", format!("shuffle({}, {bits}{members})", self.name(value)));
    }

    pub(super) fn barrier(&mut self, scope: Scope) {
        let (template, call) = match scope {
            Scope::Warp => (Template::Block, format!("sync_warp({});", self.members().unwrap_or_default())),
            Scope::Block => (Template::Block, "sync_block();".into()),
            Scope::Cluster => (Template::Cluster, "sync_cluster();".into()),
            Scope::Grid => (Template::Grid, "sync_grid();".into()),
        };
        self.include(template);
        self.out.line(call);
    }

    pub(super) fn exchange(&mut self, step: &Exchange) {
        self.include(Template::Cluster);
        self.out.line(match *step {
            Exchange::Open => "open_inbox(signals);".into(),
            Exchange::AwaitOpen => "await_cluster();".into(),
            Exchange::Send { to, value, turn } => {
                let Space::Remote(rank) = to.space else { unreachable!("a send goes to another block") };
                let [value, rank, turn] = [value, rank, turn].map(|reg| self.name(reg));
                format!("push({}, {value}, {rank}, signals, {turn});", self.local_pointer(&to))
            }
            Exchange::Receive { turn, bytes } => {
                format!("await_inbox(signals, {}, {bytes});", self.name(turn))
            }
        });
    }

    pub(super) fn post(&mut self, words: &[Word]) {
        self.include(Template::Mailbox);
        for &Word { at, when, value } in words {
            self.out.line(format!("post({}, {}, {});", self.pointer(&at), self.name(value), self.name(when)));
        }
    }

    /// A word that is not wanted starts as if it had come.
    pub(super) fn poll(&mut self, words: &[Word]) {
        self.include(Template::Mailbox);
        for word in words {
            let name = self.christen(word.value, "word");
            self.out.line(format!("i64 {name} = !{};", self.name(word.when)));
        }
        let names: Vec<_> = words.iter().map(|word| self.name(word.value).to_string()).collect();
        self.out.open("while (true)".to_string());
        for (word, name) in words.iter().zip(&names) {
            self.out.line(format!("poll({name}, {});", self.pointer(&word.at)));
        }
        self.out.line(format!("if ({}) break;", names.join(" && ")));
        self.out.line("back_off();");
        self.out.close();
    }

    /// The mask of a warp's threads as a call's last argument, unless it is the default.
    pub(super) fn last_members(&self) -> String {
        self.members().map_or(String::new(), |members| format!(", {members}"))
    }

    fn members(&self) -> Option<String> {
        (self.program.lanes < WARP).then(|| format!("{:#x}", (1_u32 << self.program.lanes) - 1))
    }
}
