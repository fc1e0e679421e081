// A correctly rounded square root with no branch, so that those of a tile overlap and a zero takes no slow path.
DEVICE f32 root(f32 x) {
    // The remainder of a tiny number would underflow.
    const bool is_tiny = x < 0x1p-100f;
    const f32 square = is_tiny ? x * 0x1p64f : x, inverse = rsqrt_approx(square), rough = square * inverse;
    const f32 exact = fmaf(fmaf(-rough, rough, square), 0.5f * inverse, rough);
    const f32 scaled = is_tiny ? exact * 0x1p-32f : exact;
    return (x == 0) | (inverse == 0) ? x : scaled;
}
DEVICE f64 root(f64 x) { return sqrt(x); }
