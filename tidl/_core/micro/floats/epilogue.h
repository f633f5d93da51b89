/* What becomes of a tile's sums in memory, where they are floats or are made so. */

INLINE Floats bias_of(const ChannelBlock *block, int v) {
    const Epilogue *by = block->epilogue;
    return by && by->bias ? load_floats(by->bias + block->channel + v * LANES) : splat_float(0);
}

/* A large map outgrows the second cache. On Xeon model 106, fetching its lines this long
 * before they are stored took 5% off EfficientNet-B0. */
enum { PIXELS_AHEAD = 32 };

/* `together` pixels at a time, each of `vectors` vectors and `length` bytes as floats. */
INLINE void store_finished(const ChannelBlock *block, const Floats *sums, const int32_t *pixels,
                           ptrdiff_t count, int vectors, int together, ptrdiff_t length, int adds,
                           int clamps, int as_bytes, int function) {
    const Epilogue *by = block->epilogue;
    const ptrdiff_t stride = by->output_stride, residual_stride = by->residual_stride;
    const Floats low = splat_float(by->low), high = splat_float(by->high);
    const uint8_t *residual = block->residual;
    uint8_t *output = block->output;
    Floats gains[BLOCK_VECTORS], offsets[BLOCK_VECTORS];
    UNROLL for (int v = 0; v < BLOCK_VECTORS * as_bytes; v++) {
        gains[v] = load_floats(by->to_bytes.gains + block->channel + v * LANES);
        offsets[v] = load_floats(by->to_bytes.offsets + block->channel + v * LANES);
    }
    for (const int32_t *end = pixels + count; pixels < end; pixels += together) {
        Ints steps[4] = {{0}};
        Floats activated[4];
        if (function != FLOAT_IDENTITY) {
            UNROLL for (int at = 0; at < together * vectors; at++) activated[at] = sums[at];
            apply(activated, together * vectors, function, by->activation);
        }
        UNROLL for (int pixel = 0; pixel < together; pixel++, sums += vectors) {
            const ptrdiff_t place = pixels[pixel];
            if ((adds || !as_bytes) && place < 0) continue;
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
                const ptrdiff_t at = v * VECTOR_BYTES;
                if (v >= vectors) break;
                if (VECTOR_BYTES == 64 && (!as_bytes || v == 0))
                    __builtin_prefetch(output + (place + PIXELS_AHEAD) * stride + at, 0, 2);
                Floats x = function == FLOAT_IDENTITY ? sums[v] : activated[pixel * vectors + v];
                if (adds) x += load_within(residual + place * residual_stride + at, length - at);
                if (clamps) x = smaller(high, larger(low, x));
                if (!as_bytes) store_within(output + place * stride + at, x, length - at);
                else steps[pixel * vectors + v] = nearest_byte(fused(x, gains[v], offsets[v]));
            }
        }
        const Ints bytes = bytes_in_order(steps);
        UNROLL for (int pixel = 0; pixel < together * as_bytes; pixel++) {
            const ptrdiff_t place = pixels[pixel];
            if (place >= 0)
                store_some(output + place * stride, bytes, pixel * vectors * LANES, length / 4);
        }
    }
}

INLINE int is_bare(const Epilogue *by) {
    return !by->residual_stride && by->low == -INFINITY && by->high == INFINITY;
}

/* Only a bare epilogue may have a `function`. */
INLINE ptrdiff_t store_whole_of(const ChannelBlock *block, const Floats *sums,
                                const int32_t *pixels, ptrdiff_t count, int vectors, int as_bytes,
                                int function) {
    const Epilogue *by = block->epilogue;
    const int together = 4 / vectors, length = vectors * VECTOR_BYTES;
    count -= count % together;
#define STORE(adds, clamps) \
    store_finished(block, sums, pixels, count, vectors, together, length, adds, clamps, as_bytes, \
                   function)
    if (function != FLOAT_IDENTITY || is_bare(by)) STORE(0, 0);
    else if (by->residual_stride) STORE(1, 1);
    else STORE(0, 1);
#undef STORE
    return count;
}

/* Whole vectors have no lengths to check, and their pixels share a vector of bytes. Gives how many
 * pixels it stored. */
INLINE ptrdiff_t store_whole(const ChannelBlock *block, const Floats *sums, const int32_t *pixels,
                             ptrdiff_t count, int as_bytes, int function) {
    const int vectors = block->vectors;
    if (block->channels != LANES * vectors) return 0;
    if (BLOCK_VECTORS == 4 && vectors == 4)
        return store_whole_of(block, sums, pixels, count, 4, as_bytes, function);
    if (BLOCK_VECTORS == 4 && vectors == 3)
        return store_whole_of(block, sums, pixels, count, 3, as_bytes, function);
    if (vectors == 2) return store_whole_of(block, sums, pixels, count, 2, as_bytes, function);
    return store_whole_of(block, sums, pixels, count, 1, as_bytes, function);
}

INLINE void finish_floats_as(const ChannelBlock *block, Floats *sums, const int32_t *pixels,
                             ptrdiff_t count, int as_bytes) {
    const Epilogue *by = block->epilogue;
    const int vectors = block->vectors, function = by->activation.function;
    ptrdiff_t done = 0;
    /* With 32 registers, the stores and their misses hide behind the two commonest functions. */
    if (VECTOR_BYTES == 64 && function == FLOAT_SILU && is_bare(by))
        done = store_whole(block, sums, pixels, count, as_bytes, FLOAT_SILU);
    else if (VECTOR_BYTES == 64 && function == FLOAT_GELU && is_bare(by))
        done = store_whole(block, sums, pixels, count, as_bytes, FLOAT_GELU);
    if (done == count) return;
    uint8_t *rest = (uint8_t *)(sums + done * vectors);
    if (function != FLOAT_IDENTITY)
        activate(&(Rows){rest, rest, 0, 0, 1, (count - done) * vectors * VECTOR_BYTES},
                 &by->activation);
    if (!done) done = store_whole(block, sums, pixels, count, as_bytes, FLOAT_IDENTITY);
    if (done < count)
        store_finished(block, sums + done * vectors, pixels + done, count - done, vectors, 1,
                       4 * block->channels, by->residual_stride != 0, 1, as_bytes, FLOAT_IDENTITY);
}

/* The epilogue of `count` pixels' sums, `block->vectors` to each. */
MICROKERNEL void finish_floats(const ChannelBlock *block, Floats *sums, const int32_t *pixels,
                               int count) {
    if (block->epilogue->to_bytes.gains) finish_floats_as(block, sums, pixels, count, 1);
    else finish_floats_as(block, sums, pixels, count, 0);
}

/* Tiles leave their sums here, to be finished many at a time: on Zen 3, SiLU and rounding took 12
 * cycles a vector after each tile, and 7 in long runs. */
enum { WAITING_PIXELS = 48 };
typedef struct {
    Floats sums[(WAITING_PIXELS + MOST_PIXELS) * BLOCK_VECTORS];
    ptrdiff_t first, count;
} Waiting;

INLINE Floats *room_in(Waiting *waiting, int pixels, int vectors) {
    waiting->count += pixels;
    return waiting->sums + (waiting->count - pixels) * vectors;
}

/* If at least so many pixels wait. */
INLINE void finish_waiting(const ChannelBlock *block, Waiting *waiting, int fewest) {
    if (waiting->count < fewest) return;
    finish_floats(block, waiting->sums, block->output_offsets + waiting->first, waiting->count);
    waiting->first += waiting->count;
    waiting->count = 0;
}

/* What integer sums stand for. */
INLINE void real_sums_of(const ChannelBlock *block, Ints (*sums)[4], const int32_t *pixels,
                         int count, int vectors, Floats *real, int of_tokens) {
    const Epilogue *by = block->epilogue;
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        if (v >= vectors) break;
        const ptrdiff_t channel = block->channel + v * LANES;
        const Floats scale = load_floats(block->requant->scales + channel);
        const Floats bias = bias_of(block, v);
        const Floats total = of_tokens ? load_floats(by->totals + channel) : bias;
        _Pragma("GCC unroll 8") for (int pixel = 0; pixel < count; pixel++) {
            Token token;
            if (of_tokens)
                memcpy(&token, block->tokens + pixels[pixel] * by->token_stride, sizeof token);
            real[pixel * vectors + v] =
                fused(as_floats(sums[pixel][v]), of_tokens ? scale * token.step : scale,
                      of_tokens ? fused(total, splat_float(token.least), bias) : bias);
        }
    }
}

INLINE void real_sums(const ChannelBlock *block, Ints (*sums)[4], const int32_t *pixels, int count,
                      int vectors, Floats *real) {
    if (block->epilogue->token_stride) real_sums_of(block, sums, pixels, count, vectors, real, 1);
    else real_sums_of(block, sums, pixels, count, vectors, real, 0);
}

/* One copy serves all the rarer tile shapes. */
MICROKERNEL void make_real(const ChannelBlock *block, Ints (*sums)[4], const int32_t *pixels,
                           int count, Floats *real) {
    real_sums(block, sums, pixels, count, block->vectors, real);
}

INLINE void finish_integers(const ChannelBlock *block, Ints (*sums)[4], const int32_t *pixels,
                            int count) {
    Floats real[16 * BLOCK_VECTORS];
    assert(count <= 16);
    make_real(block, sums, pixels, count, real);
    finish_floats(block, real, pixels, count);
}
