//! Loads and stores. A run of elements moves as 32-bit words, and is unpacked where it is used.

use hotfuse_ir::DType;
use hotfuse_ir::loops::{Address, Fetch, Load, Reg, Space, Store};
use hotfuse_templates::Template;

use super::Emitter;
use super::scalar::from_bits;

/// A loaded run, or an opaque copy of one.
#[derive(Clone)]
pub(super) struct Run {
    /// The register of the load, after which the words are named.
    load: Reg,
    dtype: DType,
    /// For a copy, a zero that goes into each unpacking, and that the compiler does not know to be one.
    key: Option<String>,
}

impl Run {
    /// One of its words, as the load gave it.
    fn plain_word(&self, number: u64) -> String {
        format!("run_{}.word[{number}]", self.load.0)
    }

    /// The same, or for a copy one that the compiler takes to be another.
    pub(super) fn word(&self, number: u64) -> String {
        match &self.key {
            Some(key) => format!("({} ^ {key})", self.plain_word(number)),
            None => self.plain_word(number),
        }
    }
}

/// The type of an element in memory.
pub(super) fn element_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "u8",
        DType::I16 | DType::F16 | DType::BF16 => "u16",
        _ => dtype.name(),
    }
}

impl Emitter<'_> {
    pub(super) fn buffer_name(&self, number: usize) -> String {
        format!("{}{number}", if self.program.buffers[number].written { "out" } else { "in" })
    }

    /// The offset is added to the pointer, not to the index, so that it folds into the instruction.
    pub(super) fn local_pointer(&self, address: &Address) -> String {
        let buffer = match address.space {
            Space::Global => self.buffer_name(address.buffer),
            Space::Shared | Space::Remote(_) => format!("shared{}", address.buffer),
        };
        format!("{buffer} + {}{}", self.name(address.index), plus(address.offset))
    }

    pub(super) fn pointer(&self, address: &Address) -> String {
        match address.space {
            Space::Global | Space::Shared => self.local_pointer(address),
            Space::Remote(rank) => format!("remote({}, {})", self.local_pointer(address), self.name(rank)),
        }
    }

    /// The dtype and the bytes of an access.
    pub(super) fn access(&mut self, address: &Address) -> (DType, u64) {
        let dtype = self.program.dtype_at(address);
        self.include(match address.space {
            Space::Global => Template::Memory,
            Space::Shared => Template::Block,
            Space::Remote(_) => Template::Cluster,
        });
        if dtype.is_half() {
            self.include(Template::Half);
        }
        (dtype, dtype.bytes() * u64::from(address.run))
    }

    pub(super) fn load(&mut self, reg: Reg, load: &Load) {
        let (dtype, bytes) = self.access(&load.from);
        let call = match load.from.space {
            // Wider loads gain nothing by it on average, and lose up to 5%.
            Space::Global
                if bytes <= 2 && load.clip.is_none() && self.program.buffers[load.from.buffer].read_whole =>
            {
                self.read("load_ahead", "", load)
            }
            Space::Global => self.read("load", "", load),
            _ => format!("load_shared<{bytes}>({})", self.pointer(&load.from)),
        };
        self.out.line(format_args!("const Run<{bytes}> run_{} = {call};", reg.0));
        self.add_run(reg, Run { load: reg, dtype, key: None });
    }

    pub(super) fn fetch(&mut self, step: &Fetch) {
        self.include(Template::Memory);
        let call = match step {
            Fetch::Start { from, to, cached } => {
                self.read("fetch", &format!("{}, {cached}, ", self.pointer(to)), from)
            }
            Fetch::Commit => "commit_fetches()".into(),
            Fetch::Await(later) => format!("await_fetches<{later}>()"),
        };
        self.out.line(format_args!("{call};"));
    }

    /// The call of a function that reads global memory, or of its clipped form. Its arguments start with `leading`.
    fn read(&mut self, function: &str, leading: &str, load: &Load) -> String {
        let (bytes, pointer) = (self.access(&load.from).1, self.pointer(&load.from));
        let when = load.when.map_or(String::new(), |when| format!(", {}", self.name(when)));
        let Some([low, high]) = load.clip else {
            return format!("{function}<{bytes}>({leading}{pointer}{when})");
        };
        self.include(Template::Clip);
        let Address { index, offset, .. } = load.from;
        let narrow = [index, low, high].iter().all(|&reg| self.dtype(reg) == DType::I32)
            && i32::try_from(offset).is_ok();
        let ty = if narrow { "u32" } else { "u64" };
        let [index, low, high] = [index, low, high].map(|reg| self.name(reg));
        let first = format!("({ty}){index}{} - {low}", plus(offset));
        let count = format!("{low} < {high} ? ({ty}){high} - {low} : 0");
        format!("{function}_clipped<{bytes}, {ty}>({leading}{pointer}, {first}, {count}{when})")
    }

    pub(super) fn shifted(&mut self, reg: Reg, [low, high]: [Reg; 2], by: Reg) {
        self.include(Template::Shift);
        let dtype = self.runs[&low].dtype;
        let shifted =
            format!("shifted(run_{}, run_{}, (u32){} * {})", low.0, high.0, self.name(by), dtype.bytes());
        self.out.line(format_args!("const Run<16> run_{} = {shifted};", reg.0));
        self.add_run(reg, Run { load: reg, dtype, key: None });
    }

    /// The register of a run of one element is also used as that element.
    fn add_run(&mut self, reg: Reg, run: Run) {
        self.runs.insert(reg, run);
        self.alias(reg, self.element(reg, 0));
    }

    /// An empty `asm` would hide a copy from NVVM but not from ptxas, so each copy gets a key of its
    /// own. The key varies with the loops around it, or the unpacking would be hoisted out of them.
    pub(super) fn opaque(&mut self, reg: Reg, original: Reg) {
        let run = self.runs[&original].clone();
        let copies = self.copies.entry(run.load).or_default();
        *copies += 1;
        let mut salt = copies.to_string();
        for &counter in &self.counters {
            salt += &format!(" + (u32){}", self.name(counter));
        }
        let key = format!("key_{}", reg.0);
        self.out.line(format_args!("const u32 {key} = hidden_zero() * ({salt});"));
        self.add_run(reg, Run { key: Some(key), ..run });
    }

    /// Element `k` of a run.
    pub(super) fn element(&self, run: Reg, k: u32) -> String {
        let run @ Run { dtype, key, .. } = &self.runs[&run];
        let byte = u64::from(k) * dtype.bytes();
        let word = |number: u64| run.word(number);
        let side = if byte.is_multiple_of(4) { "low" } else { "high" };
        match (dtype, key) {
            // The key is part of the shift or the mask, and so costs nothing.
            (DType::BF16, Some(key)) => format!("{side}_bf16({}, {key})", run.plain_word(byte / 4)),
            (DType::F16 | DType::BF16, _) => format!("{side}_{dtype}({})", word(byte / 4)),
            (DType::I64 | DType::F64, _) => {
                from_bits(*dtype, &format!("join({}, {})", word(byte / 4), word(byte / 4 + 1)))
            }
            _ if byte.is_multiple_of(4) => from_bits(*dtype, &word(byte / 4)),
            _ => from_bits(*dtype, &format!("({} >> {})", word(byte / 4), byte % 4 * 8)),
        }
    }

    pub(super) fn store(&mut self, store: &Store) {
        let (dtype, bytes) = self.access(&store.to);
        let per_word = (4 / dtype.bytes() as usize).max(1);
        let words: Vec<String> =
            store.values.chunks(per_word).map(|values| self.word(dtype, values)).collect();
        let conditions: Vec<String> = (store.when.iter().map(|&when| self.name(when).to_owned()))
            .chain(store.lanes.map(|lanes| format!("((i32)threadIdx.x < {})", self.name(lanes))))
            .collect();
        let when =
            if conditions.is_empty() { String::new() } else { format!(", {}", conditions.join(" & ")) };
        let function = if store.to.space == Space::Global { "store" } else { "store_shared" };
        self.out.line(format!(
            "{function}<{bytes}>({}, {{{{{}}}}}{when});",
            self.pointer(&store.to),
            words.join(", ")
        ));
    }

    /// The loaded word that has these narrow elements in their order, if there is one. A bool is made 0 or 1 on its way.
    fn loaded_word(&self, dtype: DType, values: &[Reg]) -> Option<String> {
        let (&(run, first), count) = (self.elements.get(&values[0])?, values.len() as u32);
        let is_whole = count > 1 && u64::from(count) * dtype.bytes() == 4 && first % count == 0;
        let are_in_order =
            values.iter().zip(first..).all(|(value, k)| self.elements.get(value) == Some(&(run, k)));
        (is_whole && are_in_order && dtype != DType::Bool)
            .then(|| self.runs[&run].plain_word((first / count).into()))
    }

    pub(super) fn word(&self, dtype: DType, values: &[Reg]) -> String {
        if let Some(word) = self.loaded_word(dtype, values) {
            return word;
        }
        if self.pairs.has(values) {
            return self.pair_name(values[0]);
        }
        let names = Vec::from_iter(values.iter().map(|&value| self.name(value)));
        // A rounding would change a NaN that is only moved.
        if dtype == DType::BF16 && !values.iter().any(|value| self.unrounded.contains(value)) {
            return format!("join_bf16({})", names.join(", "));
        }
        self.encoded_word(values).unwrap_or_else(|| pack(dtype, &names))
    }
}

/// The word that holds these values, or the two words of one wide value. Half types are rounded here.
pub(super) fn pack(dtype: DType, values: &[&str]) -> String {
    let first = values[0];
    match dtype {
        DType::Bool | DType::U8 | DType::I8 | DType::I16 => {
            let bits = 8 * dtype.bytes() as usize;
            let parts =
                values.iter().enumerate().map(|(k, value)| format!("(u32)(u{bits}){value} << {}", bits * k));
            parts.collect::<Vec<_>>().join(" | ")
        }
        DType::F16 | DType::BF16 => format!("pack_{dtype}({first}, {})", values.get(1).unwrap_or(&"0.0f")),
        DType::I32 => format!("(u32){first}"),
        DType::F32 => format!("bits_of({first})"),
        DType::I64 => format!("(u32){first}, (u32)({first} >> 32)"),
        DType::F64 => format!("(u32)bits_of({first}), (u32)(bits_of({first}) >> 32)"),
        _ => unreachable!("{dtype} is carried"),
    }
}

/// The text that adds a constant to an expression.
fn plus(offset: i64) -> String {
    match offset {
        0 => String::new(),
        1.. => format!(" + {offset}"),
        _ => format!(" - {}", offset.unsigned_abs()),
    }
}
