DEVICE u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// The same slot in the shared memory of the cluster's block number `rank`.
template <class T> DEVICE T* remote(T* slot, u32 rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(slot) : "r"(rank));
    return slot;
}

// Says that this thread has started. Every thread must wait once before the next barrier.
DEVICE void announce_start() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE void sync_cluster() {
    asm volatile("barrier.cluster.arrive;" ::: "memory");
    await_cluster();
}
