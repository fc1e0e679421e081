__device__ __noinline__ f32 divide_slowly(f32 a, f32 b) { return a / b; }

// `a / b`, correctly rounded, unless an exponent is so extreme that `moderate` is cleared. These are the
// steps of the compiler's division, but that takes its slow path for a dividend of zero too, which is
// common after a mask.
DEVICE f32 divide(f32 a, f32 b, bool& moderate) {
    const f32 LEAST = 0x1p-60f, MOST = 0x1p60f;
    moderate &= (fabsf(b) >= LEAST) & (fabsf(b) <= MOST) & (fabsf(a) <= MOST) & ((fabsf(a) >= LEAST) | (a == 0));
    const f32 guess = recip_approx(b), inverse = fmaf(guess, fmaf(-b, guess, 1.0f), guess);
    const f32 rough = a * inverse;
    return copysignf(fmaf(fmaf(-b, rough, a), inverse, rough), rough);
}
