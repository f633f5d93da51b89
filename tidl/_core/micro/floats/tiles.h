/* The float tiles of the matrix engine. */

/* Some of a block's steps, for some of its pixels. Between chunks, their sums wait in `partial`. */
typedef struct {
    const uint8_t *weights, *ahead;
    const int32_t *steps, *end;
    Floats *partial;
    ptrdiff_t pace;
    int resumes, finishes;
} Chunk;

/* `channel_tile` for floats: the same block, with a depth of one. */
INLINE void float_tile(const ChannelBlock *block, ptrdiff_t first, int pixels, int vectors,
                       Chunk *chunk, Waiting *waiting) {
    const uint8_t *rows[MOST_PIXELS];
    Floats sums[MOST_PIXELS][4];
    UNROLL for (int pixel = 0; pixel < pixels; pixel++)
        rows[pixel] = block->input + block->input_offsets[first + pixel];
    Floats *partial = chunk->partial;
    if (chunk->resumes || !chunk->finishes) chunk->partial += pixels * vectors;
    if (chunk->resumes) {
        UNROLL for (int at = 0; at < pixels * vectors; at++)
            sums[at / vectors][at % vectors] = partial[at];
    } else {
        UNROLL for (int v = 0; v < vectors; v++) {
            Floats bias = bias_of(block, v);
            UNROLL for (int pixel = 0; pixel < pixels; pixel++) sums[pixel][v] = bias;
        }
    }

    const uint8_t *packed = chunk->weights, *ahead = chunk->ahead;
    const ptrdiff_t pace = chunk->pace;
    const int32_t *step = chunk->steps, *end = chunk->end;
    do {
        const ptrdiff_t offset = *step;
        Floats weights[4];
        UNROLL for (int v = 0; v < vectors; v++)
            weights[v] = load_floats(packed + v * VECTOR_BYTES);
        packed += vectors * VECTOR_BYTES;
        __builtin_prefetch(ahead, 0, 2);
        if (vectors > 2) __builtin_prefetch(ahead + 64, 0, 2);
        ahead += pace;
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            float value;
            memcpy(&value, rows[pixel] + offset, 4);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[pixel][v] = fused(splat_float(value), weights[v], sums[pixel][v]);
        }
    } while (++step != end);
    chunk->ahead = ahead;

    const Epilogue *by = block->epilogue;
    const int32_t *places = block->output_offsets + first;
    uint8_t *output = block->output;
    if (!chunk->finishes) {
        UNROLL for (int at = 0; at < pixels * vectors; at++)
            partial[at] = sums[at / vectors][at % vectors];
    } else if (!by) {
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            uint8_t *at = output + places[pixel];
            UNROLL for (int v = 0; v < vectors; v++)
                store(at + v * VECTOR_BYTES, (Ints)sums[pixel][v]);
        }
    } else if (pixels == BLOCK_PIXELS(vectors) && by->activation.function == FLOAT_IDENTITY &&
               block->channels == vectors * LANES && !by->to_bytes.gains) {
        const ptrdiff_t stride = by->output_stride;
        const float low = by->low, high = by->high;
        if (by->residual_stride)
            UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
                const uint8_t *at = block->residual + places[pixel] * by->residual_stride;
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[pixel][v] += load_floats(at + v * VECTOR_BYTES);
            }
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            uint8_t *at = output + places[pixel] * stride;
            UNROLL for (int v = 0; v < vectors; v++)
                store(at + v * VECTOR_BYTES, (Ints)clamp(sums[pixel][v], low, high));
        }
    } else {
        if (!waiting->count) waiting->first = first;
        Floats *stored = room_in(waiting, pixels, vectors);
        UNROLL for (int pixel = 0; pixel < pixels; pixel++)
            UNROLL for (int v = 0; v < vectors; v++) stored[pixel * vectors + v] = sums[pixel][v];
    }
}

INLINE void chunk_tiles(const ChannelBlock *block, ptrdiff_t first, ptrdiff_t end, int vectors,
                        Chunk *chunk) {
    const int most = BLOCK_PIXELS(vectors);
    /* The tiles share out the fetching of the next chunk, a cache line or two a step. */
    if (block->prefetches)
        chunk->pace = least((vectors * VECTOR_BYTES * most + end - first - 1) / (end - first),
                            vectors > 2 ? 128 : 64);
    Waiting waiting;
    waiting.first = waiting.count = 0;
    for (; first + most <= end; first += most) {
        float_tile(block, first, most, vectors, chunk, &waiting);
        finish_waiting(block, &waiting, WAITING_PIXELS);
    }
    if (most > 4 && first + 4 <= end) {
        float_tile(block, first, 4, vectors, chunk, &waiting);
        first += 4;
    }
    if (first + 2 <= end) {
        float_tile(block, first, 2, vectors, chunk, &waiting);
        first += 2;
    }
    if (first < end) float_tile(block, first, 1, vectors, chunk, &waiting);
    finish_waiting(block, &waiting, 1);
}

/* A deep block's weights outgrow the second cache, so it goes in chunks, which changes no sum. On
 * Xeon model 85, chunks of 48 to 128 steps ran 4,608 steps twice as fast as one did. */
INLINE void float_tiles(const ChannelBlock *block, int vectors) {
    enum { CHUNK_STEPS = 128, GROUP_PIXELS = 216 };
    const ptrdiff_t most = BLOCK_PIXELS(vectors), width = vectors * VECTOR_BYTES;
    const ptrdiff_t steps = block->steps, pixels = block->pixels;
    const ptrdiff_t chunks = steps <= 2 * CHUNK_STEPS ? 1 : (steps - 1) / CHUNK_STEPS + 1;
    const ptrdiff_t groups = (pixels - 1) / GROUP_PIXELS + 1;
    const ptrdiff_t each = chunks == 1 ? pixels : ((pixels - 1) / groups / most + 1) * most;
    Floats partial[GROUP_PIXELS * BLOCK_VECTORS];
    for (ptrdiff_t first = 0; first < pixels; first += each)
        for (ptrdiff_t index = 0, from = 0; index < chunks; index++) {
            const ptrdiff_t to = index == chunks - 1 ? steps : from + CHUNK_STEPS;
            Chunk chunk = {.weights = block->weights + from * width,
                           .ahead = block->weights + to * width,
                           .steps = block->step_offsets + from,
                           .end = block->step_offsets + to,
                           .partial = partial,
                           .resumes = from > 0,
                           .finishes = to == steps};
            chunk_tiles(block, first, least(first + each, pixels), vectors, &chunk);
            from = to;
        }
}

MICROKERNEL void dense_floats(const ChannelBlock *block) {
    check_channels(block);
    assert(block->steps > 0);
    if (BLOCK_VECTORS == 4 && block->vectors == 4) float_tiles(block, 4);
    else if (BLOCK_VECTORS == 4 && block->vectors == 3) float_tiles(block, 3);
    else if (block->vectors == 2) float_tiles(block, 2);
    else float_tiles(block, 1);
}
