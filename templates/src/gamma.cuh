// For a negative number `lgammaf` subtracts two logarithms, and loses digits where they nearly cancel.
__device__ __noinline__ f32 log_gamma_slowly(f32 x) { return (f32)lgamma((f64)x); }
DEVICE f32 log_gamma(f32 x) { return x < 0 ? log_gamma_slowly(x) : lgammaf(x); }
DEVICE f64 log_gamma(f64 x) { return lgamma(x); }
