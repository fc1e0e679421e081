// The greatest of several integers is the same in whatever order they arrive.
DEVICE void keep_greatest(i32* at, i32 value) { asm volatile("red.global.max.s32 [%0], %1;" ::"l"(at), "r"(value)); }
DEVICE void keep_greatest(i64* at, i64 value) { asm volatile("red.global.max.s64 [%0], %1;" ::"l"(at), "l"(value)); }
