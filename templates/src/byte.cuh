// Floats of one byte. The GPU's conversion saturates, so it serves only for what does not overflow.
#if __CUDA_ARCH__ < 890
// Beside a power of two that has as many more bits as an f32 does, a sum rounds, and its last bits count the steps.
template <int MoreBits> DEVICE u32 nearest_byte(f32 x, f32 least_normal) {
    const u32 binade = bits_of(fmaxf(fabsf(x), least_normal)) & 0x7f800000, great = binade + (MoreBits << 23);
    const u32 steps = bits_of(as_f32(great) + fabsf(x)) - great;
    return steps + ((binade - bits_of(least_normal)) >> MoreBits) | bits_of(x) >> 24 & 0x80;
}
DEVICE u32 nearest_f8e4m3(f32 low, f32 high) { return nearest_byte<20>(low, 0x1p-6f) | nearest_byte<20>(high, 0x1p-6f) << 8; }
DEVICE u32 nearest_f8e5m2(f32 low, f32 high) { return nearest_byte<21>(low, 0x1p-14f) | nearest_byte<21>(high, 0x1p-14f) << 8; }
#endif

DEVICE bool fits_f8e4m3(f32 x) { return fabsf(x) <= 464.0f; }
DEVICE bool fits_f8e5m2(f32 x) { return fabsf(x) < 61440.0f; }

DEVICE u8 to_f8e4m3(f32 x) { return fits_f8e4m3(x) ? nearest_f8e4m3(x, 0.0f) : bits_of(x) >> 24 | 0x7f; }
DEVICE u8 to_f8e5m2(f32 x) {
    return fits_f8e5m2(x) ? nearest_f8e5m2(x, 0.0f) : (bits_of(x) >> 24 & 0x80) | (x != x ? 0x7f : 0x7c);
}

// The codes of two numbers, once they are clamped to the range of their dtype.
#if __CUDA_ARCH__ < 890
#define CLAMPED(type, greatest, low, high) (to_##type(clamped(low, greatest)) | to_##type(clamped(high, greatest)) << 8)
DEVICE f32 clamped(f32 x, f32 greatest) { return x != x ? as_f32(0x7fffffff) : fminf(fmaxf(x, -greatest), greatest); }
#else
#define CLAMPED(type, greatest, low, high) nearest_##type(low, high)
#endif

#define PACK(type, greatest) \
    DEVICE u32 pack_clamped_##type(f32 a, f32 b, f32 c, f32 d) { \
        return CLAMPED(type, greatest, a, b) | (u32)CLAMPED(type, greatest, c, d) << 16; \
    } \
    __device__ __noinline__ u32 pack_slowly_##type(f32 a, f32 b, f32 c, f32 d) { \
        return to_##type(a) | to_##type(b) << 8 | to_##type(c) << 16 | (u32)to_##type(d) << 24; \
    } \
    DEVICE u32 pack_##type(f32 a, f32 b, f32 c, f32 d) { \
        u32 word = nearest_##type(a, b) | nearest_##type(c, d) << 16; \
        if (__builtin_expect(!(fits_##type(a) & fits_##type(b) & fits_##type(c) & fits_##type(d)), 0)) \
            word = pack_slowly_##type(a, b, c, d); \
        return word; \
    }
PACK(f8e4m3, 448.0f)
PACK(f8e5m2, 57344.0f)
