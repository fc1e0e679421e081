// Loads those elements of a run that lie among the `count` of a tensor. The run starts at its element
// number `first`, which has wrapped if it is negative.
template <int Bytes, class Index, class T>
DEVICE Run<Bytes> load_clipped(T* at, Index first, Index count, bool when = true) {
    constexpr int SIZE = sizeof(T), LENGTH = Bytes / SIZE, WORDS = (Bytes + 3) / 4;
    const bool whole = first < (count < LENGTH ? 0 : count - (LENGTH - 1));
    Run<Bytes> run = load<Bytes>(at, when & whole);
    if (__builtin_expect(when & !whole, 0)) {
        // Elements are shifted in, since indexing the words would move them to local memory.
        run = {};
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
    }
    return run;
}
