/* Rescaling of vectors of sums, by 64-bit products where it is in fixed point. */

/* What one vector of sums is rescaled by. */
typedef struct {
    Floats scale, offset, fine_scale;
    Ints multiplier, shift;
    Longs even_nudge, odd_nudge;
} Scaling;

/* REQUANT_FIXED by its floats: five instructions in place of eight. */
enum { REQUANT_FINE = -1 };

/* For a channel in each lane, from an even one on. */
INLINE Scaling scaling_across(const Requantization *requant, ptrdiff_t channel, int method) {
    if (method == REQUANT_FINE)
        return (Scaling){(Floats)load(requant->scales + channel),
                         (Floats)load(requant->fine_offsets + channel),
                         (Floats)load(requant->fine_scales + channel)};
    if (method == REQUANT_FLOAT)
        return (Scaling){(Floats)load(requant->scales + channel), splat_float(requant->offset)};
    return (Scaling){.multiplier = load(requant->multipliers + channel),
                     .shift = load(requant->shifts + channel),
                     .even_nudge = (Longs)load(requant->even_nudges + (channel >> 1)),
                     .odd_nudge = (Longs)load(requant->odd_nudges + (channel >> 1))};
}

/* For one channel in every lane. */
INLINE Scaling scaling_of(const Requantization *requant, int channel, int method) {
    if (method == REQUANT_FLOAT)
        return (Scaling){splat_float(requant->scales[channel]), splat_float(requant->offset)};
    const int64_t *nudges = channel & 1 ? requant->odd_nudges : requant->even_nudges;
    Longs nudge = (Longs){0} + (uint64_t)nudges[channel >> 1];
    return (Scaling){.multiplier = splat(requant->multipliers[channel]),
                     .shift = splat(requant->shifts[channel]),
                     .even_nudge = nudge,
                     .odd_nudge = nudge};
}

INLINE Ints rescale(Ints sum, const Scaling *by, int method) {
    if (method == REQUANT_FLOAT) return scale_and_round(sum, by->scale, by->offset);
    if (method == REQUANT_FINE) {
        /* From 256 to 512, a float's bits count in steps of 2^-15. Others come out past a byte. */
        const Floats real = __builtin_convertvector(sum, Floats);
        const Ints bits = (Ints)fused(real, by->scale, fused(real, by->fine_scale, by->offset));
        return (bits >> 15) - ((Ints)splat_float(256) >> 15);
    }
    Longs even = (Longs)multiply_even(sum, by->multiplier);
    Longs odd = (Longs)multiply_even(odd_ints(sum), odd_ints(by->multiplier));
    if (method == REQUANT_FIXED_SIGNED) {
        even -= even >> 32 & 1ull << 31;
        odd -= odd >> 32 & 1ull << 31;
    }
    return high_halves(even + by->even_nudge, odd + by->odd_nudge) >> by->shift;
}
