// Classes that own the handles of hotfuse.h, and throw its failures. It needs C++17.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A copy shares its handle, and threads may share an object.

#ifndef HOTFUSE_HPP
#define HOTFUSE_HPP

#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "hotfuse.h"

namespace hotfuse {

// A failure, with its message in what().
class Error : public std::runtime_error {
public:
    Error(hotfuse_status status, const char* message) : std::runtime_error(message), status_(status) {}
    hotfuse_status status() const noexcept { return status_; }

private:
    hotfuse_status status_;
};

inline void check(hotfuse_status status) {
    if (status != HOTFUSE_OK) throw Error(status, hotfuse_last_error());
}

namespace detail {

// C would stop reading at a zero byte, and take only a part of the text.
inline const char* whole(const std::string& text, const char* refusal) {
    if (text.find('\0') != std::string::npos) throw Error(HOTFUSE_ERROR_ARGUMENT, refusal);
    return text.c_str();
}

}  // namespace detail

// An input that points to a tensor, which must outlive it.
inline hotfuse_input input(const DLTensor& tensor) { return {HOTFUSE_TENSOR, &tensor, 0, 0}; }
hotfuse_input input(const DLTensor&&) = delete;

// A run-time scalar, whose kind follows from its type.
template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
hotfuse_input input(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
        return {HOTFUSE_FLOAT, nullptr, 0, static_cast<double>(number)};
    } else {
        auto integer = static_cast<int64_t>(number);
        if (static_cast<Number>(integer) != number || (std::is_unsigned_v<Number> && integer < 0)) {
            throw Error(HOTFUSE_ERROR_ARGUMENT, "an integer scalar does not fit in int64_t");
        }
        return {std::is_same_v<Number, bool> ? HOTFUSE_BOOL : HOTFUSE_INT, nullptr, integer, 0};
    }
}

// A parameter that borrows a vector, a list in braces, or a pointer and a count. It allocates nothing.
template <class Item>
struct List {
    List(const Item* items, size_t count) : items(items), count(count) {}
    List(const std::vector<Item>& vector) : List(vector.data(), vector.size()) {}
    List(std::initializer_list<Item> list) : List(list.begin(), list.size()) {}

    const Item* items;
    size_t count;
};

class Device {
public:
    explicit Device(const std::string& name = "auto") {
        hotfuse_device* device;
        check(hotfuse_device_open(detail::whole(name, "`name` has a zero byte"), &device));
        handle_.reset(device, hotfuse_device_free);
    }

    DLDevice dlpack() const {
        DLDevice device;
        check(hotfuse_device_dlpack(get(), &device));
        return device;
    }

    std::string model() const {
        const char* model;
        check(hotfuse_device_model(get(), &model));
        return model;
    }

    void seed(uint64_t seed) const { check(hotfuse_device_seed(get(), seed)); }
    void take_fault() const { check(hotfuse_device_take_fault(get())); }
    const hotfuse_device* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<hotfuse_device> handle_;
};

class Program {
public:
    explicit Program(const std::string& source) {
        hotfuse_program* program;
        check(hotfuse_program_parse(detail::whole(source, "`source` has a zero byte"), &program));
        handle_.reset(program, hotfuse_program_free);
    }

    std::vector<std::string> inputs() const { return names(hotfuse_program_inputs); }
    std::vector<std::string> outputs() const { return names(hotfuse_program_outputs); }
    const hotfuse_program* get() const noexcept { return handle_.get(); }

private:
    std::vector<std::string> names(decltype(hotfuse_program_inputs) ask) const {
        const char* const* names;
        size_t count;
        check(ask(get(), &names, &count));
        return {names, names + count};
    }

    std::shared_ptr<hotfuse_program> handle_;
};

class Call {
public:
    Call(const Program& program, const Device& device, List<hotfuse_input> inputs,
         const hotfuse_prepare_options& options = {}) {
        hotfuse_call* call;
        check(hotfuse_call_prepare(program.get(), device.get(), inputs.items, inputs.count, &options, &call));
        handle_.reset(call, hotfuse_call_free);
    }

    // Their data is null. Their shapes and strides are valid while this object or a copy of it lives.
    std::vector<DLTensor> outputs() const {
        const DLTensor* outputs;
        size_t count;
        check(hotfuse_call_outputs(get(), &outputs, &count));
        return {outputs, outputs + count};
    }

    size_t output_bytes(size_t output) const {
        size_t bytes;
        check(hotfuse_call_output_bytes(get(), output, &bytes));
        return bytes;
    }

    size_t scratch_bytes() const {
        size_t bytes;
        check(hotfuse_call_scratch_bytes(get(), &bytes));
        return bytes;
    }

    void run(List<hotfuse_input> inputs, List<DLTensor> outputs, const hotfuse_run_options& options = {}) const {
        check(hotfuse_call_run(get(), inputs.items, inputs.count, outputs.items, outputs.count, &options));
    }

    std::string explain(hotfuse_detail detail = HOTFUSE_EXPLAIN_PLAN) const {
        const char* text;
        check(hotfuse_call_explain(get(), detail, &text));
        return text;
    }

    const hotfuse_call* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<hotfuse_call> handle_;
};

}  // namespace hotfuse

#endif
