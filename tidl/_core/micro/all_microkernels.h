/* Every microkernel, in the operations of vector.h. ALL_MICROKERNELS fills in a descriptor. */
#ifndef CLIPS_PAIRS
#define CLIPS_PAIRS 0
#endif

INLINE int cannot_clip(const void *weights, ptrdiff_t count) {
    for (const int8_t *pair = weights; CLIPS_PAIRS && count > 0; pair += 2, count -= 2)
        if (pair[0] + pair[1] < -128 || pair[0] + pair[1] > 128) return 0;
    return 1;
}

/* Each group uses those before it. */
#ifdef NEON
#include "arm/rescaling.h"
#else
#include "rescaling.h"
#endif

#include "requantization.h"

#include "movement.h"

#include "floats/functions.h"

#include "floats/elementwise.h"

#include "floats/conversion.h"

#include "floats/epilogue.h"

#include "elementwise.h"
#include "input_packing.h"
#include "matrix.h"
#include "pooling.h"
#include "sparse.h"
#include "winograd.h"

#include "floats/depthwise.h"
#include "floats/reduction.h"
#include "floats/winograd.h"

#ifdef NEON
#include "arm/depthwise_3x3.h"
#include "arm/panels.h"
#include "arm/products.h"
#include "arm/tiles.h"
#else
#if CLIPS_PAIRS
#include "x86/depthwise_pairs.h"
#else
#include "depthwise_3x3.h"
#endif
#include "floats/tiles.h"
#define BYTE_DEPTH 4
#define FAR_BYTES_PER_CYCLE 16
#define SHUFFLING 1
#endif

#define ALL_MICROKERNELS                                                                           \
    .vector_bytes = VECTOR_BYTES, .block_vectors = BLOCK_VECTORS, .pixel_vectors = PIXEL_VECTORS,  \
    .byte_depth = BYTE_DEPTH, .int16_depth = 2, .clips_pairs = CLIPS_PAIRS,                        \
    .far_bytes_per_cycle = FAR_BYTES_PER_CYCLE, .shuffling = SHUFFLING, .is_usable = is_usable,    \
    .dense_bytes = dense_bytes, .dense_int16 = dense_int16, .depthwise_bytes = depthwise_bytes,    \
    .depthwise_int16 = depthwise_int16, .depthwise_sliding = depthwise_sliding, .sparse = sparse,  \
    .interleave_bytes = interleave_bytes, .interleave_int16 = interleave_int16, .widen = widen,    \
    .copy_or_fill = copy_or_fill, .decimate = decimate, .winograd_input = winograd_input,          \
    .winograd_output = winograd_output, .copy = copy, .look_up = look_up, .transpose = transpose,  \
    .quantize = quantize, .dequantize = dequantize, .permute = permute, .add = add,                \
    .multiply = multiply, .add_fitted = add_fitted, .max_pool = max_pool,                          \
    .max_pool_halving = max_pool_halving, .add_rows = add_rows, .requantize = requantize,          \
    .argmax = argmax, .blend = blend, .saturate_multipliers = saturate_multipliers,                \
    .dense_floats = dense_floats, .depthwise_floats = depthwise_floats, .activate = activate,      \
    .winograd_input_floats = winograd_input_floats, .combine_floats = combine_floats,              \
    .winograd_output_floats = winograd_output_floats, .copy_words = copy_words,                    \
    .pool_floats = pool_floats, .fold_rows = fold_rows, .normalize = normalize,                    \
    .softmax_rows = softmax_rows, .softmax_columns = softmax_columns,                              \
    .exponentiate_rows = exponentiate_rows, .round_estimates = round_estimates,                    \
    .quantize_channels = quantize_channels, .dequantize_channels = dequantize_channels,            \
    .quantize_tokens = quantize_tokens
