//! One trip of partial results through shared memory: write, wait, read and combine.
//!
//! Successive trips use the two halves of their area in turn. A half is therefore written again only
//! after the next trip's wait, which ends only once every warp is past its reads, and no second barrier
//! is needed.

use hotfuse_templates::Template;

use super::Emitter;
use super::warp::{Partial, WARP_BITS};
use super::writer::Writer;

/// The most that one trip puts in a block's own memory. With two halves and the inbox, that is 40 KB.
pub(super) const STAGE_BYTES: u32 = 16 << 10;
/// The most that the blocks of a cluster push to one of them in one trip.
pub(super) const INBOX_BYTES: u32 = 4 << 10;
/// Reading up to this many partials takes less time than a second round of shuffles.
const DIRECT_READS: u32 = 8;
/// Above this many reads a thread, sharing them out among the block pays for a second barrier.
const SHARED_OUT_READS: u32 = 32;

/// Whose shared memory the partials go through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// The block's own.
    Local,
    /// Each block writes to every inbox of the cluster, and waits until its own is full. Nothing touches
    /// its memory after that, so it may exit.
    Push,
    /// Each block reads from every other. That takes less memory, but two slow barriers.
    Pull,
}

/// What a trip combines. The three masks divide the bits of a lane's number.
#[derive(Clone, Copy)]
pub(super) struct Exchange {
    pub route: Route,
    /// Lanes that differ only in these hold the same partials already.
    pub agreeing: u32,
    /// Those that this trip combines.
    pub combined: u32,
    /// Those that tell results apart.
    pub distinct: u32,
    /// The blocks that it combines.
    pub blocks: u32,
}

impl Exchange {
    /// The partials of one result that lie in one block's memory.
    fn parts(&self) -> u32 {
        count(self.combined) * if self.route == Route::Push { self.blocks } else { 1 }
    }

    /// The slots that one value takes.
    pub fn slots(&self) -> u32 {
        self.parts() * count(self.distinct)
    }

    /// The agreeing bits of a warp by which lanes share out the reads, before they shuffle again.
    fn splitting(&self) -> u32 {
        let mut bits = self.agreeing & WARP_BITS;
        let parts = self.parts();
        while bits != 0 && (parts <= DIRECT_READS || !parts.is_multiple_of(4 * count(bits))) {
            bits &= bits - 1;
        }
        bits
    }
}

/// The shared memory that a kernel's trips have used so far.
#[derive(Default)]
pub(super) struct SharedMemory {
    stage: Area,
    /// Apart from the stage, since only a push by every block makes it safe to write again.
    inbox: Area,
    trips: u32,
}

#[derive(Default)]
struct Area {
    half_bytes: u32,
    uses: u32,
}

impl Area {
    fn bytes(&self) -> u32 {
        self.half_bytes * self.uses.min(2)
    }
}

impl SharedMemory {
    /// Declares the memory, and for each area a function that gives its halves in turn.
    pub fn declare(&self, out: &mut Writer) {
        let (stage, inbox) = (&self.stage, &self.inbox);
        let end = stage.bytes() + inbox.bytes();
        if end > 0 {
            let signals = if inbox.uses > 0 { 16 } else { 0 };
            out.line(format_args!("u8* const shared = shared_memory<{}>();", end + signals));
        }
        for (name, area, start) in [("stage", stage, 0), ("inbox", inbox, stage.bytes())] {
            if area.uses > 0 {
                let half = area.bytes() - area.half_bytes;
                out.line(format_args!("u32 {name}_turns = 0;"));
                out.line(format_args!(
                    "const auto {name} = [&](u32 turn) {{ return shared + {start} + turn % 2 * {half}; }};"
                ));
            }
        }
        if inbox.uses > 0 {
            out.line(format_args!("u64* const signals = (u64*)(shared + {end});"));
            out.line("open_inbox(signals);");
        }
    }
}

/// The slots of neighbouring partials of one dtype and operation.
struct Table<'a> {
    name: String,
    partials: &'a [Partial],
    /// The distances between the slots of successive values, parts and results.
    value_stride: u32,
    part_stride: u32,
    result_stride: u32,
}

impl Table<'_> {
    fn slot(&self, value: usize, part: &str, result: &str) -> String {
        let terms = [(value.to_string(), self.value_stride), (part.into(), self.part_stride)]
            .into_iter()
            .chain([(result.into(), self.result_stride)])
            .filter(|(term, _)| term != "0")
            .map(
                |(term, stride)| {
                    if stride == 1 { format!(" + {term}") } else { format!(" + {term} * {stride}") }
                },
            );
        self.name.clone() + &terms.collect::<String>()
    }
}

impl Emitter<'_> {
    /// Combines partials that fit in one half of the route's area.
    pub(super) fn exchange(&mut self, exchange: &Exchange, partials: &[Partial]) {
        let reads = exchange.parts() / count(exchange.splitting());
        let share_out = reads > 2 && reads * partials.len() as u32 > SHARED_OUT_READS;
        let tables = self.tables(exchange, partials, share_out);
        let result = gather(exchange.distinct);
        self.write_partials(exchange, &tables, &result);
        if exchange.route == Route::Pull {
            self.read_partials(&tables, exchange.blocks, |table, value, rank| {
                format!("remote({}, {rank})", table.slot(value, "0", &result))
            });
            self.out.line("sync_cluster();");
        } else if share_out {
            tables.iter().for_each(|table| self.combine_in_place(exchange, table));
            self.out.line("sync_block();");
            self.read_partials(&tables, 1, |table, value, _| table.slot(value, "0", &result));
        } else {
            let bits = exchange.splitting();
            self.read_partials(&tables, reads, |table, value, read| match bits {
                0 => table.slot(value, read, &result),
                _ => table.slot(value, &format!("({read} * {} + {})", count(bits), gather(bits)), &result),
            });
            self.shuffle(partials, bits);
        }
    }

    /// Takes the next half of the area, and declares the tables in it. Threads of a warp that access
    /// different slots access neighbouring ones, so there are no bank conflicts.
    fn tables<'a>(
        &mut self,
        exchange: &Exchange,
        partials: &'a [Partial],
        share_out: bool,
    ) -> Vec<Table<'a>> {
        let trip = self.shared.trips;
        self.shared.trips += 1;
        let (area, area_name) = match exchange.route {
            Route::Push => (&mut self.shared.inbox, "inbox"),
            Route::Local | Route::Pull => (&mut self.shared.stage, "stage"),
        };
        self.out.line(format_args!("const u32 turn{trip} = {area_name}_turns++;"));
        let (parts, results) = (exchange.parts(), count(exchange.distinct));
        let mut tables = Vec::new();
        let mut bytes = 0;
        for partials in partials.chunk_by(|a, b| (a.dtype, a.op) == (b.dtype, b.op)) {
            let (dtype, values) = (partials[0].dtype, partials.len() as u32);
            let name = format!("trip{trip}_table{}", tables.len());
            self.out
                .line(format_args!("{dtype}* const {name} = ({dtype}*)({area_name}(turn{trip}) + {bytes});"));
            bytes += values * exchange.slots() * dtype.bytes() as u32;
            let (value_stride, part_stride, result_stride) = match exchange.distinct & WARP_BITS {
                _ if share_out => (results, values * results, 1),
                // The parts of a row are neighbours, so that one instruction reads four.
                0 => (exchange.slots(), 1, parts),
                _ => (exchange.slots(), results, 1),
            };
            tables.push(Table { name, partials, value_stride, part_stride, result_stride });
        }
        area.half_bytes = area.half_bytes.max(bytes.next_multiple_of(16));
        area.uses += if self.counters.is_empty() { 1 } else { 2 };
        tables
    }

    /// One of each set of agreeing lanes writes, or one for each block, and then all wait.
    fn write_partials(&mut self, exchange: &Exchange, tables: &[Table], result: &str) {
        let Exchange { route, agreeing, combined, blocks, .. } = *exchange;
        let (mut part, turn) = (gather(combined), format!("turn{}", self.shared.trips - 1));
        if route == Route::Push {
            // The lanes that push speak for the others, which must be past their last reads too.
            self.out.line(format!("sync_warp({});", self.members().unwrap_or_default()));
            part = format!("(cluster_rank() * {} + {part})", count(combined));
            let (first, step) = (gather(agreeing), count(agreeing));
            self.out.open(match step >= blocks {
                true => format!("if (const u32 rank = {first}; rank < {blocks})"),
                false => format!("for (u32 rank = {first}; rank < {blocks}; rank += {step})"),
            });
        } else {
            self.out.open(format_args!("if ((threadIdx.x & {agreeing}) == 0)"));
        }
        for table in tables {
            for (value, Partial { name, .. }) in table.partials.iter().enumerate() {
                let slot = table.slot(value, &part, result);
                self.out.line(match route {
                    Route::Push => format!("push({slot}, {name}, rank, signals, {turn});"),
                    Route::Local | Route::Pull => format!("put({slot}, {name});"),
                });
            }
        }
        self.out.close();
        if route != Route::Local {
            self.include(Template::Cluster);
        }
        let bytes: u64 = tables.iter().flat_map(|table| table.partials).map(|it| it.dtype.bytes()).sum();
        self.out.line(match route {
            Route::Local => "sync_block();".into(),
            Route::Push => format!("await_inbox(signals, {turn}, {});", bytes as u32 * exchange.slots()),
            Route::Pull => "sync_cluster();".into(),
        });
    }

    /// Replaces each partial by the combination of `reads` slots.
    fn read_partials(&mut self, tables: &[Table], reads: u32, slot: impl Fn(&Table, usize, &str) -> String) {
        let each =
            || tables.iter().flat_map(|table| (0..table.partials.len()).map(move |value| (table, value)));
        for (table, value) in each() {
            self.out.line(format_args!("{} = get({});", table.partials[value].name, slot(table, value, "0")));
        }
        if reads > 1 {
            self.out.line("#pragma unroll");
            self.out.open(format_args!("for (u32 part = 1; part < {reads}; ++part)"));
            for (table, value) in each() {
                self.absorb(&table.partials[value], format!("get({})", slot(table, value, "part")));
            }
            self.out.close();
        }
    }

    /// Each result is combined by one thread, which leaves it in the slot of its first part.
    fn combine_in_place(&mut self, exchange: &Exchange, table: &Table) {
        let (name, width, lanes) = (&table.name, table.part_stride, self.program.lanes);
        let total = Partial { name: "total".into(), ..table.partials[0] };
        self.out.line("#pragma unroll 1");
        self.out.open(format_args!("for (u32 slot = threadIdx.x; slot < {width}; slot += {lanes})"));
        self.out.line(format_args!("{} total = get({name} + slot);", total.dtype));
        self.out.line("#pragma unroll 8");
        self.out.open(format_args!("for (u32 part = 1; part < {}; ++part)", exchange.parts()));
        self.absorb(&total, format!("get({name} + part * {width} + slot)"));
        self.out.close();
        self.out.line(format_args!("put({name} + slot, total);"));
        self.out.close();
    }
}

/// How many lanes differ only in these bits.
fn count(bits: u32) -> u32 {
    1 << bits.count_ones()
}

/// These bits of the lane's number, moved together.
fn gather(mut bits: u32) -> String {
    let mut fields = Vec::new();
    let mut filled = 0;
    while bits != 0 {
        let start = bits.trailing_zeros();
        let width = (bits >> start).trailing_ones();
        let mask = (1 << width) - 1;
        fields.push(match start - filled {
            0 => format!("(threadIdx.x & {})", mask << filled),
            shift => format!("(threadIdx.x >> {shift} & {})", mask << filled),
        });
        bits &= !(mask << start);
        filled += width;
    }
    match fields.len() {
        0 => "0".into(),
        1 => fields.remove(0),
        _ => format!("({})", fields.join(" | ")),
    }
}
