//! The start of a kernel whose launch has members: a block finds its member, and reads that one's parameters.

use hotfuse_ir::loops::{Column, Table};

use super::writer::Writer;

/// The kernel's only parameter. Without the attribute, each thread would copy it in order to index it.
pub(super) fn parameter(table: &Table) -> String {
    format!("const __grid_constant__ Table<{}, {}> table", table.rows, table.words())
}

/// Declares what are otherwise the kernel's parameters, each given as its type and its name.
pub(super) fn look_up(out: &mut Writer, table: &Table, parameters: &[(String, String)]) {
    out.line("const u32 member = member_of(table, blockIdx.x);");
    out.line("const u32 own_block = blockIdx.x - table.first_block[member];");
    let (common, width) = (table.common.len(), table.own.len());
    out.line(format_args!("const u64* const row = table.word + {common} + member * {width};"));
    for ((ty, name), column) in parameters.iter().zip(&table.columns) {
        let word = match column {
            Column::Common(at) => format!("table.word[{at}]"),
            Column::Own(at) => format!("row[{at}]"),
        };
        out.line(format_args!("{ty} {name} = ({}){word};", ty.trim_end_matches(" __restrict__")));
    }
}
