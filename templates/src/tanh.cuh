// The difference loses a bit for each halving of x. Where that would show, x itself is nearer.
DEVICE f32 tanh_approx(f32 x) {
    const f32 TWICE_LOG2_E = 2.88539008f;
    const f32 size = fmaf(-2.0f, recip_approx(exp2_approx(fabsf(x) * TWICE_LOG2_E) + 1.0f), 1.0f);
    return fabsf(x) < 0x1p-7f ? x : copysignf(size, x);
}
