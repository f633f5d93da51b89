/* What becomes of a tile's sums in memory, where they are floats or are made so. */

INLINE Floats bias_of(const ChannelBlock *block, int v) {
    const Epilogue *by = block->epilogue;
    return by && by->bias ? load_floats(by->bias + block->channel + v * LANES) : splat_float(0);
}

/* `length` is each pixel's bytes as floats, in `vectors` vectors. */
INLINE void store_finished(const ChannelBlock *block, const Floats *sums, const int32_t *pixels,
                           int count, int vectors, ptrdiff_t length, int adds, int as_bytes) {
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
    for (int pixel = 0; pixel < count; pixel++, sums += vectors) {
        const ptrdiff_t place = pixels[pixel];
        if (place < 0) continue;
        Ints steps[4] = {{0}};
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
            const ptrdiff_t at = v * VECTOR_BYTES;
            if (v >= vectors) break;
            Floats x = sums[v];
            if (adds) x += load_within(residual + place * residual_stride + at, length - at);
            x = smaller(high, larger(low, x));
            if (as_bytes) steps[v] = nearest_byte(fused(x, gains[v], offsets[v]));
            else store_within(output + place * stride + at, x, length - at);
        }
        if (as_bytes) store_some(output + place * stride, bytes_in_order(steps), 0, length / 4);
    }
}

/* The commonest way to bytes: a whole block with nothing to add or clamp. Pixels share a vector. */
INLINE void store_as_bytes(const ChannelBlock *block, const Floats *sums, const int32_t *pixels,
                           int count) {
    enum { TOGETHER = 4 / BLOCK_VECTORS, WIDTH = BLOCK_VECTORS * LANES };
    const ChannelScaling by = block->epilogue->to_bytes;
    const ptrdiff_t stride = block->epilogue->output_stride, channel = block->channel;
    uint8_t *output = block->output;
    Floats gains[BLOCK_VECTORS], offsets[BLOCK_VECTORS];
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        gains[v] = load_floats(by.gains + channel + v * LANES);
        offsets[v] = load_floats(by.offsets + channel + v * LANES);
    }
    for (int first = 0; first < count; first += TOGETHER, sums += 4) {
        Ints steps[4];
        UNROLL for (int at = 0; at < 4; at++)
            steps[at] = nearest_byte(
                fused(sums[at], gains[at % BLOCK_VECTORS], offsets[at % BLOCK_VECTORS]));
        const Ints bytes = bytes_in_order(steps);
        UNROLL for (int at = 0; at < TOGETHER; at++)
            if (pixels[first + at] >= 0)
                store_some(output + pixels[first + at] * stride, bytes, at * WIDTH, WIDTH);
    }
}

INLINE void store_finished_as(const ChannelBlock *block, const Floats *sums, const int32_t *pixels,
                              int count, int as_bytes) {
    const int vectors = block->vectors, adds = block->epilogue->residual_stride != 0;
    const int whole = !adds && block->channels == vectors * LANES ? vectors : 0;
    const int is_unbounded = block->epilogue->low == -INFINITY && block->epilogue->high == INFINITY;
    if (as_bytes && whole == BLOCK_VECTORS && is_unbounded && count * whole % 4 == 0)
        store_as_bytes(block, sums, pixels, count);
    else if (whole == 1) store_finished(block, sums, pixels, count, 1, VECTOR_BYTES, 0, as_bytes);
    else if (whole == 2)
        store_finished(block, sums, pixels, count, 2, 2 * VECTOR_BYTES, 0, as_bytes);
    else if (BLOCK_VECTORS == 4 && whole == 4)
        store_finished(block, sums, pixels, count, 4, 4 * VECTOR_BYTES, 0, as_bytes);
    else store_finished(block, sums, pixels, count, vectors, 4 * block->channels, adds, as_bytes);
}

/* The epilogue of `count` pixels' sums, `block->vectors` to each. */
MICROKERNEL void finish_floats(const ChannelBlock *block, Floats *sums, const int32_t *pixels,
                               int count) {
    const Epilogue *by = block->epilogue;
    const Rows tile = {(uint8_t *)sums, (uint8_t *)sums, 0, 0, 1,
                       count * block->vectors * VECTOR_BYTES};
    if (by->activation.function != FLOAT_IDENTITY) activate(&tile, &by->activation);
    if (by->to_bytes.gains) store_finished_as(block, sums, pixels, count, 1);
    else store_finished_as(block, sums, pixels, count, 0);
}

MICROKERNEL void finish_integers(const ChannelBlock *block, Ints (*sums)[4], const int32_t *pixels,
                                 int count) {
    const Epilogue *by = block->epilogue;
    const ptrdiff_t vectors = block->vectors, token_stride = by->token_stride;
    Floats real[16 * BLOCK_VECTORS];
    assert(count <= 16);
    for (int v = 0; v < vectors; v++) {
        const ptrdiff_t channel = block->channel + v * LANES;
        const Floats scale = load_floats(block->requant->scales + channel);
        const Floats bias = bias_of(block, v);
        for (int pixel = 0; !token_stride && pixel < count; pixel++)
            real[pixel * vectors + v] = fused(as_floats(sums[pixel][v]), scale, bias);
        for (int pixel = 0; token_stride && pixel < count; pixel++) {
            Token token;
            memcpy(&token, block->tokens + pixels[pixel] * token_stride, sizeof token);
            Floats base = fused(load_floats(by->totals + channel), splat_float(token.least), bias);
            real[pixel * vectors + v] = fused(as_floats(sums[pixel][v]), scale * token.step, base);
        }
    }
    finish_floats(block, real, pixels, count);
}
