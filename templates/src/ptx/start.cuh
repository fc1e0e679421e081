// Zero, since grids have one dimension, but no compiler knows that.
DEVICE u32 hidden_zero() { return gridDim.y - 1; }

// Lets the next kernel be scheduled, and waits for the results of the one before.
DEVICE void begin_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    // A non-coherent load may be moved above a wait, but no load may be moved above an exit.
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p exit; }" ::"r"(hidden_zero()) : "memory");
#endif
}
