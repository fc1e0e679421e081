// An access is one predicated instruction. It is volatile, so that loads stay ahead of their uses.
#define WHEN(flag, instruction) "{ .reg .pred p; setp.ne.u32 p, " flag ", 0; @p " instruction "; }"
#define LOAD(ld)                                                                                  \
    Run<Bytes> run = {};                                                                          \
    u32* w = run.word;                                                                            \
    if constexpr (Bytes == 16)                                                                    \
        asm volatile(WHEN("%5", ld ".v4.u32 {%0, %1, %2, %3}, [%4]")                              \
                     : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(at), "r"((u32)when)); \
    else if constexpr (Bytes == 8)                                                                \
        asm volatile(WHEN("%3", ld ".v2.u32 {%0, %1}, [%2]")                                      \
                     : "+r"(w[0]), "+r"(w[1]) : "l"(at), "r"((u32)when));                         \
    else if constexpr (Bytes == 4)                                                                \
        asm volatile(WHEN("%2", ld ".u32 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"((u32)when));      \
    else if constexpr (Bytes == 2)                                                                \
        asm volatile(WHEN("%2", ld ".u16 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"((u32)when));      \
    else                                                                                          \
        asm volatile(WHEN("%2", ld ".u8 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"((u32)when));       \
    return run;

template <int Bytes> DEVICE Run<Bytes> load(const void* at, bool when = true) { LOAD("ld.global.nc") }
template <int Bytes> DEVICE Run<Bytes> load(void* at, bool when = true) { LOAD("ld.global") }

// A warp's narrow loads ask memory for little at a time. If the whole tensor is wanted, L2 may as well take what lies around.
template <int Bytes> DEVICE Run<Bytes> load_ahead(const void* at, bool when = true) {
#if __CUDA_ARCH__ >= 800
    LOAD("ld.global.nc.L2::256B")
#else
    return load<Bytes>(at, when);
#endif
}

// Brings what a later block will load to L2.
DEVICE void prefetch(const void* at, bool when) {
    asm volatile(WHEN("%1", "prefetch.global.L2 [%0]") :: "l"(at), "r"((u32)when));
}

// To save registers the assembler may delay a load until just before its use, and a thread then waits for memory once
// for each. It moves none past this instruction, which only signals a profiler's counter.
DEVICE void keep_loads_ahead() { asm volatile("pmevent 0;"); }

template <int Bytes> DEVICE void store(void* at, Run<Bytes> run, bool when = true) {
    const u32* w = run.word;
    if constexpr (Bytes == 16)
        asm volatile(WHEN("%1", "st.global.v4.u32 [%0], {%2, %3, %4, %5}")
                     :: "l"(at), "r"((u32)when), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
    else if constexpr (Bytes == 8)
        asm volatile(WHEN("%1", "st.global.v2.u32 [%0], {%2, %3}")
                     :: "l"(at), "r"((u32)when), "r"(w[0]), "r"(w[1]));
    else if constexpr (Bytes == 4)
        asm volatile(WHEN("%1", "st.global.u32 [%0], %2") :: "l"(at), "r"((u32)when), "r"(w[0]));
    else if constexpr (Bytes == 2)
        asm volatile(WHEN("%1", "st.global.u16 [%0], %2") :: "l"(at), "r"((u32)when), "r"(w[0]));
    else
        asm volatile(WHEN("%1", "st.global.u8 [%0], %2") :: "l"(at), "r"((u32)when), "r"(w[0]));
}

// From sm_80 on, a copy to shared memory can go on in the background. Only the widest can pass L1 by.
template <int Bytes> DEVICE void fetch(void* to, bool cached, const void* from, bool when = true) {
    const u32 place = (u32)__cvta_generic_to_shared(to);
    if (Bytes == 16 && !cached)
        asm volatile(WHEN("%2", "cp.async.cg.shared.global [%0], [%1], 16")
                     :: "r"(place), "l"(from), "r"((u32)when) : "memory");
    else
        asm volatile(WHEN("%2", "cp.async.ca.shared.global [%0], [%1], %3")
                     :: "r"(place), "l"(from), "r"((u32)when), "n"(Bytes) : "memory");
}
// Puts a run where a fetch would have.
template <int Bytes> DEVICE void deliver(void* to, Run<Bytes> run) {
    for (int k = 0; k < Bytes / 4; ++k) ((u32*)to)[k] = run.word[k];
}
DEVICE void commit_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all that this thread has committed, but for its latest few groups.
template <int Later> DEVICE void await_fetches() { asm volatile("cp.async.wait_group %0;" ::"n"(Later) : "memory"); }
