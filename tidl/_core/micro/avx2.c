#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2,fma")))
#include "avx2_vector.h"

#define WORDS_ARE_DENSEST

INLINE Ints dot_words(Ints sum, Ints a, Ints b) {
    Ints total = (Ints)((Wrapping)sum + (Wrapping)_mm256_madd_epi16((__m256i)a, (__m256i)b));
    /* Holds the add beside its multiply. GCC otherwise multiplies everything first, and spills. */
    __asm__("" : "+x"(total));
    return total;
}

/* vpmaddubsw would saturate, so even and odd bytes are multiplied apart, as words. */
INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    UnsignedWords pairs = (UnsignedWords)activations;
    Words even = (Words)((UnsignedWords)weights << 8) >> 8, odd = (Words)weights >> 8;
    return dot_words(dot_words(sum, (Ints)(pairs & 255), (Ints)even), (Ints)(pairs >> 8),
                     (Ints)odd);
}

#include "all_tiles.h"

static int is_usable(void) { return has_avx2(); }

const Tiles tidl_avx2 = {.name = "avx2", .byte_cycles = 1.7, .word_cycles = 0.6, ALL_TILES};
#endif
