/* Gathers the input of the dense microkernels: [tile][8 bytes of steps][pixel][those 8 bytes].
 *
 * One load then brings eight bytes of all six pixels, in the pairs that i8mm multiplies. Plain
 * NEON multiplies half a step of two pixels from one load, so there a pair's bytes alternate in
 * fours. Bytes lose their `input_offset` here, once for all blocks of channels. */

enum { TILE_PIXELS = 6, BYTE_TILE_PIXELS = BYTE_RUN == 2 ? 4 : TILE_PIXELS, BYTE_DEPTH = 8 };

INLINE Ints load_word(const uint8_t *address) {
    int32_t word;
    memcpy(&word, address, 4);
    return (Ints){word};
}

/* Whether the next 16 bytes of steps lie side by side. */
INLINE int is_run(const int32_t *step, const int32_t *end, int of_bytes) {
    if (of_bytes) return end - step >= 2 && step[1] == step[0] + 8;
    return end - step >= 4 && step[1] == step[0] + 4 && step[2] == step[0] + 8 &&
           step[3] == step[0] + 12;
}

INLINE uint8_t *store_pairs(uint8_t *panel, const Ints *seen, int pixels, int high) {
    int32x4x3_t pairs;
    UNROLL for (int at = 0; at < pixels; at += 2) {
        const Ints a = seen[at], b = seen[at + 1];
        if (pixels == 6) pairs.val[at / 2] = (int32x4_t)(high ? zip_high64(a, b) : zip_low64(a, b));
        else pairs.val[at / 2] = (int32x4_t)(high ? zip_high32(a, b) : zip_low32(a, b));
    }
    if (pixels == 6) vst1q_s32_x3((int32_t *)panel, pairs);
    else vst1q_s32_x2((int32_t *)panel, ((int32x4x2_t){{pairs.val[0], pairs.val[1]}}));
    return panel + 8 * pixels;
}

INLINE uint8_t *gather_run(const uint8_t *const *rows, ptrdiff_t offset, uint8_t *panel, int pixels,
                           int flip) {
    Ints seen[TILE_PIXELS];
    UNROLL for (int at = 0; at < pixels; at++) seen[at] = load(rows[at] + offset) ^ splat8(flip);
    return store_pairs(store_pairs(panel, seen, pixels, 0), seen, pixels, 1);
}

INLINE void gather_by(const ChannelBlock *block, uint8_t *panel, int of_bytes) {
    const int pixels = of_bytes ? BYTE_TILE_PIXELS : TILE_PIXELS, run = of_bytes ? 2 : 4;
    const int flip = of_bytes * INPUT_OFFSET;
    const uint8_t *input = block->input, *rows[TILE_PIXELS];
    const int32_t *steps = block->step_offsets, *end = steps + block->steps, *regular = steps;
    const int32_t *offsets = block->input_offsets;
    while (is_run(regular, end, of_bytes)) regular += run;
    for (ptrdiff_t left = block->pixels; left > 0; left -= pixels, offsets += pixels) {
        if (__builtin_expect(left >= pixels, 1))
            UNROLL for (int at = 0; at < pixels; at++) rows[at] = input + offsets[at];
        else
            UNROLL for (int at = 0; at < pixels; at++)
                rows[at] = input + offsets[least(at, left - 1)];
        const int32_t *step = steps;
        for (; step != regular; step += run) panel = gather_run(rows, *step, panel, pixels, flip);
        while (step < end) {
            if (is_run(step, end, of_bytes)) {
                panel = gather_run(rows, *step, panel, pixels, flip);
                step += run;
                continue;
            }
            const ptrdiff_t first = *step++, second = of_bytes || step == end ? first : *step++;
            Ints seen[TILE_PIXELS];
            UNROLL for (int at = 0; at < pixels; at++)
                seen[at] = of_bytes ? load(rows[at] + first) ^ splat8(flip)
                                    : zip_low32(load_word(rows[at] + first),
                                                load_word(rows[at] + second));
            panel = store_pairs(panel, seen, pixels, 0);
        }
    }
}

MICROKERNEL void gather(const ChannelBlock *block, uint8_t *panels, int of_bytes) {
    assert(block->steps > 0 && block->pixels > 0);
    if (of_bytes) gather_by(block, panels, 1);
    else gather_by(block, panels, 0);
}
