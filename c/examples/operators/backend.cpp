#include "backend.hpp"

#include <dlfcn.h>

#include <cstring>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

namespace operators {
namespace {

constexpr size_t alignment = 256;

class Cpu final : public Backend {
public:
    ~Cpu() override {
        for (void* block : blocks_) operator delete(block, std::align_val_t(alignment));
    }

    void* allocate(size_t bytes) override {
        return blocks_.emplace_back(operator new(bytes, std::align_val_t(alignment)));
    }

    void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
    void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
    void* stream() const override { return nullptr; }
    std::function<void()> capture(std::function<void()> work) override { return work; }

private:
    std::vector<void*> blocks_;
};

// Calls a function of the CUDA driver. The driver is opened at run time, so that building needs no toolkit.
template <class... Arguments>
int try_driver(const char* name, Arguments... arguments) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    void* function = library ? dlsym(library, name) : nullptr;
    if (!function) throw std::runtime_error(std::string("there is no CUDA driver with ") + name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
    if (int code = try_driver(name, arguments...)) {
        const char* cause = nullptr;
        try_driver("cuGetErrorString", code, &cause);
        throw std::runtime_error(std::string(name) + ": " + (cause ? cause : "an unknown error"));
    }
}

// It hands out pieces of one block, since the driver allocates nothing during a capture.
class Cuda final : public Backend {
public:
    explicit Cuda(int ordinal) {
        constexpr unsigned non_blocking = 1;
        void* context;
        driver("cuInit", 0u);
        driver("cuDeviceGet", &device_, ordinal);
        driver("cuDevicePrimaryCtxRetain", &context, device_);
        driver("cuCtxSetCurrent", context);
        driver("cuStreamCreate", &stream_, non_blocking);
        driver("cuMemAlloc_v2", &block_, block_bytes);
    }

    ~Cuda() override {
        try_driver("cuStreamSynchronize", stream_);
        try_driver("cuMemFree_v2", block_);
        try_driver("cuStreamDestroy_v2", stream_);
        try_driver("cuDevicePrimaryCtxRelease_v2", device_);
    }

    void* allocate(size_t bytes) override {
        if (bytes > block_bytes - used_) throw std::runtime_error("the example's block of GPU memory is used up");
        char* piece = block_ + used_;
        used_ += (bytes + alignment - 1) / alignment * alignment;
        return piece;
    }

    void upload(void* to, const void* from, size_t bytes) override {
        driver("cuMemcpyHtoDAsync_v2", to, from, bytes, stream_);
        driver("cuStreamSynchronize", stream_);
    }

    void download(void* to, const void* from, size_t bytes) override {
        driver("cuMemcpyDtoHAsync_v2", to, from, bytes, stream_);
        driver("cuStreamSynchronize", stream_);
    }

    void* stream() const override { return stream_; }

    std::function<void()> capture(std::function<void()> work) override {
        // The strictest mode, in which any thread's wait or allocation breaks the capture.
        constexpr int global = 0;
        void *graph, *instance;
        driver("cuStreamBeginCapture_v2", stream_, global);
        work();
        driver("cuStreamEndCapture", stream_, &graph);
        driver("cuGraphInstantiateWithFlags", &instance, graph, 0ull);
        driver("cuGraphDestroy", graph);
        std::shared_ptr<void> owned(instance, [](void* done) { try_driver("cuGraphExecDestroy", done); });
        return [this, owned] { driver("cuGraphLaunch", owned.get(), stream_); };
    }

private:
    static constexpr size_t block_bytes = 64 << 20;

    int device_;
    void* stream_;
    char* block_;
    size_t used_ = 0;
};

}  // namespace

std::unique_ptr<Backend> Backend::open(DLDevice device) {
    if (device.device_type == kDLCUDA) return std::make_unique<Cuda>(device.device_id);
    return std::make_unique<Cpu>();
}

}  // namespace operators
