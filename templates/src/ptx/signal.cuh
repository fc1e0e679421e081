// Whether this thread is the one that changed the word from 0 to 1.
DEVICE bool claim(u32* word) { return atomicCAS(word, 0, 1) == 0; }

// Lets the host see this thread's earlier writes before its later ones.
DEVICE void publish() { __threadfence_system(); }

// Prints a line, and stops all of the context's kernels with CUDA_ERROR_ASSERT.
[[noreturn]] __device__ __noinline__ void fail_assertion(const char* format, u64 value, u64 bound) {
    printf("hotfuse: ");
    printf(format, value, bound);
    printf("\n");
    __assertfail("the data is valid", "hotfuse", 0, "hotfuse_kernel", 1);
    __trap();
    __builtin_unreachable();
}
