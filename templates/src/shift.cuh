// The 16 bytes that start so many bytes into one run, and go on in the next.
DEVICE Run<16> shifted(Run<16> low, Run<16> high, u32 bytes) {
    u32 w[8] = {low.word[0], low.word[1], low.word[2], low.word[3], high.word[0], high.word[1], high.word[2], high.word[3]};
#pragma unroll
    for (int k = 0; k < 6; ++k) w[k] = bytes & 8 ? w[k + 2] : w[k];
#pragma unroll
    for (int k = 0; k < 5; ++k) w[k] = bytes & 4 ? w[k + 1] : w[k];
#pragma unroll
    for (int k = 0; k < 4; ++k) low.word[k] = (u32)(join(w[k], w[k + 1]) >> bytes % 4 * 8);
    return low;
}
