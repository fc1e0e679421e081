// The glue between a framework and hotfuse: it prepares a program once for each set of shapes, and runs it on the
// framework's memory and stream.

#pragma once

#include <hotfuse.hpp>
#include <map>
#include <variant>

#include "backend.hpp"

namespace operators {

// A row-major tensor of floats, in a back end's memory.
struct Tensor {
    std::vector<int64_t> shape;
    void* data;

    size_t size() const;
};

// One thread's device, with its back end and its prepared calls.
class Context {
public:
    explicit Context(const std::string& device) : device_(device), backend_(Backend::open(device_.dlpack())) {}

    const hotfuse::Device& device() const { return device_; }
    Backend& backend() { return *backend_; }

    // Runs a program on tensors and numbers, in the order that it first reads them, and returns its outputs.
    std::vector<Tensor> operator()(const std::string& source, std::vector<std::variant<Tensor, double>> arguments);

private:
    hotfuse::Device device_;
    std::unique_ptr<Backend> backend_;
    std::map<std::string, hotfuse::Call> calls_;
};

}  // namespace operators
