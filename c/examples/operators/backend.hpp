// What a framework has already: its own memory, stream and graphs. hotfuse only borrows them.

#pragma once

#include <functional>
#include <hotfuse.h>
#include <memory>

namespace operators {

class Backend {
public:
    static std::unique_ptr<Backend> open(DLDevice device);
    virtual ~Backend() = default;

    // Memory that is aligned to 256 bytes, and lasts as long as the back end does.
    virtual void* allocate(size_t bytes) = 0;
    // Copies in the stream's order, to or from the host, and waits.
    virtual void upload(void* to, const void* from, size_t bytes) = 0;
    virtual void download(void* to, const void* from, size_t bytes) = 0;
    virtual void* stream() const = 0;
    // Records what `work` queues without running it, and returns a function that launches the graph. On a CPU, which
    // has no graphs, that function calls `work`.
    virtual std::function<void()> capture(std::function<void()> work) = 0;
};

}  // namespace operators
