// The value of the lane whose number differs from this one's in `bit`.
template <class T> DEVICE T shuffle(T value, int bit, u32 members = 0xffffffff) {
    return __shfl_xor_sync(members, value, bit);
}

// The value of the lowest of some lanes. If there are none, that of any lane.
template <class T> DEVICE T from_first(T value, u32 lanes, u32 members = 0xffffffff) {
    return __shfl_sync(members, value, __ffs(lanes) - 1);
}

// The lanes for which a condition holds, and those that have this one's value.
DEVICE u32 voting(bool holds, u32 members = 0xffffffff) { return __ballot_sync(members, holds); }
template <class T> DEVICE u32 matching(T value, u32 members) { return __match_any_sync(members, value); }

// The block's shared memory, of which the launch has asked for so many bytes.
template <int Bytes> DEVICE u8* shared_memory() {
    extern __shared__ __align__(16) u8 memory[];
    return memory;
}

// A run as one aligned value.
template <int Bytes> struct __align__(Bytes) Packed { u32 word[Bytes / 4]; };
template <> struct Packed<2> { u16 word[1]; };
template <> struct Packed<1> { u8 word[1]; };

template <int Bytes> DEVICE Run<Bytes> load_shared(const void* at) {
    const Packed<Bytes> packed = *(const Packed<Bytes>*)at;
    Run<Bytes> run;
    for (int k = 0; k < (Bytes + 3) / 4; ++k) run.word[k] = packed.word[k];
    return run;
}

template <int Bytes> DEVICE void store_shared(void* at, Run<Bytes> run, bool when = true) {
    Packed<Bytes> packed;
    for (int k = 0; k < (Bytes + 3) / 4; ++k) packed.word[k] = run.word[k];
    if (when) *(Packed<Bytes>*)at = packed;
}

DEVICE void sync_warp(u32 members = 0xffffffff) { __syncwarp(members); }
DEVICE void sync_block() { __syncthreads(); }
