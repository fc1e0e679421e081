// The device's power of two, mended by what rounding took from its exponent. The floor keeps that finite for -inf.
DEVICE f32 decay(f32 x) {
    const f32 LOG2_E = 1.44269504f, LN_2 = 0.693147181f, FLOOR = -128.0f;
    const f32 bounded = greater(x, FLOOR), power = bounded * LOG2_E, rough = exp2_approx(power);
    return fmaf(rough, fmaf(power, -LN_2, bounded), rough);
}
DEVICE f64 decay(f64 x) { return exp(x); }
