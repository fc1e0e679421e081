// Tests the parts of hotfuse.hpp that the example does not use.

#undef NDEBUG
#include <cassert>
#include <hotfuse.hpp>

using hotfuse::input;

namespace {

template <class Work>
bool throws(hotfuse_status status, const std::string& part, Work work) try {
    work();
    return false;
} catch (const hotfuse::Error& error) {
    return error.status() == status && std::string(error.what()).find(part) != std::string::npos;
}

}  // namespace

int main() {
    int64_t values[] = {1, 2}, shape[] = {2};
    DLTensor x = {values, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, shape, nullptr, 0};

    // A call outlives the program and the device that it was prepared with.
    hotfuse::Call call = [&] {
        hotfuse::Device device("cpu");
        device.seed(1);
        device.take_fault();
        hotfuse::Program program("y = x * n + on");
        assert((program.inputs() == std::vector<std::string>{"x", "n", "on"}));
        assert(program.outputs() == std::vector<std::string>{"y"});
        return hotfuse::Call(program, device, {input(x), input(0), input(false)});
    }();
    hotfuse::Call copy = call;
    hotfuse::Call moved = std::move(call);
    copy.run({input(x), input(3), input(true)}, {x});
    moved.run({input(x), input(2), input(false)}, {x});
    assert(values[0] == 8 && values[1] == 14);
    assert(copy.explain().find("launch") != std::string::npos);

    assert(throws(HOTFUSE_ERROR_ARGUMENT, "`call` is null", [&] { call.scratch_bytes(); }));
    assert(throws(HOTFUSE_ERROR_ARGUMENT, "HOTFUSE_FLOAT", [&] { copy.run({input(x), input(.5), input(true)}, {x}); }));
    assert(throws(HOTFUSE_ERROR_SYNTAX, "y = (", [] { hotfuse::Program("y = ("); }));
    assert(throws(HOTFUSE_ERROR_ARGUMENT, "zero byte", [] { hotfuse::Program(std::string("y = x\0 + 1", 10)); }));
    assert(throws(HOTFUSE_ERROR_ARGUMENT, "zero byte", [] { hotfuse::Device(std::string("cuda\0:1", 7)); }));
    assert(input(uint64_t{INT64_MAX}).integer == INT64_MAX && input(INT64_MIN).integer == INT64_MIN);
    assert(throws(HOTFUSE_ERROR_ARGUMENT, "does not fit", [] { input(uint64_t{1} << 63); }));
    assert(throws(HOTFUSE_ERROR_CONFIG, "tpu", [] { hotfuse::Device("tpu"); }));
}
