// Integers that are merged into one place give the same result in whatever order they arrive.
enum class By { Add, Max, Min };

#define REDUCE(T, sum, extreme, constraint)                                                                         \
    template <By Op> DEVICE void reduce_into(T* at, T value) {                                                      \
        if (Op == By::Add) asm volatile("red.global.add." sum " [%0], %1;" ::"l"(at), constraint(value));           \
        else if (Op == By::Max) asm volatile("red.global.max." extreme " [%0], %1;" ::"l"(at), constraint(value));  \
        else asm volatile("red.global.min." extreme " [%0], %1;" ::"l"(at), constraint(value));                     \
    }
REDUCE(i32, "u32", "s32", "r")
REDUCE(i64, "u64", "s64", "l")

template <By Op> DEVICE void reduce_in_block(i32* at, i32 value) {
    Op == By::Add ? atomicAdd(at, value) : Op == By::Max ? atomicMax(at, value) : atomicMin(at, value);
}
// Shared memory would add 64 bits in a loop of retries, so each half is added apart.
template <By Op> DEVICE void reduce_in_block(i64* at, i64 value) {
    if (Op != By::Add) return (void)(Op == By::Max ? atomicMax(at, value) : atomicMin(at, value));
    const u32 low = value, carry = atomicAdd((u32*)at, low) + low < low;
    if (const u32 high = (u32)(value >> 32) + carry) atomicAdd((u32*)at + 1, high);
}

// L2 takes a nanosecond for each write to one line, so a block first merges what it can in shared memory. A position may have
// one slot there, and keeps it if it comes first. Those that many values go to mostly do, and the others go straight to L2.
template <int Buffer, By Op, class T, class Index, u32 SLOTS> struct Merger {
    static constexpr u32 ALL = 0xffffffff;
    static constexpr Index FREE = (Index)(1ULL << (8 * sizeof(Index) - 1));
    static constexpr T LOWEST = (T)(1ULL << (8 * sizeof(T) - 1));
    struct Slots { T total[SLOTS]; Index position[SLOTS]; };
    T* buffer;

    static DEVICE Slots& slots() {
        __shared__ Slots all;
        return all;
    }
    static DEVICE i32 claim(i32* at, i32 position) { return atomicCAS(at, (i32)FREE, position); }
    static DEVICE i64 claim(i64* at, i64 position) { return atomicCAS((u64*)at, (u64)FREE, (u64)position); }

    DEVICE void open() const {
        for (u32 slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) {
            slots().total[slot] = Op == By::Add ? 0 : Op == By::Max ? LOWEST : ~LOWEST;
            slots().position[slot] = FREE;
        }
        __syncthreads();
    }

    DEVICE void merge(Index position, T value) const {
        // A whole warp that goes to one place, as in sorted indices, would take that slot one thread at a time.
        int is_shared = 0;
        if (__activemask() == ALL) __match_all_sync(ALL, position, &is_shared);
        if (is_shared) {
            for (int bit = 16; bit > 0; bit /= 2) {
                const T other = __shfl_xor_sync(ALL, value, bit);
                value = Op == By::Add ? (T)((u64)value + (u64)other) : (other > value) == (Op == By::Max) ? other : value;
            }
            if (threadIdx.x % 32 > 0) return;
        }
        // Neighbours stay together, in whole sectors. Which positions want the same slot differs from block to block.
        const u32 shift = (u32)((u64)position / SLOTS) * (0x9e3779b1u * (2 * blockIdx.x + 1)) >> 24 << 3;
        const u32 slot = ((u32)position + shift) % SLOTS;
        const Index owner = claim(slots().position + slot, position);
        if (owner == FREE || owner == position) reduce_in_block<Op>(slots().total + slot, value);
        else reduce_into<Op>(buffer + position, value);
    }

    DEVICE void close() const {
        __syncthreads();
        for (u32 slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) {
            const Index position = slots().position[slot];
            if (position != FREE) reduce_into<Op>(buffer + position, slots().total[slot]);
        }
    }
};
