// Whether this thread is the one that changed the word from 0 to 1.
DEVICE bool claim(u32* word) { return atomicCAS(word, 0, 1) == 0; }

// Lets the host see this thread's earlier writes before its later ones.
DEVICE void publish() { __threadfence_system(); }

// The system call behind printf, which takes its arguments from any memory.
extern "C" __device__ int vprintf(const char* format, const void* arguments);

// Prints a line with two numbers, and stops all of the context's kernels with CUDA_ERROR_ASSERT. printf would put
// them on a stack, and the assembler often gives a kernel with a stack many more registers.
[[noreturn]] __device__ __noinline__ void fail_assertion(const char* format, const u64* numbers) {
    printf("hotfuse: ");
    vprintf(format, numbers);
    printf("\n");
    __assertfail("the data is valid", "hotfuse", 0, "hotfuse_kernel", 1);
    __trap();
    __builtin_unreachable();
}
