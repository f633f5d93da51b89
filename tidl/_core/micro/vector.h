/* Vector types for one instruction set, whose file defines VECTOR_BYTES and TARGET first.
 *
 * That file then supplies the tile shapes that its registers hold (BLOCK_VECTORS, BLOCK_PIXELS and
 * PIXEL_VECTORS) and the operations below, and includes all_microkernels.h, written in them.
 * "Per lane" means within each 16 bytes, as x86 shuffles work.
 *
 *   dot_bytes(sum, activations, weights)   four unsigned x signed bytes into each int32
 *   dot_int16(sum, a, b)                   two int16 products into each int32
 *   zip_low8/high8/low16/high16(a, b)      interleave halves, per lane
 *   pack_int16(a, b), pack_bytes(a, b)     saturate to int16, and to uint8, per lane
 *   gather_quads(v), scatter_quads(v)      restore the order after two packs, or before two zips
 *   halves_in_order(v)                     the same after one pack, if a vector has several lanes
 *   add_saturated16, min_bytes, max_bytes, widen_half(address)
 *   load_some(address, count), store_some(address, v, first, count)     touch only `count` bytes
 *   look_up_bytes(v, table), pick16(address, picks)
 *   fused(a, b, c), square_root(v)         of floats: a * b + c, rounded once
 *   larger(a, b), smaller(a, b)            b if they are equal or either is NaN
 *   nearest_ints(v)                        of floats up to 512, ties to even; at most 0 for NaN, and
 *                                          at most -512 for any below that
 *
 * and for rescaling.h, which Arm replaces:
 *
 *   scale_and_round(sum, scale, offset)    ties to even; results stay below 2^22
 *   multiply_even(a, b)                    the even int32s' 64-bit products
 *   odd_ints(v), high_halves(even, odd)    move odd int32s down; interleave int64s' top halves
 */
#include <assert.h>
#include <string.h>

#include "microkernels.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define MICROKERNEL static __attribute__((noinline, unused)) TARGET
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 36")
#endif

enum { LANES = VECTOR_BYTES / 4, MOST_PIXELS = 8 };

/* Sums have 32-bit lanes in their type: GCC 12 spills __m512i accumulators, at half the speed. */
typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Wrapping __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t Int16s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Uint16s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Longs __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t FourInts __attribute__((vector_size(16)));
typedef float FourFloats __attribute__((vector_size(16)));
typedef uint8_t Bytes16 __attribute__((vector_size(16)));
typedef int32_t Unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

INLINE Ints load(const void *address) { return *(const Unaligned *)address; }
INLINE void store(void *address, Ints value) { *(Unaligned *)address = value; }
INLINE Ints splat(int32_t value) { return (Ints){0} + value; }
INLINE Ints splat8(int value) { return (Ints)((Bytes){0} + (uint8_t)value); }
INLINE Ints splat16(int value) { return (Ints)((Int16s){0} + (int16_t)value); }
INLINE Floats splat_float(float value) { return value - (Floats){0}; }
INLINE Ints choose(Ints mask, Ints a, Ints b) { return (mask & a) | (~mask & b); }
INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

#if VECTOR_BYTES == 16
INLINE Ints halves_in_order(Ints value) { return value; }
#endif

/* From `size` to twice as many bytes. Two moves, which may overlap, beat a call to memcpy, which
 * also spills every vector register. */
INLINE void move_ends(uint8_t *target, const uint8_t *source, ptrdiff_t count, int size) {
    memcpy(target, source, size);
    memcpy(target + (size_t)(count - size), source + (size_t)(count - size), size);
}

/* For assertions, which only the sanitized build keeps. */
INLINE int is_byte(int value) { return value == (uint8_t)value; }
INLINE int is_aligned(const void *address) { return (uintptr_t)address % VECTOR_BYTES == 0; }
INLINE ptrdiff_t whole_vectors(ptrdiff_t n) { return (n + VECTOR_BYTES - 1) & -VECTOR_BYTES; }
INLINE int has_room(const Rows *rows, ptrdiff_t count, ptrdiff_t length) {
    return count >= 0 && length >= 0 && (count <= 1 || rows->target_stride >= length);
}

/* Keeps the compiler from loading again for each use, which costs double across cache lines. */
INLINE Ints load_once(const void *address) {
    Ints value = load(address);
#if defined(__x86_64__)
    __asm__("" : "+v"(value));
#endif
    return value;
}

INLINE Ints broadcast(const void *address) {
    int32_t value;
    memcpy(&value, address, 4);
    return splat(value);
}
