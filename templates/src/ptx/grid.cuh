// Waits for every thread of a cooperative launch. The driver gives such a launch a workspace, whose address is in two
// environment registers, and whose second word counts arrivals. The blocks add 2^31 between them, so its top bit flips
// when the last has come, and it needs no reset.
DEVICE void sync_grid() {
    __syncthreads();
    if (threadIdx.x == 0) {
        u32 high, low, before, now;
        asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
        const u64 counter = join(low, high) + 4;
        const u32 share = blockIdx.x == 0 ? 0x80000001 - gridDim.x : 1;
        asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
        do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
        while ((i32)(before ^ now) >= 0);
    }
    __syncthreads();
}
