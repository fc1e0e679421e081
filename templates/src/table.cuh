// The parameters of all the members of a launch. The first blocks rise, and that of a spare row is past every block.
template <int Rows, int Words> struct Table {
    u32 first_block[Rows];
    u64 word[Words];
};

// The last row that starts at this block or before it, by bisection.
template <int Rows, int Words> DEVICE u32 member_of(const Table<Rows, Words>& table, u32 block) {
    u32 member = 0;
#pragma unroll
    for (u32 left = Rows; left > 1; left -= left / 2) {
        if (table.first_block[member + left / 2] <= block) member += left / 2;
    }
    return member;
}
