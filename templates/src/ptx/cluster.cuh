// The same slot in the shared memory of the cluster's block number `rank`.
template <class T> DEVICE T* remote(T* slot, u32 rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(slot) : "r"(rank));
    return slot;
}

DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// This is slow: it waits for all of the thread's stores, and empties the L1 cache.
DEVICE void sync_cluster() {
    asm volatile("barrier.cluster.arrive;" ::: "memory");
    await_cluster();
}

DEVICE u32 shared_address(const void* slot) { return (u32)__cvta_generic_to_shared(slot); }

// Sets up the two signals that count what arrives in the halves of the block's inbox, and says that it
// has started. Every thread must call `await_cluster` once before it pushes, or meets another barrier.
DEVICE void open_inbox(u64* signals) {
    if (threadIdx.x == 0)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%0 + 8], 1;"
                     "fence.mbarrier_init.release.cluster;" :: "r"(shared_address(signals)) : "memory");
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

// Writes a slot of block number `rank`, and counts its bytes on that block's signal for this turn.
#define PUSH(type)                                                                                    \
    "{ .reg .b32 slot, signal; mapa.shared::cluster.u32 slot, %0, %2; mapa.shared::cluster.u32 signal, %1, %2;" \
    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." type " [slot], %3, [signal]; }"
template <class T> DEVICE void push(T* slot, T value, u32 rank, u64* signals, u32 turn) {
    const u32 to = shared_address(slot), signal = shared_address(signals + turn % 2);
    if constexpr (sizeof(T) == 8)
        asm volatile(PUSH("b64") :: "r"(to), "r"(signal), "r"(rank), "l"(bits_of(value)) : "memory");
    else
        asm volatile(PUSH("b32") :: "r"(to), "r"(signal), "r"(rank), "r"(bits_of(value)) : "memory");
}

// Waits until all the bytes of this turn have arrived.
DEVICE void await_inbox(u64* signals, u32 turn, u32 bytes) {
    const u32 signal = shared_address(signals + turn % 2);
    if (threadIdx.x == 0)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(signal), "r"(bytes) : "memory");
    for (u32 arrived = 0; !arrived;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived) : "r"(signal), "r"(turn / 2 % 2) : "memory");
}
