// Zero, since grids have one dimension, but no compiler knows that.
DEVICE u32 hidden_zero() { return gridDim.y - 1; }
// The assembler learns that one from the exit in `begin_kernel`. It never learns this one.
DEVICE u32 secret_zero() { return gridDim.z - 1; }

DEVICE void await_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel be scheduled, once every block has got here.
DEVICE void admit_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The wait comes first, so that a next kernel which does not wait still follows all that this one does. A kernel that
// yields has admitted the next already.
DEVICE void begin_kernel() {
    await_previous();
    admit_next();
#if __CUDA_ARCH__ >= 900
    // A non-coherent load may be moved above a wait, but no load may be moved above an exit.
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p exit; }" ::"r"(hidden_zero()) : "memory");
#endif
}
