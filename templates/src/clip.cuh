// Whether a run lies among the `count` elements of a tensor. It starts at element number `first`, which has wrapped
// if it is negative.
template <int Length, class Index> DEVICE bool is_whole(Index first, Index count) {
    return first < (count < Length ? 0 : count - (Length - 1));
}

// Loads those of its elements that do, one by one.
template <int Bytes, class Index, class T> DEVICE Run<Bytes> load_part(T* at, Index first, Index count) {
    constexpr int SIZE = sizeof(T), LENGTH = Bytes / SIZE, WORDS = (Bytes + 3) / 4;
    // Elements are shifted in, since indexing the words would move them to local memory.
    Run<Bytes> run = {};
#pragma unroll 1
    for (int k = LENGTH - 1; k >= 0; --k) {
        const Run<SIZE> one = load<SIZE>(at + k, first + k < count);
#pragma unroll
        for (int w = WORDS - 1; w >= 0; --w) {
            if constexpr (SIZE >= 4)
                run.word[w] = w >= SIZE / 4 ? run.word[w - SIZE / 4] : one.word[w];
            else
                run.word[w] = run.word[w] << 8 * SIZE | (w ? run.word[w - 1] >> (32 - 8 * SIZE) : one.word[0]);
        }
    }
    return run;
}

template <int Bytes, class Index, class T>
DEVICE Run<Bytes> load_clipped(T* at, Index first, Index count, bool when = true) {
    const bool whole = is_whole<Bytes / sizeof(T)>(first, count);
    Run<Bytes> run = load<Bytes>(at, when & whole);
    if (__builtin_expect(when & !whole, 0)) run = load_part<Bytes>(at, first, count);
    return run;
}

// A run that is not whole goes through registers.
template <int Bytes, class Index, class T>
DEVICE void fetch_clipped(void* to, bool cached, T* at, Index first, Index count, bool when = true) {
    const bool whole = is_whole<Bytes / sizeof(T)>(first, count);
    fetch<Bytes>(to, cached, at, when & whole);
    if (__builtin_expect(when & !whole, 0)) deliver(to, load_part<Bytes>(at, first, count));
}
