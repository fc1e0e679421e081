// An integer's power, by squaring and multiplying. A negative exponent counts as 0.
template <class T> DEVICE T power(T base, T exponent) {
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = (T)mul(base, base))
        if (exponent & 1) result = (T)mul(result, base);
    return result;
}
