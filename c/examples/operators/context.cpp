#include "context.hpp"

namespace operators {

size_t Tensor::size() const {
    size_t size = 1;
    for (int64_t extent : shape) size *= extent;
    return size;
}

std::vector<Tensor> Context::operator()(const std::string& source,
                                        std::vector<std::variant<Tensor, double>> arguments) {
    std::string key = source;
    std::vector<DLTensor> described(arguments.size());
    std::vector<hotfuse_input> inputs(arguments.size());
    for (size_t i = 0; i < arguments.size(); i++) {
        if (Tensor* tensor = std::get_if<Tensor>(&arguments[i])) {
            int rank = static_cast<int>(tensor->shape.size());
            described[i] = {tensor->data, device_.dlpack(), rank, {kDLFloat, 32, 1}, tensor->shape.data(), nullptr, 0};
            inputs[i] = hotfuse::input(described[i]);
            key += "\ntensor";
            for (int64_t extent : tensor->shape) key += ' ' + std::to_string(extent);
        } else {
            inputs[i] = hotfuse::input(std::get<double>(arguments[i]));
            key += "\nnumber";
        }
    }

    auto found = calls_.find(key);
    if (found == calls_.end()) {
        hotfuse_prepare_options options = {};
        options.stream = backend_->stream();
        found = calls_.emplace(key, hotfuse::Call(hotfuse::Program(source), device_, inputs, options)).first;
    }
    const hotfuse::Call& call = found->second;

    // The outputs are row-major, because every input is.
    std::vector<DLTensor> outputs = call.outputs();
    std::vector<Tensor> results;
    for (DLTensor& output : outputs) {
        output.data = backend_->allocate(call.output_bytes(results.size()));
        results.push_back({{output.shape, output.shape + output.ndim}, output.data});
    }
    size_t scratch = call.scratch_bytes();
    call.run(inputs, outputs, {backend_->stream(), backend_->allocate(scratch), scratch, HOTFUSE_FAULT_ASSERT, false});
    return results;
}

}  // namespace operators
