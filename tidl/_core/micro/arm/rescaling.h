/* ../rescaling.h in Arm's own rounding instructions. */

typedef struct {
    Floats scale, offset;
    Ints multiplier, left_shift;
} Scaling;

/* REQUANT_FLOAT without an offset, as all but TI's networks have it. */
enum { REQUANT_SCALED = -1 };

INLINE Scaling scaling_across(const Requantization *requant, ptrdiff_t channel, int method) {
    if (method <= REQUANT_FLOAT)
        return (Scaling){(Floats)load(requant->scales + channel), splat_float(requant->offset)};
    return (Scaling){.multiplier = load(requant->multipliers + channel),
                     .left_shift = ~load(requant->shifts + channel)};
}

INLINE Scaling scaling_of(const Requantization *requant, int channel, int method) {
    if (method <= REQUANT_FLOAT)
        return (Scaling){splat_float(requant->scales[channel]), splat_float(requant->offset)};
    return (Scaling){.multiplier = splat(requant->multipliers[channel]),
                     .left_shift = splat(~requant->shifts[channel])};
}

/* The nudge's two terms are the roundings of sqrdmulh, at bit 31, and of srshl. */
INLINE Ints rescale(Ints sum, const Scaling *by, int method) {
    if (method <= REQUANT_FLOAT) {
        Floats real = __builtin_convertvector(sum, Floats) * by->scale;
        if (method == REQUANT_FLOAT) real += by->offset;
        return (Ints)vcvtnq_s32_f32((float32x4_t)real);
    }
    int32x4_t once = vqrdmulhq_s32((int32x4_t)sum, (int32x4_t)by->multiplier);
    if (method == REQUANT_FIXED_SIGNED) once = vsraq_n_s32(once, (int32x4_t)sum, 31);
    return (Ints)vrshlq_s32(once, (int32x4_t)by->left_shift);
}

/* TFLite's float64 rule, if that is all that these channels have. fcvtas takes ties away from zero.
 * Results are left for the caller's packing to saturate. */
INLINE int rescaled_by_float64(const Requantization *requant, int32_t *sums, int count, int channel,
                               int channel_step) {
    const ScalarChannel *own = requant->channels + channel;
    if (requant->rounding != ROUND_FLOAT64 || !requant->is_linear) return 0;
    for (int at = 0; at < count; at++, own += channel_step) {
        const double real = (double)(sums[at] + own->bias) * own->gain;
        __asm__("fcvtas %w0, %d1" : "=r"(sums[at]) : "w"(real));
    }
    return 1;
}

INLINE int cheapest_method(const Requantization *requant) {
    const int is_scaled = requant->method == REQUANT_FLOAT && requant->offset == 0;
    return is_scaled ? REQUANT_SCALED : requant->method;
}
