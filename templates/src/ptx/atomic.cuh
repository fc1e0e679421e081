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

// Writes to one place queue. So threads of a warp that get here together with one position first merge their values in a
// tree: in each round, every other one of those that are left hands its own to the one before.
template <By Op, class T, class Index, class Value> DEVICE void merge_atomically(T* at, Index position, Value own) {
    const u32 present = __activemask(), lower = (1u << threadIdx.x % 32) - 1;
    const u32 peers = __match_any_sync(present, position);
    u32 rank = __popc(peers & lower), later = peers & ~lower << 1;
    T total = own;
    for (; __any_sync(present, later); rank >>= 1) {
        const T next = __shfl_sync(present, total, __ffs(later) - 1);
        if (later) total = Op == By::Add ? (T)((u64)total + (u64)next) : (next > total) == (Op == By::Max) ? next : total;
        later &= ~__ballot_sync(present, rank & 1);
    }
    if (!(peers & lower)) reduce_into<Op>(at, total);
}
