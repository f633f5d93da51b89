/* Dot products for x86 without VNNI, from multiply_int16 and multiply_bytes, which add products
 * in pairs. The second clips a pair at 16 bits: see `clips_pairs` in microkernels.h. */

#define CLIPS_PAIRS 1

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    Ints total = (Ints)((Wrapping)sum + (Wrapping)multiply_int16(a, b));
    /* Holds the add beside its multiply. GCC otherwise multiplies everything first, and spills. */
    __asm__("" : "+v"(total));
    return total;
}

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    return dot_int16(sum, multiply_bytes(activations, weights), splat16(1));
}

/* Two steps at once: see `couples` in microkernels.h. */
INLINE Ints dot_couple(Ints sum, Ints first, Ints first_weights, Ints second, Ints second_weights) {
    Uint16s both = (Uint16s)multiply_bytes(first, first_weights) +
                   (Uint16s)multiply_bytes(second, second_weights);
    return dot_int16(sum, (Ints)both, splat16(1));
}
