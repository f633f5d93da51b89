/* Depthwise float convolution. Each input of a tile is loaded once for a row of the window. */

/* Sums and the widest window's weights fit 16 registers, and it divides the usual widths. */
enum { DEPTHWISE_PIXELS = 7 };

/* `taps` of 0 stands for any window. Columns outside the image are left out. */
INLINE void depthwise_tile(const FloatWindows *own, const ChannelBlock *block, ptrdiff_t x,
                           int taps, int stride, Floats *stored) {
    const ptrdiff_t step = own->pixel_stride, start = x * own->stride - own->left;
    const int vectors = block->vectors, span = (DEPTHWISE_PIXELS - 1) * stride + taps;
    uint32_t inside = (uint32_t)(-1ull << clamp64(-start, 0, 32) &
                                 ~(-1ull << clamp64(own->width - start, 0, 32)));
    for (int v = 0; v < vectors; v++) {
        const uint8_t *row = block->input + v * VECTOR_BYTES;
        const uint8_t *packed = block->weights + v * own->vector_step;
        Floats sums[DEPTHWISE_PIXELS], bias = bias_of(block, v), weights[7];
        UNROLL for (int pixel = 0; pixel < DEPTHWISE_PIXELS; pixel++) sums[pixel] = bias;
        for (int y = 0; y < own->rows; y++, row += own->row_step) {
            for (ptrdiff_t tap = 0; !taps && tap < own->taps; tap++, packed += VECTOR_BYTES)
                UNROLL for (int pixel = 0; pixel < DEPTHWISE_PIXELS; pixel++) {
                    const ptrdiff_t column = start + pixel * own->stride + tap * own->dilation;
                    if ((size_t)column < (size_t)own->width)
                        sums[pixel] = fused(load_floats(row + column * step), load_floats(packed),
                                            sums[pixel]);
                }
            UNROLL for (int tap = 0; tap < taps; tap++, packed += VECTOR_BYTES)
                weights[tap] = load_floats(packed);
            ptrdiff_t offset = start * step;
            UNROLL for (int column = 0; column < span; column++, offset += step) {
                /* Hides the mask, or the compiler would keep each of its bits in memory. */
                __asm__("" : "+r"(inside), "+r"(offset));
                if (__builtin_expect(!(inside & 1u << column), 0)) continue;
                Floats seen = (Floats)load_once(row + offset);
                UNROLL for (int pixel = 0; pixel < DEPTHWISE_PIXELS; pixel++) {
                    const int tap = column - pixel * stride;
                    if (tap >= 0 && tap < taps)
                        sums[pixel] = fused(seen, weights[tap], sums[pixel]);
                }
            }
        }
        /* The rows that the next output row adds. */
        for (int y = 0; VECTOR_BYTES == 64 && block->prefetches && y < stride; y++)
            UNROLL for (int column = 0; column < DEPTHWISE_PIXELS * stride; column++)
                __builtin_prefetch(row + y * own->row_step + (start + column) * step, 0, 2);
        UNROLL for (int pixel = 0; pixel < DEPTHWISE_PIXELS; pixel++)
            stored[pixel * vectors + v] = sums[pixel];
    }
}

INLINE void depthwise_row(const FloatWindows *windows, const ChannelBlock *block, int taps,
                          int stride) {
    const FloatWindows own = *windows;
    Waiting waiting;
    waiting.first = waiting.count = 0;
    for (int x = 0; x < block->pixels; x += DEPTHWISE_PIXELS) {
        const int pixels = least(block->pixels - x, DEPTHWISE_PIXELS);
        depthwise_tile(&own, block, x, taps, stride, room_in(&waiting, pixels, block->vectors));
        finish_waiting(block, &waiting, 4 * DEPTHWISE_PIXELS);
    }
    finish_waiting(block, &waiting, 1);
}

MICROKERNEL void depthwise_floats(const FloatWindows *windows, const ChannelBlock *block) {
    check_channels(block);
    assert(block->epilogue && windows->rows >= 0 && windows->taps > 0 && windows->stride > 0);
    const int taps = windows->dilation == 1 ? windows->taps : 0, stride = windows->stride;
    if (taps == 3 && stride == 1) depthwise_row(windows, block, 3, 1);
    else if (taps == 3 && stride == 2) depthwise_row(windows, block, 3, 2);
    else if (taps == 5 && stride == 1) depthwise_row(windows, block, 5, 1);
    else if (taps == 5 && stride == 2) depthwise_row(windows, block, 5, 2);
    else if (taps == 7 && stride == 1) depthwise_row(windows, block, 7, 1);
    else depthwise_row(windows, block, 0, 0);
}
