// The instructions saturate, but only the first gives 0 for NaN.
DEVICE i32 to_i32(f32 x) { return __float2int_rz(x); }
DEVICE i32 to_i32(f64 x) { return x != x ? 0 : __double2int_rz(x); }
DEVICE i64 to_i64(f32 x) { return x != x ? 0 : __float2ll_rz(x); }
DEVICE i64 to_i64(f64 x) { return x != x ? 0 : __double2ll_rz(x); }

DEVICE i32 within(i32 x, i32 low, i32 high) { return x < low ? low : x > high ? high : x; }
DEVICE u8 to_u8(f64 x) { return (u8)within(to_i32(x), 0, 255); }
DEVICE i8 to_i8(f64 x) { return (i8)within(to_i32(x), -128, 127); }
