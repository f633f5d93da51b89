/* Every tile, in the operations that vector.h lists. ALL_TILES fills in a Tiles entry. */
#ifndef CLIPS_PAIRS
#define CLIPS_PAIRS 0
#endif

#include "stage_tiles.h"

#include "channel_tiles.h"
#include "elementwise_tiles.h"
#include "movement_tiles.h"
#include "pooling_tiles.h"
#include "sliding_tiles.h"
#include "sparse_tiles.h"
#include "staging_tiles.h"
#include "winograd_tiles.h"

#define ALL_TILES                                                                                 \
    .is_usable = is_usable, .vector_bytes = VECTOR_BYTES, .block_vectors = BLOCK_VECTORS,         \
    .pixel_vectors = PIXEL_VECTORS, .dense_bytes = dense_bytes, .dense_words = dense_words,       \
    .depthwise_bytes = depthwise_bytes, .depthwise_words = depthwise_words, .sparse = sparse,     \
    .interleave_bytes = interleave_bytes, .interleave_words = interleave_words, .widen = widen,   \
    .copy_or_fill = copy_or_fill, .decimate = decimate, .winograd_input = winograd_input,         \
    .winograd_output = winograd_output, .copy = copy, .look_up = look_up,                         \
    .transpose = transpose, .quantize = quantize, .dequantize = dequantize, .permute = permute,   \
    .add = add, .multiply = multiply, .max_pool = max_pool,                                       \
    .max_pool_halving = max_pool_halving, .add_rows = add_rows, .finish = finish,                 \
    .argmax = argmax, .slide = slide, .blend = blend, .add_fitted = add_fitted,                   \
    .saturate_multipliers = saturate_multipliers, .clips_pairs = CLIPS_PAIRS
