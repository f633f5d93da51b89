/* The output stage, on vectors of sums. */

/* What one vector of sums is rescaled by. */
typedef struct {
    Floats scale, offset;
    Ints multiplier, shift;
    Longs even_nudge, odd_nudge;
} Scaling;

typedef struct {
    Ints zero_point, low, high;
} Saturation;

INLINE Ints wrapping_add(Ints a, Ints b) { return (Ints)((Wrapping)a + (Wrapping)b); }

/* For a channel in each lane, from an even one on. */
INLINE Scaling scaling_across(const Stage *stage, ptrdiff_t channel, int method) {
    if (method == STAGE_FLOAT)
        return (Scaling){(Floats)load(stage->scales + channel), splat_float(stage->offset)};
    return (Scaling){.multiplier = load(stage->multipliers + channel),
                     .shift = load(stage->shifts + channel),
                     .even_nudge = (Longs)load(stage->even_nudges + (channel >> 1)),
                     .odd_nudge = (Longs)load(stage->odd_nudges + (channel >> 1))};
}

/* For one channel in every lane. */
INLINE Scaling scaling_of(const Stage *stage, int channel, int method) {
    if (method == STAGE_FLOAT)
        return (Scaling){splat_float(stage->scales[channel]), splat_float(stage->offset)};
    const int64_t *nudges = channel & 1 ? stage->odd_nudges : stage->even_nudges;
    Longs nudge = (Longs){0} + (uint64_t)nudges[channel >> 1];
    return (Scaling){.multiplier = splat(stage->multipliers[channel]),
                     .shift = splat(stage->shifts[channel]),
                     .even_nudge = nudge,
                     .odd_nudge = nudge};
}

INLINE Ints rescale(Ints sum, const Scaling *by, int method) {
    if (method == STAGE_FLOAT) return scale_and_round(sum, by->scale, by->offset);
    Longs even = (Longs)multiply_even(sum, by->multiplier);
    Longs odd = (Longs)multiply_even(odd_ints(sum), odd_ints(by->multiplier));
    if (method == STAGE_FIXED_SIGNED) {
        even -= even >> 32 & 1ull << 31;
        odd -= odd >> 32 & 1ull << 31;
    }
    return high_halves(even + by->even_nudge, odd + by->odd_nudge) >> by->shift;
}

INLINE Saturation saturation_of(const Stage *stage) {
    return (Saturation){splat16(stage->zero_point), splat8(stage->low), splat8(stage->high)};
}

/* Four vectors to one of bytes. This undoes two zips; `gather_quads` gives a, b, c, d in order. */
INLINE Ints narrow(Ints a, Ints b, Ints c, Ints d, const Saturation *to) {
    Ints bytes = pack_bytes(add_saturated16(pack_words(a, b), to->zero_point),
                            add_saturated16(pack_words(c, d), to->zero_point));
    return min_bytes(max_bytes(bytes, to->low), to->high);
}

/* Whether packing alone saturates as the stage should, as it does after most ReLUs. */
INLINE int is_plain(const Stage *stage) {
    return stage->zero_point == 0 && stage->low == 0 && stage->high == 255;
}

INLINE Ints narrow_if(const Ints *four, const Saturation *to, int plain) {
    if (!plain) return narrow(four[0], four[1], four[2], four[3], to);
    return pack_bytes(pack_words(four[0], four[1]), pack_words(four[2], four[3]));
}

/* Replaces sums by their bytes, less the zero point. `channel_step` is 0 or 1 from lane to lane. */
TILE void rescale_scalars(const Stage *stage, int32_t *sums, int count, int channel,
                          int channel_step) {
    for (int at = 0; at < count; at++)
        sums[at] = finish_scalar(stage, sums[at], channel + at * channel_step) - stage->zero_point;
}

/* Four vectors of one channel's sums. */
INLINE Ints finish_four(const Ints *sums, const Stage *stage, int channel, int method,
                        const Scaling *by, const Saturation *to) {
    Ints steps[4];
    if (method == STAGE_SCALAR) {
        int32_t scalars[4 * LANES];
        UNROLL for (int v = 0; v < 4; v++) store(scalars + v * LANES, sums[v]);
        rescale_scalars(stage, scalars, 4 * LANES, channel, 0);
        UNROLL for (int v = 0; v < 4; v++) steps[v] = load(scalars + v * LANES);
    } else {
        UNROLL for (int v = 0; v < 4; v++) steps[v] = rescale(sums[v], by, method);
    }
    return narrow(steps[0], steps[1], steps[2], steps[3], to);
}

/* Calls an inlined function with the stage's method as its last, constant, argument. */
#define WITH_METHOD(stage, function, ...)                                                 \
    switch ((stage)->method) {                                                            \
    case STAGE_FLOAT: function(__VA_ARGS__, STAGE_FLOAT); break;                          \
    case STAGE_FIXED: function(__VA_ARGS__, STAGE_FIXED); break;                          \
    case STAGE_FIXED_SIGNED: function(__VA_ARGS__, STAGE_FIXED_SIGNED); break;            \
    default: function(__VA_ARGS__, STAGE_SCALAR);                                         \
    }

/* Four rows of bytes become four vectors, with a byte of each row in every int32. */
INLINE void zip_four(Ints a, Ints b, Ints c, Ints d, Ints *quads) {
    Ints low_ab = zip_low8(a, b), low_cd = zip_low8(c, d);
    Ints high_ab = zip_high8(a, b), high_cd = zip_high8(c, d);
    quads[0] = zip_low16(low_ab, low_cd);
    quads[1] = zip_high16(low_ab, low_cd);
    quads[2] = zip_low16(high_ab, high_cd);
    quads[3] = zip_high16(high_ab, high_cd);
}

/* Two vectors of words below 256, as one of bytes in order. */
INLINE Ints pack_in_order(Ints a, Ints b) {
    Ints packed = pack_bytes(a, b);
    if (VECTOR_BYTES == 16) return packed;
    Longs halves = (Longs)packed, ordered;
    UNROLL for (int at = 0; at < VECTOR_BYTES / 8; at++)
        ordered[at] = halves[at * 2 % (VECTOR_BYTES / 8) + at * 2 / (VECTOR_BYTES / 8)];
    return (Ints)ordered;
}
