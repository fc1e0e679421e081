// The operators. Each backward function takes the gradient `g` of its output, and returns one for each tensor.
// A number that may change with no new kernel is a run-time scalar. One that decides the kernel is in the text.

#pragma once

#include "context.hpp"

namespace operators {

using Gradients = std::vector<Tensor>;

inline Tensor prelu(Context& run, const Tensor& x, const Tensor& slope) {
    return run("y = prelu(x, slope)", {x, slope})[0];
}

inline Gradients prelu_backward(Context& run, const Tensor& x, const Tensor& slope, const Tensor& g) {
    return run("dx, dslope = grad(prelu(x, slope), [x, slope], g)", {x, slope, g});
}

inline Tensor hardshrink(Context& run, const Tensor& x, double lambd) {
    return run("y = hardshrink(x, lambd)", {x, lambd})[0];
}

inline Gradients hardshrink_backward(Context& run, const Tensor& x, double lambd, const Tensor& g) {
    return run("dx = grad(hardshrink(x, lambd), [x], g)", {x, lambd, g});
}

inline Tensor divide(Context& run, const Tensor& a, const Tensor& b) {
    return run("y = a / b", {a, b})[0];
}

inline Gradients divide_backward(Context& run, const Tensor& a, const Tensor& b, const Tensor& g) {
    return run("da, db = grad(a / b, [a, b], g)", {a, b, g});
}

inline Tensor avg_pool(Context& run, const Tensor& x, int window, int stride) {
    return run("y = avg_pool2d(x, " + std::to_string(window) + ", " + std::to_string(stride) + ")", {x})[0];
}

inline Gradients avg_pool_backward(Context& run, const Tensor& x, int window, int stride, const Tensor& g) {
    std::string sizes = std::to_string(window) + ", " + std::to_string(stride);
    return run("dx = grad(avg_pool2d(x, " + sizes + "), [x], g)", {x, g});
}

inline Tensor tril(Context& run, const Tensor& x, int diagonal) {
    return run("y = tril(x, " + std::to_string(diagonal) + ")", {x})[0];
}

inline Gradients tril_backward(Context& run, const Tensor& x, int diagonal, const Tensor& g) {
    return run("dx = grad(tril(x, " + std::to_string(diagonal) + "), [x], g)", {x, g});
}

}  // namespace operators
