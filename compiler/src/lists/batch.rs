//! Turns the launches of a template into launches that run it for all its members.

use std::sync::Arc;

use hotfuse_ir::formula::Formula;
use hotfuse_ir::launch::{Arg, Formulas, Launch, Member, Packing, Slot};
use hotfuse_ir::loops::{Column, Program, Table};
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::Target;

/// A table's rows are a multiple of this, so that lists of about one length share their code.
const ROWS_TOGETHER: usize = 16;
/// The most blocks of a launch.
const MOST_BLOCKS: u64 = i32::MAX as u64;
/// The bytes or instructions in a unit of a member's effort.
const EFFORT_UNIT: u64 = 1024;

/// What makes a template one member's kernel.
#[derive(Clone, Debug)]
pub(super) struct Binding {
    /// The template's outer size.
    pub size: u64,
    /// The memory behind each of its inputs.
    pub slots: Vec<Slot>,
    /// The call's number for each of its run-time scalars.
    pub scalars: Vec<usize>,
}

/// The members of a list that one kernel is run for.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) members: Vec<Binding>,
    /// Where their partial states may begin.
    pub(super) free_scratch: u64,
    /// The sizes of the whole problem.
    pub(super) sizes: Outer,
}

/// One member's share of a launch.
struct Row {
    blocks: u64,
    /// Its parameters.
    buffers: Vec<Slot>,
    args: Vec<Arg>,
    /// The bytes that it reads and writes, and its instructions.
    counts: [u64; 3],
}

impl Batch {
    /// Each of the template's launches for all members, as one launch unless their table is too large for that.
    pub(crate) fn launches(&self, template: &[Launch], target: &Target) -> Vec<Launch> {
        let (mut scratch, mut rows) =
            (self.free_scratch, Vec::from_iter(template.iter().map(|_| Vec::new())));
        for member in &self.members {
            let states = Packing::new(template.iter().map(|launch| &*launch.formulas), member.size);
            for (launch, rows) in template.iter().zip(&mut rows) {
                rows.push(Row::new(&launch.formulas, member, &states, scratch));
            }
            scratch = scratch.saturating_add(states.bytes);
        }
        let mut launches = Vec::new();
        for (launch, rows) in template.iter().zip(&rows) {
            let (table, room) = table(&launch.program, rows, target);
            let largest = rows.iter().map(|row| row.blocks).max().unwrap_or(1);
            let room = room.min((MOST_BLOCKS / largest).max(1) as usize);
            let program = Program { table, ..launch.program.clone() };
            launches.extend(rows.chunks(room).map(|rows| self.launch(&program, launch, rows, scratch)));
        }
        launches
    }

    fn launch(&self, program: &Program, template: &Launch, rows: &[Row], scratch_bytes: u64) -> Launch {
        let (mut blocks, mut effort, mut members) = (0, 0, Vec::new());
        for row in rows {
            let [read, written, work] = row.counts;
            let own = read.saturating_add(written).max(work) / EFFORT_UNIT + 1;
            members.push(Member { blocks: blocks..blocks + row.blocks, effort: effort..effort + own });
            (blocks, effort) = (blocks + row.blocks, effort + own);
        }
        let (schedule, is_plain) = (&template.schedule, rows.len() == 1 && program.table.is_none());
        let [bytes_read, bytes_written, work] =
            [0, 1, 2].map(|count| rows.iter().map(|row| row.counts[count]).fold(0, u64::saturating_add));
        let buffers: Vec<_> = rows.iter().flat_map(|row| &row.buffers).copied().collect();
        let args: Vec<_> = rows.iter().flat_map(|row| &row.args).copied().collect();
        let constant = |arg: &Arg| match *arg {
            Arg::Fixed(value) => Arg::Fixed(value.into()),
            Arg::Param(number) => Arg::Param(number),
        };
        let formulas = Formulas {
            sizes: self.sizes,
            blocks: Formula::count(blocks),
            buffers: buffers.clone(),
            args: args.iter().map(constant).collect(),
            // It is laid out already, so it is one piece.
            scratch: vec![(0, Formula::count(scratch_bytes))],
            bytes_read: Formula::count(bytes_read),
            bytes_written: Formula::count(bytes_written),
            work: Formula::count(work),
            course: None,
            members: if is_plain { Vec::new() } else { members },
        };
        Launch {
            program: program.clone(),
            role: template.role,
            blocks,
            buffers,
            args,
            scratch_bytes,
            bytes_read,
            bytes_written,
            work,
            course: None,
            schedule: if is_plain { schedule.clone() } else { format!("{schedule}; {} members", rows.len()) },
            formulas: Arc::new(formulas),
        }
    }
}

impl Row {
    /// The member's partial states start at `scratch`.
    fn new(formulas: &Formulas, member: &Binding, states: &Packing, scratch: u64) -> Self {
        let slot = |slot| match slot {
            Slot::Input(number) => member.slots[number],
            Slot::Scratch(offset) => Slot::Scratch(scratch.saturating_add(offset)),
            Slot::Output(_) | Slot::Faults => slot,
        };
        let arg = |arg| if let Arg::Param(number) = arg { Arg::Param(member.scalars[number]) } else { arg };
        Self {
            blocks: formulas.blocks.at(member.size) as u64,
            buffers: states.buffers(formulas).into_iter().map(slot).collect(),
            args: formulas.args_at(member.size).into_iter().map(arg).collect(),
            counts: [&formulas.bytes_read, &formulas.bytes_written, &formulas.work]
                .map(|count| count.at(member.size) as u64),
        }
    }
}

/// The table that a GPU takes these rows in, and the most of them for one launch. A CPU finds a task's row by itself.
fn table(program: &Program, rows: &[Row], target: &Target) -> (Option<Table>, usize) {
    let Target::Gpu(gpu) = target else { return (None, rows.len()) };
    let mut table = Table::default();
    let buffers = rows[0].buffers.len();
    for parameter in 0..buffers + rows[0].args.len() {
        let of = |row: &Row, parameter: usize| {
            (row.buffers.get(parameter).copied(), parameter.checked_sub(buffers).map(|arg| row.args[arg]))
        };
        let is_common = rows.iter().all(|row| of(row, parameter) == of(&rows[0], parameter));
        let is_equal = |&other: &usize| rows.iter().all(|row| of(row, other) == of(row, parameter));
        let words = if is_common { &mut table.common } else { &mut table.own };
        let at = words.iter().position(is_equal).unwrap_or_else(|| {
            words.push(parameter);
            words.len() - 1
        });
        table.columns.push(if is_common { Column::Common(at) } else { Column::Own(at) });
    }
    table.rows =
        table.rows_within(gpu.parameter_bytes as usize).min(rows.len().next_multiple_of(ROWS_TOGETHER));
    match table.rows {
        // The blocks of a cooperative launch must all fit on the device at once.
        room if room > 0 && rows.len() > 1 && !program.is_cooperative() => (Some(table), room),
        _ => (None, 1),
    }
}
