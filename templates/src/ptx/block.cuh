// The value of the lane whose number differs from this one's in `bit`.
template <class T> DEVICE T shuffle(T value, int bit, u32 members = 0xffffffff) {
    return __shfl_xor_sync(members, value, bit);
}

// The block's shared memory. A kernel asks for it once.
template <int Bytes> DEVICE u8* shared_memory() {
    __shared__ __align__(16) u8 memory[Bytes];
    return memory;
}

template <class T> DEVICE void put(T* slot, T value) { *slot = value; }
template <class T> DEVICE T get(const T* slot) { return *slot; }
DEVICE void sync_warp(u32 members = 0xffffffff) { __syncwarp(members); }
DEVICE void sync_block() { __syncthreads(); }
