/* The float tiles of the matrix engine, and their epilogue. */

INLINE Floats bias_of(const ChannelBlock *block, int v) {
    const Epilogue *by = block->epilogue;
    return by && by->bias ? load_floats(by->bias + block->channel + v * LANES) : splat_float(0);
}

/* The epilogue of `count` pixels' sums in memory, `block->vectors` to each. */
MICROKERNEL void finish_floats(const ChannelBlock *block, Floats *sums, const int32_t *pixels,
                               int count) {
    const Epilogue by = *block->epilogue;
    const ptrdiff_t width = block->vectors * VECTOR_BYTES, length = 4 * block->channels;
    const uint8_t *residual = block->residual;
    uint8_t *output = block->output, *tile = (uint8_t *)sums;
    if (by.activation.function != FLOAT_IDENTITY)
        activate(&(Rows){tile, tile, 0, 0, 1, count * width}, &by.activation);
    for (int pixel = 0; pixel < count; pixel++, tile += width) {
        if (pixels[pixel] < 0) continue;
        uint8_t *target = output + pixels[pixel] * by.output_stride;
        const uint8_t *added = residual + pixels[pixel] * by.residual_stride;
        UNROLL for (int at = 0; at < BLOCK_VECTORS * VECTOR_BYTES; at += VECTOR_BYTES) {
            if (at >= length) break;
            Floats x = load_floats(tile + at);
            if (at + VECTOR_BYTES <= length) {
                if (by.residual_stride) x += load_floats(added + at);
                store(target + at, (Ints)clamp(x, by.low, by.high));
            } else {
                if (by.residual_stride) x += (Floats)load_some(added + at, length - at);
                store_some(target + at, (Ints)clamp(x, by.low, by.high), 0, length - at);
            }
        }
    }
}

/* `channel_tile` for floats. It is apart because GCC spills sums that change type in a loop. */
INLINE void float_tile(const ChannelBlock *block, ptrdiff_t first, int pixels, int vectors,
                       const uint8_t **upcoming, ptrdiff_t upcoming_step) {
    const uint8_t *rows[MOST_PIXELS];
    Floats sums[MOST_PIXELS][4];
    UNROLL for (int pixel = 0; pixel < pixels; pixel++)
        rows[pixel] = block->input + block->input_offsets[first + pixel];
    UNROLL for (int v = 0; v < vectors; v++) {
        Floats bias = bias_of(block, v);
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) sums[pixel][v] = bias;
    }

    const uint8_t *packed = block->weights, *ahead = *upcoming;
    const int32_t *step = block->step_offsets, *end = step + block->steps;
    do {
        const ptrdiff_t offset = *step;
        Floats weights[4];
        UNROLL for (int v = 0; v < vectors; v++) weights[v] = load_floats(packed + v * VECTOR_BYTES);
        packed += vectors * VECTOR_BYTES;
        __builtin_prefetch(ahead, 0, 2);
        ahead += upcoming_step;
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            float value;
            memcpy(&value, rows[pixel] + offset, 4);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[pixel][v] = fused(splat_float(value), weights[v], sums[pixel][v]);
        }
    } while (++step != end);
    *upcoming = ahead;

    const Epilogue *by = block->epilogue;
    const int32_t *places = block->output_offsets + first;
    uint8_t *output = block->output;
    if (!by) {
        UNROLL for (int pixel = 0; pixel < pixels; pixel++) {
            uint8_t *at = output + places[pixel];
            UNROLL for (int v = 0; v < vectors; v++)
                store(at + v * VECTOR_BYTES, (Ints)sums[pixel][v]);
        }
    } else if (pixels == BLOCK_PIXELS(vectors) && by->activation.function == FLOAT_IDENTITY &&
               block->channels == vectors * LANES) {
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
        Floats stored[MOST_PIXELS * 4];
        UNROLL for (int pixel = 0; pixel < pixels; pixel++)
            UNROLL for (int v = 0; v < vectors; v++) stored[pixel * vectors + v] = sums[pixel][v];
        finish_floats(block, stored, places, pixels);
    }
}
