//! The start of a kernel whose launch has members: a block finds its member, and reads that one's parameters.

use hotfuse_ir::loops::Table;

use super::writer::Writer;

/// The kernel's only parameter. Without the attribute, each thread would copy it in order to index it.
pub(super) fn parameter(table: &Table) -> String {
    format!("const __grid_constant__ Table<{}, {}> table", table.rows, table.words())
}

/// Declares what are otherwise the kernel's parameters, each given as its type and its name.
pub(super) fn look_up(out: &mut Writer, table: &Table, parameters: &[(String, String)]) {
    out.line("const u32 member = member_of(table, blockIdx.x);");
    out.line("const u32 own_block = blockIdx.x - table.first_block[member];");
    out.line(format_args!("const u32 row = {} + member * {};", table.common(), table.width()));
    let mut taken = [0, 0];
    for ((ty, name), &differs) in parameters.iter().zip(&table.differs) {
        let (row, column) = (if differs { "row + " } else { "" }, &mut taken[usize::from(differs)]);
        let cast = ty.trim_end_matches(" __restrict__");
        out.line(format_args!("{ty} {name} = ({cast})table.word[{row}{column}];"));
        *column += 1;
    }
}
