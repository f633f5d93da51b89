/* Any little-endian CPU, through the compiler's own vector arithmetic. */
#define TARGET
#define VECTOR_BYTES 16
#include "vector.h"
#include "unmasked.h"

#define BLOCK_VECTORS 2
#define BLOCK_PIXELS(vectors) 4
#define PIXEL_VECTORS 1

#if defined(__clang__)
#define SHUFFLE(Type, a, b, ...) ((Ints)__builtin_shufflevector((Type)(a), (Type)(b), __VA_ARGS__))
#else
#define SHUFFLE(Type, a, b, ...)                                                                   \
    ((Ints)__builtin_shuffle((Type)(a), (Type)(b), (Type){__VA_ARGS__}))
#endif

INLINE Ints zip_low8(Ints a, Ints b) {
    return SHUFFLE(Bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

INLINE Ints zip_high8(Ints a, Ints b) {
    return SHUFFLE(Bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

INLINE Ints zip_low16(Ints a, Ints b) { return SHUFFLE(Int16s, a, b, 0, 8, 1, 9, 2, 10, 3, 11); }
INLINE Ints zip_high16(Ints a, Ints b) { return SHUFFLE(Int16s, a, b, 4, 12, 5, 13, 6, 14, 7, 15); }
INLINE Ints min_bytes(Ints a, Ints b) { return choose((Ints)((Bytes)a < (Bytes)b), a, b); }
INLINE Ints max_bytes(Ints a, Ints b) { return choose((Ints)((Bytes)a > (Bytes)b), a, b); }
INLINE Ints high_halves(Longs even, Longs odd) { return SHUFFLE(Ints, even, odd, 1, 5, 3, 7); }
INLINE Ints odd_ints(Ints value) { return (Ints)((Longs)value >> 32); }
INLINE Ints gather_quads(Ints value) { return value; }
INLINE Ints scatter_quads(Ints value) { return value; }

INLINE Ints widen_half(const uint8_t *address) {
    uint64_t half;
    memcpy(&half, address, 8);
    return zip_low8((Ints)(Longs){half, 0}, splat(0));
}

INLINE Ints low_int16(Ints pair) { return (Ints)((Wrapping)pair << 16) >> 16; }

/* Any byte product fits 16 bits, where multiplies are cheap. */
INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    Uint16s pairs = (Uint16s)activations;
    Ints even = (Ints)((Int16s)(pairs & 255) * ((Int16s)((Uint16s)weights << 8) >> 8));
    Ints odd = (Ints)((Int16s)(pairs >> 8) * ((Int16s)weights >> 8));
    Ints products = low_int16(even) + (even >> 16) + low_int16(odd) + (odd >> 16);
    return (Ints)((Wrapping)sum + (Wrapping)products);
}

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    Wrapping even = (Wrapping)(low_int16(a) * low_int16(b));
    Wrapping odd = (Wrapping)((a >> 16) * (b >> 16));
    return (Ints)((Wrapping)sum + even + odd);
}

INLINE Ints clamp_to_int16(Ints value) {
    value = choose(value < INT16_MIN, splat(INT16_MIN), value);
    return choose(value > INT16_MAX, splat(INT16_MAX), value);
}

INLINE Ints pack_int16(Ints a, Ints b) {
    return SHUFFLE(Int16s, clamp_to_int16(a), clamp_to_int16(b), 0, 2, 4, 6, 8, 10, 12, 14);
}

INLINE Int16s clamp_to_bytes(Int16s value) { return (value & (value > 0)) | (value > 255); }

INLINE Ints pack_bytes(Ints a, Ints b) {
    return SHUFFLE(Bytes, clamp_to_bytes((Int16s)a), clamp_to_bytes((Int16s)b), 0, 2, 4, 6, 8, 10,
                   12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

/* `b` is never negative here. */
INLINE Ints add_saturated16(Ints a, Ints b) {
    Int16s room = INT16_MAX - (Int16s)b;
    return (Ints)((Int16s)choose((Ints)((Int16s)a > room), (Ints)room, a) + (Int16s)b);
}

INLINE Ints multiply_even(Ints a, Ints b) {
    return (Ints)(Longs){(uint64_t)((int64_t)a[0] * b[0]), (uint64_t)((int64_t)a[2] * b[2])};
}

/* Where this is a call to the C library, one copy of it keeps the tiles small. */
#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
INLINE
#else
MICROKERNEL
#endif
Floats fused(Floats a, Floats b, Floats c) {
    return (Floats){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                    fmaf(a[3], b[3], c[3])};
}

INLINE Floats square_root(Floats x) {
    return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE Floats larger(Floats a, Floats b) { return (Floats)choose(a > b, (Ints)a, (Ints)b); }
INLINE Floats smaller(Floats a, Floats b) { return (Floats)choose(a < b, (Ints)a, (Ints)b); }

/* Adding 1.5 * 2^23 leaves the rounded value in the low bits. */
INLINE Ints nearest_ints(Floats x) {
    return (Ints)((Wrapping)(larger(x, splat_float(-512)) + 0x1.8p23f) - 0x4B400000);
}

INLINE Ints scale_and_round(Ints sum, Floats scale, Floats offset) {
    Floats real = __builtin_convertvector(sum, Floats) * scale + offset;
    return (Ints)((Wrapping)(real + 0x1.8p23f) - 0x4B400000);
}

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    uint8_t bytes[VECTOR_BYTES];
    store(bytes, value);
    for (int at = 0; at < VECTOR_BYTES; at++) bytes[at] = table[bytes[at]];
    return load(bytes);
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    uint8_t bytes[16];
    for (int at = 0; at < 16; at++) bytes[at] = picks[at] < 16 ? address[picks[at]] : 0;
    return (Bytes16)load(bytes);
}

#include "all_microkernels.h"

static int is_usable(void) { return 1; }

/* The cycles are estimates, for no CPU in particular. */
const IsaDescriptor tidl_portable = {
    .name = "portable", .byte_cycles = 4.0, .int16_cycles = 5.0, ALL_MICROKERNELS};
