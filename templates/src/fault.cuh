// Where the first failed check is kept, in memory that the host reads.
struct Faults {
    u32 state; // 0 while it is free, 1 once a thread has claimed it, and 2 when it is filled in.
    u32 asserts;
    u64 value, bound;
    char format[232];
};

// A null record ignores faults. The plain read spares all but the first few threads the atomic one.
// It is inline, since a call that returns cost a loss's gradient 16 more registers.
DEVICE void report(i64* record, const char* format, u64 value, u64 bound) {
    volatile Faults* const faults = (Faults*)record;
    if (!faults || faults->state != 0 || !claim((u32*)record)) return;
    faults->value = value, faults->bound = bound;
    if (faults->asserts) fail_assertion(format, (const u64*)&faults->value);
#pragma unroll 1
    for (int i = 0; (faults->format[i] = format[i]), format[i]; ++i) {}
    publish();
    faults->state = 2;
}
