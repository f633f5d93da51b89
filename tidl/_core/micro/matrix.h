/* The matrix engine, dense and depthwise: output channels in lanes, a few pixels at a time. */

enum { INT16 = 1, DEPTHWISE = 2, COUPLED = 4, SLIDING = 8 };

/* Products to a lane, in the densest multiply-add that is exact for any weights. */
enum { DENSEST_DEPTH = CLIPS_PAIRS ? 2 : 4 };

/* Vectors of sums in a sliding tile. */
enum { SLIDING_SUMS = 16 };

/* Couples need five of the registers, and AVX2 has 16. */
INLINE int tile_pixels(int vectors, int kind) {
    return kind == COUPLED && BLOCK_VECTORS == 2 && vectors == 2 ? 5 : BLOCK_PIXELS(vectors);
}

INLINE void requantize_stored_by(const ChannelBlock *block, Ints (*sums)[4], const int32_t *offsets,
                                 int pixels, int method) {
    const Requantization *requant = block->requant;
    const int vectors = block->vectors, channels = block->channels;
    uint8_t *output = block->output;
    Saturation to = saturation_of(requant);
    Scaling by[BLOCK_VECTORS];
    if (method != REQUANT_SCALAR)
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
            by[v] = scaling_across(requant, block->channel + v * LANES, method);
    for (int pixel = 0; pixel < pixels; pixel++) {
        if (offsets[pixel] < 0) continue;
        if (method == REQUANT_SCALAR)
            rescale_scalars(requant, (int32_t *)sums[pixel], channels, block->channel, 1);
        Ints steps[4] = {{0}};
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
            if (v < vectors)
                steps[v] = method == REQUANT_SCALAR ? load(&sums[pixel][v])
                                                    : rescale(sums[pixel][v], &by[v], method);
        Ints bytes = gather_quads(narrow(steps[0], steps[1], steps[2], steps[3], &to));
        store_some(output + offsets[pixel], bytes, 0, channels);
    }
}

/* Requantization of sums in memory: one copy of it serves all the rarer tile shapes. */
MICROKERNEL void requantize_stored(const ChannelBlock *block, Ints (*sums)[4],
                                   const int32_t *offsets, int pixels) {
    if (block->requant->method == REQUANT_EPILOGUE) finish_integers(block, sums, offsets, pixels);
    else WITH_METHOD(block->requant, requantize_stored_by, block, sums, offsets, pixels)
}

INLINE void rescale_held(const ChannelBlock *block, Ints (*sums)[4], int pixels, int vectors,
                         int method) {
    UNROLL for (int v = 0; v < vectors; v++) {
        Scaling by = scaling_across(block->requant, (ptrdiff_t)block->channel + v * LANES, method);
        UNROLL for (int pixel = 0; pixel < pixels; pixel++)
            sums[pixel][v] = rescale(sums[pixel][v], &by, method);
    }
}

/* Narrow blocks share one vector of bytes among two or four pixels. */
INLINE void store_held(const ChannelBlock *block, Ints (*steps)[4], const int32_t *offsets,
                       int pixels, int vectors, int channels, int plain) {
    const int together = vectors == 3 ? 1 : 4 / vectors, width = 4 / together;
    uint8_t *output = block->output;
    Saturation to = saturation_of(block->requant);
    UNROLL for (int first = 0; first < pixels; first += together) {
        Ints four[4];
        UNROLL for (int at = 0; at < 4; at++)
            four[at] = steps[least(first + at / width, pixels - 1)][at % vectors];
        Ints bytes = gather_quads(narrow_if(four, &to, plain));
        UNROLL for (int at = 0; at < least(together, pixels - first); at++)
            store_some(output + offsets[first + at], bytes, at * width * LANES, channels);
    }
}

INLINE void finish_tile(const ChannelBlock *block, Ints (*sums)[4], ptrdiff_t first, int pixels,
                        int vectors, int kind, Waiting *waiting) {
    const Requantization *requant = block->requant;
    const int32_t *offsets = block->output_offsets + first;
    const int most = tile_pixels(vectors, kind);
    const int is_common =
        pixels >= (most == 5 ? 4 : most) && (DENSEST_DEPTH == 2 || !(kind & INT16));
    if (kind == INT16 && !requant) {
        uint8_t *output = block->output;
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            uint8_t *at = output + offsets[pixel];
            UNROLL for (int v = 0; v < vectors; v++) store(at + v * VECTOR_BYTES, sums[pixel][v]);
        }
    } else if (is_common && requant->method < REQUANT_SCALAR) {
        if (requant->method == REQUANT_FLOAT)
            rescale_held(block, sums, pixels, vectors, REQUANT_FLOAT);
#ifndef NEON
        else if (requant->fine_scales) rescale_held(block, sums, pixels, vectors, REQUANT_FINE);
#endif
        else if (requant->method == REQUANT_FIXED)
            rescale_held(block, sums, pixels, vectors, REQUANT_FIXED);
        else rescale_held(block, sums, pixels, vectors, REQUANT_FIXED_SIGNED);
        const int channels = block->channels, whole = vectors * LANES;
        if (channels < whole) store_held(block, sums, offsets, pixels, vectors, channels, 0);
        else if (is_plain(requant)) store_held(block, sums, offsets, pixels, vectors, whole, 1);
        else store_held(block, sums, offsets, pixels, vectors, whole, 0);
    } else if (is_common && !(kind & ~COUPLED) && requant->method == REQUANT_EPILOGUE) {
        real_sums(block, sums, offsets, pixels, vectors, room_in(waiting, pixels, vectors));
    } else {
        Ints stored[MOST_PIXELS][4];
        UNROLL for (int pixel = 0; pixel < pixels; pixel++)
            UNROLL for (int v = 0; v < vectors; v++) stored[pixel][v] = sums[pixel][v];
        if (requant->method != REQUANT_EPILOGUE) requantize_stored(block, stored, offsets, pixels);
        else make_real(block, stored, offsets, pixels, room_in(waiting, pixels, vectors));
    }
}

INLINE void channel_tile(const ChannelBlock *block, ptrdiff_t first, int pixels, int vectors,
                         int kind, const uint8_t **upcoming, ptrdiff_t upcoming_step,
                         Waiting *waiting) {
    const Requantization *requant = block->requant;
    const uint8_t *rows[MOST_PIXELS];
    Ints sums[MOST_PIXELS][4];
    UNROLL for (int pixel = 0; pixel < pixels; pixel++)
        rows[pixel] = block->input + block->input_offsets[first + pixel];
    UNROLL for (int v = 0; v < vectors; v++) {
        int is_raw = kind == INT16 && !requant;
        Ints initial = is_raw ? splat(0) : load(requant->initial + block->channel + v * LANES);
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) sums[pixel][v] = initial;
    }

    const uint8_t *packed = block->weights, *ahead = *upcoming;
    const int32_t *step = block->step_offsets, *end = step + block->steps;
#if CLIPS_PAIRS
    if (kind == COUPLED) do {
        const ptrdiff_t offset = step[0], next = step[1];
        /* One pixel reads as fast as memory gives, and on Zen 3 a second stream slows that. */
        if (pixels > 1) __builtin_prefetch(ahead, 0, 2);
        ahead += 2 * upcoming_step;
        UNROLL for (int pixel = 0; pixel < pixels; pixel++)
            dot_couples(sums[pixel], vectors, broadcast(rows[pixel] + offset),
                        broadcast(rows[pixel] + next), packed);
        packed += 2 * vectors * VECTOR_BYTES;
    } while ((step += 2) != end);
    else
#endif
    do {
        const ptrdiff_t offset = *step;
        Ints weights[4];
        UNROLL for (int v = 0; v < vectors; v++) weights[v] = load(packed + v * VECTOR_BYTES);
        packed += vectors * VECTOR_BYTES;
        /* Eight pixels' addresses leave no registers for it, and narrow blocks are short. */
        if (!(kind & DEPTHWISE) && (vectors > 2 || VECTOR_BYTES < 64)) {
            __builtin_prefetch(ahead, 0, 2);
            if (kind == INT16 && vectors * VECTOR_BYTES > 128) __builtin_prefetch(ahead + 64, 0, 2);
            ahead += upcoming_step;
        }
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            const uint8_t *at = rows[pixel] + offset;
            UNROLL for (int v = 0; v < vectors; v++) {
                Ints seen = kind & DEPTHWISE ? load(at + v * VECTOR_BYTES) : broadcast(at);
                sums[pixel][v] = kind & INT16 ? dot_int16(sums[pixel][v], seen, weights[v])
                                              : dot_bytes(sums[pixel][v], seen, weights[v]);
            }
        }
    } while (++step != end);
    *upcoming = ahead;
#if CLIPS_PAIRS
    /* Or GCC keeps a second copy of each sum for what follows, and spills it in the loop. */
    UNROLL for (int at = 0; at < pixels * vectors; at++)
        __asm__("" : "+v"(sums[at / vectors][at % vectors]));
#endif
    finish_tile(block, sums, first, pixels, vectors, kind, waiting);
}

INLINE int are_spaced(const int32_t *offsets, int count, int32_t pitch) {
    int32_t gaps = 0;
    for (int at = 1; at < count; at++) gaps |= (offsets[at] - offsets[at - 1]) ^ pitch;
    return !gaps;
}

INLINE int32_t pitch_of(const ChannelBlock *block) {
    return block->step_offsets[1] - block->step_offsets[0];
}

INLINE int lie_in_a_row(const ChannelBlock *block, ptrdiff_t first, int count) {
    return first + count <= block->pixels &&
           are_spaced(block->input_offsets + first, count, pitch_of(block));
}

/* Whether the steps come in threes that lie as far apart as pixels do. That is a row of a 3x3
 * window at stride 1, in the order that the planner gives narrow blocks. It takes 32 registers. */
INLINE int can_slide(const ChannelBlock *block) {
    if (VECTOR_BYTES < 64 || CLIPS_PAIRS || block->vectors > 2 || block->steps % 3) return 0;
    if (!block->steps || !lie_in_a_row(block, 0, MOST_PIXELS)) return 0;
    for (int step = 0; step < block->steps; step += 3)
        if (!are_spaced(block->step_offsets + step, 3, pitch_of(block))) return 0;
    return 1;
}

/* A narrow tile would wait for its broadcasts. Here each one serves three pixels of a row. */
INLINE void sliding_tile(const ChannelBlock *block, ptrdiff_t first, int vectors,
                         Waiting *waiting) {
    const ptrdiff_t pitch = pitch_of(block);
    const int pixels = SLIDING_SUMS / vectors;
    Ints sums[SLIDING_SUMS][4], weights[3][2];
    UNROLL for (int at = 0; at < SLIDING_SUMS; at++)
        sums[at / vectors][at % vectors] =
            load(block->requant->initial + block->channel + at % vectors * LANES);
    const uint8_t *packed = block->weights, *row = block->input + block->input_offsets[first];
    const int32_t *step = block->step_offsets, *end = step + block->steps;
    do {
        UNROLL for (int at = 0; at < 3 * vectors; at++, packed += VECTOR_BYTES)
            weights[at / vectors][at % vectors] = load_once(packed);
        const uint8_t *at = row + *step;
        UNROLL for (int column = 0; column < pixels + 2; column++, at += pitch) {
            /* Or the compiler keeps every multiple of the pitch, and spills them. */
            __asm__("" : "+r"(at));
            const Ints seen = broadcast(at);
            UNROLL for (int k = 0; k < 3 * vectors; k++) {
                const int tap = k / vectors, v = k % vectors, pixel = column - tap;
                if (pixel >= 0 && pixel < pixels)
                    sums[pixel][v] = dot_bytes(sums[pixel][v], seen, weights[tap][v]);
            }
        }
    } while ((step += 3) != end);
    UNROLL for (int at = 0; at < pixels; at += MOST_PIXELS)
        finish_tile(block, sums + at, first + at, MOST_PIXELS, vectors, 0, waiting);
}

INLINE void channel_tiles(const ChannelBlock *block, int vectors, int way) {
    const int kind = way & ~SLIDING;
    const int most = tile_pixels(vectors, kind), pixels = block->pixels;
    /* The tiles share out the fetching of the next block, a cache line or two a step. */
    const uint8_t *upcoming = block->weights;
    ptrdiff_t pace = 0, first = 0;
    if (block->prefetches) {
        upcoming += (ptrdiff_t)block->steps * vectors * VECTOR_BYTES;
        pace = (vectors * VECTOR_BYTES * most + pixels - 1) / pixels;
        pace = least(pace, kind == INT16 ? 128 : 64);
    }
    Waiting waiting;
    waiting.first = waiting.count = 0;
    /* Tiles of four take up what fives would leave over. */
    const int fours = most == 5 && pixels >= 12 ? (5 - pixels % 5) % 5 : 0;
    while (first + most <= pixels - 4 * fours) {
        if (way == SLIDING && lie_in_a_row(block, first, SLIDING_SUMS / vectors)) {
            sliding_tile(block, first, vectors, &waiting);
            first += SLIDING_SUMS / vectors;
        } else {
            channel_tile(block, first, most, vectors, kind, &upcoming, pace, &waiting);
            first += most;
        }
        finish_waiting(block, &waiting, WAITING_PIXELS);
    }
    for (; most > 4 && first + 4 <= pixels; first += 4) {
        channel_tile(block, first, 4, vectors, kind, &upcoming, pace, &waiting);
        finish_waiting(block, &waiting, WAITING_PIXELS);
    }
    if (first + 2 <= pixels) {
        channel_tile(block, first, 2, vectors, kind, &upcoming, pace, &waiting);
        first += 2;
    }
    if (first < pixels) channel_tile(block, first, 1, vectors, kind, &upcoming, pace, &waiting);
    finish_waiting(block, &waiting, 1);
}

INLINE void check_channels(const ChannelBlock *block) {
    assert(block->vectors > 0 && block->vectors <= BLOCK_VECTORS);
    assert(block->channel % 2 == 0 || !block->requant);
    assert(block->channels > 0 && block->channels <= block->vectors * LANES);
}

INLINE void channel_block(const ChannelBlock *block, int kind) {
    check_channels(block);
    assert(block->steps > 0 && (block->pixels > 0 || !block->prefetches));
    assert(block->requant || kind == INT16);
    assert(kind & INT16 || cannot_clip(block->weights, 4 * LANES * block->vectors * block->steps));
    if (BLOCK_VECTORS == 4 && block->vectors == 4) channel_tiles(block, 4, kind);
    else if (BLOCK_VECTORS == 4 && block->vectors == 3) channel_tiles(block, 3, kind);
    else if (block->vectors == 2) channel_tiles(block, 2, kind);
    else channel_tiles(block, 1, kind);
}

MICROKERNEL void depthwise_bytes(const ChannelBlock *block) { channel_block(block, DEPTHWISE); }
MICROKERNEL void depthwise_int16(const ChannelBlock *block) {
    channel_block(block, DEPTHWISE | INT16);
}

#ifndef NEON
/* A function of its own, so that its tiles take no registers from the others. */
MICROKERNEL void dense_sliding(const ChannelBlock *block) {
    check_channels(block);
    if (block->vectors == 2) channel_tiles(block, 2, SLIDING);
    else channel_tiles(block, 1, SLIDING);
}

MICROKERNEL void dense_bytes(const ChannelBlock *block) {
    assert(!block->couples || block->steps % 2 == 0);
    if (CLIPS_PAIRS && block->couples) channel_block(block, COUPLED);
    else if (can_slide(block)) dense_sliding(block);
    else channel_block(block, 0);
}
MICROKERNEL void dense_int16(const ChannelBlock *block) { channel_block(block, INT16); }

MICROKERNEL int64_t saturate_multipliers(int rounds) {
    enum { ROWS = 6, COLUMNS = 2 };
    volatile Ints unknown[ROWS + COLUMNS] = {{0}};
    Ints sums[ROWS][COLUMNS] = {{{0}}};
    for (int round = 0; round < rounds; round++) {
        Ints weights[COLUMNS] = {unknown[ROWS], unknown[ROWS + 1]};
        UNROLL for (int row = 0; row < ROWS; row++) {
            Ints seen = unknown[row];
            UNROLL for (int v = 0; v < COLUMNS; v++)
                sums[row][v] = DENSEST_DEPTH == 2 ? dot_int16(sums[row][v], seen, weights[v])
                                                  : dot_bytes(sums[row][v], seen, weights[v]);
        }
    }
    UNROLL for (int at = 0; at < ROWS * COLUMNS; at++)
        unknown[0] = sums[at / COLUMNS][at % COLUMNS];
    return (int64_t)rounds * ROWS * COLUMNS * LANES * DENSEST_DEPTH;
}
#endif
