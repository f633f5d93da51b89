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

/* Three multiplies for two steps, where they would take four: see `couples` in microkernels.h. */
INLINE void dot_couples(Ints *sums, int vectors, Ints first, Ints second, const uint8_t *packed) {
    const Unaligned *weights = (const Unaligned *)packed;
#if VECTOR_BYTES == 32
    /* On Zen 3 this order is 3% faster than GCC's. Clang would hold all the weights, and spill. */
    if (vectors == 2) {
        Ints low, high;
        __asm__ volatile(
            "vpmaddubsw %6, %2, %4; vpmaddubsw %7, %2, %2\n"
            "vpmaddubsw %8, %3, %5; vpmaddubsw %9, %3, %3\n"
            "vpaddw %5, %4, %4; vpaddw %3, %2, %2\n"
            "vpmaddwd %10, %4, %4; vpmaddwd %10, %2, %2\n"
            "vpaddd %4, %0, %0; vpaddd %2, %1, %1"
            : "+x"(sums[0]), "+x"(sums[1]), "+&x"(first), "+&x"(second), "=&x"(low), "=&x"(high)
            : "x"(weights[0]), "m"(weights[1]), "m"(weights[2]), "m"(weights[3]), "x"(splat16(1)));
        return;
    }
#endif
    UNROLL for (int v = 0; v < vectors; v++) {
        Uint16s both = (Uint16s)multiply_bytes(first, weights[v]) +
                       (Uint16s)multiply_bytes(second, weights[vectors + v]);
        sums[v] = dot_int16(sums[v], (Ints)both, splat16(1));
    }
}
