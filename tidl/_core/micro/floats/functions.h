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

INLINE Ints first_lanes(ptrdiff_t bytes) {
    static const int32_t places[] = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
    return load(places) < (int32_t)bytes;
}

INLINE float largest_lane(Floats best) {
    FourFloats fours[LANES / 4];
    memcpy(fours, &best, sizeof fours);
    UNROLL for (int half = LANES / 8; half > 0; half /= 2)
        UNROLL for (int at = 0; at < half; at++) {
            FourInts wins = fours[at] > fours[at + half];
            FourInts other = (FourInts)fours[at + half] & ~wins;
            fours[at] = (FourFloats)(((FourInts)fours[at] & wins) | other);
        }
    const float even = fours[0][0] > fours[0][2] ? fours[0][0] : fours[0][2];
    const float odd = fours[0][1] > fours[0][3] ? fours[0][1] : fours[0][3];
    return even > odd ? even : odd;
}

/* These work on `n` vectors, step by step. One vector's chain is too long for a CPU to overlap. */
enum { SIDE_BY_SIDE = 4 };
#define EACH UNROLL for (int i = 0; i < n; i++)

INLINE void polynomial(const Floats *x, int n, const float *highest_first, int count, Floats *sum) {
    EACH sum[i] = splat_float(highest_first[0]);
    UNROLL for (int at = 1; at < count; at++)
        EACH sum[i] = fused(sum[i], x[i], splat_float(highest_first[at]));
}

/* A minimax fit of 2^r for |r| <= 1/2. */
INLINE void small_powers_of_two(const Floats *r, int n, Floats *powers) {
    static const float fit[] = {1.3264739e-3f, 9.67151672e-3f, 5.55073358e-2f,
                                0.240222424f,  0.693147004f,   1};
    polynomial(r, n, fit, 6, powers);
}

/* Replaces x by e^x, or by e^x - 1 for x up to 88. Below -87, e^x is 0, which keeps slow denormals
 * out of what follows. */
INLINE void exponentials(Floats *x, int n, int less_one) {
    /* Twice a minimax fit of (e^r - 1) / r for |r| <= ln(2) / 2, right to 5 parts in 10^7. */
    static const float fit[] = {2 * 0.00833812f, 2 * 0.041872732f, 2 * 0.16666831f,
                                2 * 0.49999401f, 2};
    /* Adding 1.5 * 2^23 leaves a rounded value in the low bits. */
    const float rounder = 0x1.8p23f + 126;
    Floats shifted[SIDE_BY_SIDE], power[SIDE_BY_SIDE], slope[SIDE_BY_SIDE];
    EACH x[i] = clamp(x[i], -87.3f, 89.2f);
    EACH shifted[i] = affine(x[i], 1.44269504f, rounder);
    EACH power[i] = shifted[i] - rounder;
    EACH x[i] = fused(power[i], splat_float(-0.693147182f), x[i]);
    EACH x[i] = fused(power[i], splat_float(1.90465430e-9f), x[i]);
    polynomial(x, n, fit, 5, slope);
    EACH {
        /* Half of 2^power, so that the largest still fits. */
        Floats half = (Floats)((Wrapping)shifted[i] << 23);
        x[i] = less_one ? fused(slope[i] * x[i], half, affine(half, 2, -1))
                        : fused(slope[i], x[i], splat_float(2)) * half;
    }
}

/* Past 6, the normal distribution's tail is taken to stay at 10^-9. So its logarithm needs none of
 * the care that `exponentials` takes, and GELU is right to 3 * 10^-7. */
INLINE void gelu(Floats *x, int n) {
    /* A minimax fit of the tail's logarithm to base 2. */
    static const float logs[] = {2.96345697e-5f, -7.37322262e-4f, 7.96910655e-3f, -5.32255992e-2f,
                                 -0.458924294f,  -1.15114498f,    -1};
    Floats distance[SIDE_BY_SIDE], rest[SIDE_BY_SIDE], whole[SIDE_BY_SIDE], tail[SIDE_BY_SIDE];
    EACH distance[i] = smaller(magnitude(x[i]), splat_float(6));
    polynomial(distance, n, logs, 7, rest);
    EACH whole[i] = rest[i] + 0x1.8p23f;
    EACH rest[i] -= whole[i] - 0x1.8p23f;
    small_powers_of_two(rest, n, tail);
    EACH tail[i] = (Floats)((Wrapping)tail[i] + ((Wrapping)whole[i] << 23));
    EACH x[i] = fused(-distance[i], tail[i], at_least(0, x[i]));
}

/* Replaces x by 1 / (1 + e^-x). That division also serves e^r, as a minimax ratio of quadratics
 * that is right to 5 parts in 10^7. Below -86, the divisor overflows and gives 0. */
INLINE void logistic(Floats *x, int n) {
    const float rounder = 0x1.8p23f + 127, linear = 6.01503038f, constant = 12.0301361f;
    Floats shifted[SIDE_BY_SIDE], above[SIDE_BY_SIDE], below[SIDE_BY_SIDE];
    EACH x[i] = clamp(x[i], -88.5f, 87);
    EACH shifted[i] = affine(x[i], -1.44269504f, rounder);
    EACH x[i] = fused(shifted[i] - rounder, splat_float(0.693147182f), x[i]);
    EACH above[i] = fused(x[i], x[i] - linear, splat_float(constant));
    EACH below[i] = fused(x[i], x[i] + linear, splat_float(constant));
    EACH above[i] = fused(above[i], (Floats)((Wrapping)shifted[i] << 23), below[i]);
    EACH x[i] = below[i] / above[i];
}

/* Whose exponential or logistic a function needs. */
INLINE Floats exponent_for(Floats x, int function) {
    switch (function) {
    case FLOAT_ELU: return at_most(0, x);
    case FLOAT_GELU_TANH: return x * affine(x * x, 0.0713548163f, 1.59576912f);
    case FLOAT_MISH: return at_most(20, x);
    case FLOAT_TANH: return at_most(10, x) * 2.0f;
    default: return x;
    }
}

INLINE Floats function_of(Floats x, Floats e, int function, float first, float second) {
    switch (function) {
    case FLOAT_ABS: return magnitude(x);
    case FLOAT_CLIP: return clamp(x, first, second);
    case FLOAT_ELU: return choose_floats(x < 0, e * first, x);
    case FLOAT_EXP:
    case FLOAT_SIGMOID: return e;
    case FLOAT_GELU_TANH:
    case FLOAT_SILU: return x * e;
    case FLOAT_HARD_SIGMOID: return clamp(affine(x, first, second), 0, 1);
    case FLOAT_HARD_SWISH: return x * clamp(affine(x, 1 / 6.0f, 0.5f), 0, 1);
    case FLOAT_LEAKY_RELU: return choose_floats(x < 0, x * first, x);
    case FLOAT_MISH: return x * (e * (e + 2.0f) / (e * (e + 2.0f) + 2.0f));
    case FLOAT_NEGATE: return -x;
    case FLOAT_RECIPROCAL: return 1.0f / x;
    case FLOAT_RSQRT: return 1.0f / square_root(x);
    case FLOAT_SQRT: return square_root(x);
    case FLOAT_SQUARE: return x * x;
    case FLOAT_TANH: return e / (e + 2.0f);
    default: return x;
    }
}

/* The compiler drops the exponentials that a function does not read. */
INLINE void apply(Floats *x, int n, int function, Activation by) {
    Floats e[SIDE_BY_SIDE];
    if (function == FLOAT_GELU) gelu(x, n);
    EACH e[i] = exponent_for(x[i], function);
    if (function == FLOAT_GELU_TANH || function == FLOAT_SIGMOID || function == FLOAT_SILU)
        logistic(e, n);
    else exponentials(e, n, function == FLOAT_ELU || function == FLOAT_TANH);
    EACH x[i] = function_of(x[i], e[i], function, by.first, by.second);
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
