/* Functions of float vectors, from operations that IEEE 754 defines to the bit. */

INLINE Floats load_floats(const void *address) { return (Floats)load(address); }
INLINE Floats choose_floats(Ints mask, Floats a, Floats b) {
    return (Floats)choose(mask, (Ints)a, (Ints)b);
}
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats at_least(float low, Floats x) { return larger(splat_float(low), x); }
INLINE Floats at_most(float high, Floats x) { return smaller(splat_float(high), x); }
INLINE Floats clamp(Floats x, float low, float high) { return at_most(high, at_least(low, x)); }
INLINE Floats affine(Floats x, float gain, float offset) {
    return fused(x, splat_float(gain), splat_float(offset));
}

INLINE Floats polynomial(Floats x, const float *highest_first, int count) {
    Floats sum = splat_float(highest_first[0]);
    UNROLL for (int at = 1; at < count; at++) sum = fused(sum, x, splat_float(highest_first[at]));
    return sum;
}

/* e^x = 2^n * e^rest. Gives 2^(n - 1), so that the largest n still fits, and 2 * (e^rest - 1) / rest.
 * The power is 0 for x below -87, which keeps slow denormals out of what follows. */
INLINE Floats split_exponential(Floats x, Floats *half_power, Floats *rest) {
    /* A minimax fit for |rest| <= ln(2) / 2: e^rest - 1 is right to 5 parts in 10^7. */
    static const float fit[] = {2 * 0.00833812f, 2 * 0.041872732f, 2 * 0.16666831f,
                                2 * 0.49999401f, 2};
    /* Adding 1.5 * 2^23 leaves a rounded value in the low bits. */
    const float rounder = 0x1.8p23f + 126;
    x = clamp(x, -87.3f, 89.2f);
    Floats shifted = affine(x, 1.44269504f, rounder), n = shifted - rounder;
    *half_power = (Floats)((Wrapping)shifted << 23);
    *rest = fused(n, splat_float(1.90465430e-9f), fused(n, splat_float(-0.693147182f), x));
    return polynomial(*rest, fit, 5);
}

INLINE Floats exponential(Floats x) {
    Floats half_power, rest, slope = split_exponential(x, &half_power, &rest);
    return fused(slope, rest, splat_float(2)) * half_power;
}

/* For x up to 88. */
INLINE Floats exponential_less_one(Floats x) {
    Floats half_power, rest, slope = split_exponential(x, &half_power, &rest);
    return fused(slope * rest, half_power, affine(half_power, 2, -1));
}

/* x times the logistic function of `gate`. */
INLINE Floats gated(Floats x, Floats gate) { return x / (exponential(-gate) + 1.0f); }

INLINE Floats gelu(Floats x) {
    /* A minimax fit of the logarithm of the normal distribution's tail: GELU is right to 2 * 10^-7. */
    static const float fit[] = {1.6541228e-5f, -4.7782715e-4f, 5.422872e-3f, -3.6756013e-2f,
                                -0.3181833f,   -0.79789686f,   -0.69314718f};
    Floats distance = at_most(13.5f, magnitude(x));
    return fused(-distance, exponential(polynomial(distance, fit, 7)), at_least(0, x));
}

INLINE Floats function_of(Floats x, int function, float first, float second) {
    Floats t;
    switch (function) {
    case FLOAT_ABS: return magnitude(x);
    case FLOAT_CLIP: return clamp(x, first, second);
    case FLOAT_ELU: return choose_floats(x < 0, exponential_less_one(at_most(0, x)) * first, x);
    case FLOAT_EXP: return exponential(x);
    case FLOAT_GELU: return gelu(x);
    case FLOAT_GELU_TANH: return gated(x, x * affine(x * x, 0.0713548163f, 1.59576912f));
    case FLOAT_HARD_SIGMOID: return clamp(affine(x, first, second), 0, 1);
    case FLOAT_HARD_SWISH: return x * clamp(affine(x, 1 / 6.0f, 0.5f), 0, 1);
    case FLOAT_LEAKY_RELU: return choose_floats(x < 0, x * first, x);
    case FLOAT_MISH:
        t = exponential(at_most(20, x));
        t = t * (t + 2.0f);
        return x * (t / (t + 2.0f));
    case FLOAT_NEGATE: return -x;
    case FLOAT_RECIPROCAL: return 1.0f / x;
    case FLOAT_RSQRT: return 1.0f / square_root(x);
    case FLOAT_SIGMOID: return gated(splat_float(1), x);
    case FLOAT_SILU: return gated(x, x);
    case FLOAT_SQRT: return square_root(x);
    case FLOAT_SQUARE: return x * x;
    case FLOAT_TANH:
        t = exponential_less_one(at_most(10, x) * 2.0f);
        return t / (t + 2.0f);
    default: return x;
    }
}

INLINE Floats combination_of(Floats a, Floats b, int function) {
    switch (function) {
    case PAIR_ADD: return a + b;
    case PAIR_DIVIDE: return a / b;
    case PAIR_MAXIMUM: return choose_floats(a != a, a, larger(a, b));
    case PAIR_MINIMUM: return choose_floats(a != a, a, smaller(a, b));
    case PAIR_MULTIPLY: return a * b;
    case PAIR_PRELU: return choose_floats(a < 0, a * b, a);
    case PAIR_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    default: return a - b;
    }
}
