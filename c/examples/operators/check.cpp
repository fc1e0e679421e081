// Checks each operator, forward and backward, against plain loops. On a GPU it does so on its own stream, and again
// with new data in a graph that it has captured. All that follows a fault, which must leave the device usable.
// Usage: check [cpu | cuda | cuda:N]

#include <cmath>
#include <cstdio>

#include "operators.hpp"

using namespace operators;

namespace {

constexpr int batch = 4, channels = 5, height = 37, width = 41;
constexpr int window = 3, stride = 2, diagonal = 2;
constexpr int pooled_height = (height - window) / stride + 1, pooled_width = (width - window) / stride + 1;
constexpr double lambd = 0.5;

using Results = std::map<std::string, Tensor>;
using Expected = std::map<std::string, std::vector<double>>;

// A tensor, with a copy on the host.
struct Input : Tensor {
    Input(Backend& backend, std::vector<int64_t> extents) : Tensor{extents, nullptr}, host(size()) {
        data = backend.allocate(size() * sizeof(float));
    }

    // Fills it with new numbers from `low` to `high`.
    void draw(Backend& backend, float low, float high) {
        static uint32_t state = 1;
        for (float& value : host) {
            state = state * 1664525 + 1013904223;
            value = low + (high - low) * static_cast<float>(state >> 8) / (1 << 24);
        }
        backend.upload(data, host.data(), size() * sizeof(float));
    }

    std::vector<float> host;
};

struct Inputs {
    explicit Inputs(Backend& backend)
        : x(backend, {batch, channels, height, width}),
          g(backend, x.shape),
          slope(backend, {channels}),
          divisor(backend, {channels, 1, width}),
          pooled_g(backend, {batch, channels, pooled_height, pooled_width}) {}

    void draw(Backend& backend) {
        for (Input* input : {&x, &g, &slope, &pooled_g}) input->draw(backend, -1, 1);
        divisor.draw(backend, 1, 2);
    }

    Input x, g, slope, divisor, pooled_g;
};

Results by_operators(Context& run, const Inputs& in) {
    Gradients of_prelu = prelu_backward(run, in.x, in.slope, in.g);
    Gradients of_divide = divide_backward(run, in.x, in.divisor, in.g);
    return {
        {"prelu", prelu(run, in.x, in.slope)},
        {"prelu dx", of_prelu[0]},
        {"prelu dslope", of_prelu[1]},
        {"hardshrink", hardshrink(run, in.x, lambd)},
        {"hardshrink dx", hardshrink_backward(run, in.x, lambd, in.g)[0]},
        {"divide", divide(run, in.x, in.divisor)},
        {"divide da", of_divide[0]},
        {"divide db", of_divide[1]},
        {"avg_pool", avg_pool(run, in.x, window, stride)},
        {"avg_pool dx", avg_pool_backward(run, in.x, window, stride, in.pooled_g)[0]},
        {"tril", tril(run, in.x, diagonal)},
        {"tril dx", tril_backward(run, in.x, diagonal, in.g)[0]},
    };
}

Expected by_loops(const Inputs& in) {
    Expected out;
    out["prelu dslope"].resize(in.slope.size());
    out["divide db"].resize(in.divisor.size());
    for (size_t i = 0; i < in.x.size(); i++) {
        int column = i % width, row = i / width % height, channel = i / width / height % channels;
        double x = in.x.host[i], g = in.g.host[i];
        double slope = in.slope.host[channel], divisor = in.divisor.host[channel * width + column];
        out["prelu"].push_back(x > 0 ? x : slope * x);
        out["prelu dx"].push_back(x > 0 ? g : slope * g);
        out["prelu dslope"][channel] += x > 0 ? 0 : x * g;
        out["hardshrink"].push_back(std::abs(x) > lambd ? x : 0);
        out["hardshrink dx"].push_back(std::abs(x) > lambd ? g : 0);
        out["divide"].push_back(x / divisor);
        out["divide da"].push_back(g / divisor);
        out["divide db"][channel * width + column] -= g * x / (divisor * divisor);
        out["tril"].push_back(column - row <= diagonal ? x : 0);
        out["tril dx"].push_back(column - row <= diagonal ? g : 0);
    }

    out["avg_pool"].resize(in.pooled_g.size());
    out["avg_pool dx"].resize(in.x.size());
    for (size_t i = 0; i < in.pooled_g.size(); i++) {
        int column = i % pooled_width, row = i / pooled_width % pooled_height, image = i / pooled_width / pooled_height;
        for (int tap = 0; tap < window * window; tap++) {
            int source = (image * height + row * stride + tap / window) * width + column * stride + tap % window;
            out["avg_pool"][i] += in.x.host[source] / double{window * window};
            out["avg_pool dx"][source] += in.pooled_g.host[i] / double{window * window};
        }
    }
    return out;
}

// Prints each result that differs, and returns whether all agree.
bool compare(Backend& backend, const Results& results, const Expected& expected, const char* manner) {
    size_t right = 0;
    for (const auto& [name, want] : expected) {
        std::vector<float> got(results.at(name).size());
        if (got.size() != want.size()) {
            std::printf("%s has %zu elements, and should have %zu\n", name.c_str(), got.size(), want.size());
            continue;
        }
        backend.download(got.data(), results.at(name).data, got.size() * sizeof(float));
        size_t i = 0;
        while (i < got.size() && std::abs(got[i] - want[i]) <= 2e-5 * (1 + std::abs(want[i]))) i++;
        if (i == got.size()) {
            right++;
        } else {
            std::printf("%s has %g at %zu, and should have %g\n", name.c_str(), got[i], i, want[i]);
        }
    }
    std::printf("%s: %zu of %zu results agree with plain loops\n", manner, right, expected.size());
    return right == expected.size();
}

// A CPU's run returns a fault in its data. A GPU keeps it, if asked to, until the host has waited for the stream.
bool reports_a_fault(Context& run) {
    Backend& backend = run.backend();
    int64_t index = 3, extent = 3;
    float found;
    DLTensor x = {backend.allocate(extent * sizeof(float)), run.device().dlpack(), 1, {kDLFloat, 32, 1}, &extent, nullptr, 0};
    DLTensor i = {backend.allocate(sizeof index), x.device, 0, {kDLInt, 64, 1}, nullptr, nullptr, 0};
    backend.upload(i.data, &index, sizeof index);
    std::vector<hotfuse_input> inputs = {hotfuse::input(x), hotfuse::input(i)};
    hotfuse::Call call(hotfuse::Program("y = take(x, i)"), run.device(), inputs);
    DLTensor y = call.outputs()[0];
    y.data = backend.allocate(sizeof found);
    try {
        call.run(inputs, {y}, {backend.stream(), nullptr, 0, HOTFUSE_FAULT_REPORT, false});
        backend.download(&found, y.data, sizeof found);
        run.device().take_fault();
    } catch (const hotfuse::Error& error) {
        std::printf("A bad index is reported: %s\n", error.what());
        return error.status() == HOTFUSE_ERROR_DATA;
    }
    std::printf("A bad index was not reported\n");
    return false;
}

}  // namespace

int main(int count, char** arguments) try {
    Context run(count > 1 ? arguments[1] : "cpu");
    Backend& backend = run.backend();
    std::printf("%s\n", run.device().model().c_str());

    bool agree = reports_a_fault(run);
    Inputs inputs(backend);
    inputs.draw(backend);
    Results results = by_operators(run, inputs);
    agree &= compare(backend, results, by_loops(inputs), "First calls");

    // The data changes after the capture, so only the launch can give the right results.
    auto launch = backend.capture([&] { results = by_operators(run, inputs); });
    inputs.draw(backend);
    launch();
    agree &= compare(backend, results, by_loops(inputs), backend.stream() ? "A captured graph" : "Second calls");
    return agree ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
