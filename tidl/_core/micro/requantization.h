/* Requantization of vectors of sums. */

typedef struct {
    Ints zero_point, low, high;
} Saturation;

INLINE Ints wrapping_add(Ints a, Ints b) { return (Ints)((Wrapping)a + (Wrapping)b); }

INLINE Saturation saturation_of(const Requantization *requant) {
    assert(is_byte(requant->zero_point) && is_byte(requant->low) && is_byte(requant->high));
    return (Saturation){splat16(requant->zero_point), splat8(requant->low), splat8(requant->high)};
}

/* Four vectors to one of bytes. This undoes two zips; `gather_quads` gives a, b, c, d in order. */
INLINE Ints narrow(Ints a, Ints b, Ints c, Ints d, const Saturation *to) {
    Ints bytes = pack_bytes(add_saturated16(pack_int16(a, b), to->zero_point),
                            add_saturated16(pack_int16(c, d), to->zero_point));
    return min_bytes(max_bytes(bytes, to->low), to->high);
}

/* Whether packing alone saturates as it should, as it does after most ReLUs. */
INLINE int is_plain(const Requantization *requant) {
    return requant->zero_point == 0 && requant->low == 0 && requant->high == 255;
}

INLINE Ints narrow_if(const Ints *four, const Saturation *to, int plain) {
    if (!plain) return narrow(four[0], four[1], four[2], four[3], to);
    return pack_bytes(pack_int16(four[0], four[1]), pack_int16(four[2], four[3]));
}

/* Replaces sums by their bytes, less the zero point. `channel_step` is 0 or 1 from lane to lane. */
MICROKERNEL void rescale_scalars(const Requantization *requant, int32_t *sums, int count,
                                 int channel, int channel_step) {
#ifdef NEON
    if (rescaled_by_float64(requant, sums, count, channel, channel_step)) return;
#endif
    for (int at = 0; at < count; at++, channel += channel_step)
        sums[at] = requantize_scalar(requant, sums[at], channel) - requant->zero_point;
}

/* Four vectors of one channel's sums. */
INLINE Ints requantize_four(const Ints *sums, const Requantization *requant, int channel,
                            int method, const Scaling *by, const Saturation *to) {
    Ints steps[4];
    if (method == REQUANT_SCALAR) {
        int32_t scalars[4 * LANES];
        UNROLL for (int v = 0; v < 4; v++) store(scalars + v * LANES, sums[v]);
        rescale_scalars(requant, scalars, 4 * LANES, channel, 0);
        UNROLL for (int v = 0; v < 4; v++) steps[v] = load(scalars + v * LANES);
    } else {
        UNROLL for (int v = 0; v < 4; v++) steps[v] = rescale(sums[v], by, method);
    }
    return narrow(steps[0], steps[1], steps[2], steps[3], to);
}

/* Calls an inlined function with the requantization's method as its last, constant, argument. */
#define WITH_METHOD(requant, function, ...)                                                \
    switch ((requant)->method) {                                                           \
    case REQUANT_FLOAT: function(__VA_ARGS__, REQUANT_FLOAT); break;                       \
    case REQUANT_FIXED: function(__VA_ARGS__, REQUANT_FIXED); break;                       \
    case REQUANT_FIXED_SIGNED: function(__VA_ARGS__, REQUANT_FIXED_SIGNED); break;         \
    default: function(__VA_ARGS__, REQUANT_SCALAR);                                        \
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
