/* The sparse microkernel: pixels in lanes, and any four non-zero taps to a multiply-add.
 *
 * The zips leave pixels out of order, and the packs at the end put them back. */

INLINE void requantize_pixels(const PixelBlock *block, Ints (*sums)[4], int at, int vectors,
                              int method) {
    const Requantization *requant = block->requant;
    const int channel = block->channel + at, last = block->pixels - (vectors - 1) * VECTOR_BYTES;
    uint8_t *output = block->output + at * block->output_stride;
    Saturation to = saturation_of(requant);
    Scaling by = method == REQUANT_SCALAR ? (Scaling){{0}} : scaling_of(requant, channel, method);
    UNROLL for (int v = 0; v < vectors; v++) {
        Ints bytes = requantize_four(sums[v], requant, channel, method, &by, &to);
        if (v < vectors - 1 || last == VECTOR_BYTES) store(output + v * VECTOR_BYTES, bytes);
        else store_some(output + v * VECTOR_BYTES, bytes, 0, last);
    }
}

MICROKERNEL void requantize_stored_pixels(const PixelBlock *block, Ints (*sums)[4], int at,
                                          int vectors) {
    WITH_METHOD(block->requant, requantize_pixels, block, sums, at, vectors)
}

/* Intel's cores zip on one port and multiply on two. So half of a tile's vectors stop at pairs of
 * rows, which takes four zips fewer and four multiply-adds more. */
INLINE int stops_at_pairs(int v) { return VECTOR_BYTES == 64 && !CLIPS_PAIRS && v % 2; }

/* The sums are of each lane's even pixels and its odd ones, in its low half and its high one. */
INLINE void dot_pair(Ints *sums, Ints upper, Ints lower, Wrapping for_even, Wrapping for_odd) {
    const Ints halves[2] = {zip_low8(upper, lower), zip_high8(upper, lower)};
    UNROLL for (int k = 0; k < 4; k++)
        sums[k] = dot_bytes(sums[k], halves[k / 2], (Ints)(k % 2 ? for_odd : for_even));
}

INLINE void sparse_tile(const PixelBlock *block, int vectors) {
    const Quad *quad = block->quads;
    const uint8_t *input = block->input;
    for (int at = 0; at < block->channels; at++) {
        Ints sums[PIXEL_VECTORS][4];
        Ints(*partial)[4] = (Ints(*)[4])block->partial + at * vectors;
        if (block->resumes) {
            UNROLL for (int k = 0; k < 4 * vectors; k++) sums[k / 4][k % 4] = partial[k / 4][k % 4];
        } else {
            Ints initial = splat(block->requant->initial[block->channel + at]);
            UNROLL for (int k = 0; k < 4 * vectors; k++) sums[k / 4][k % 4] = initial;
        }
        for (const Quad *end = quad + block->counts[at]; quad != end; quad++) {
            const uint8_t *a = input + quad->offsets[0], *b = input + quad->offsets[1];
            const uint8_t *c = input + quad->offsets[2], *d = input + quad->offsets[3];
            assert(cannot_clip(&quad->weights, 4));
            Ints weights = splat(quad->weights);
            UNROLL for (int v = 0; v < vectors; v++) {
                const int x = v * VECTOR_BYTES;
#ifdef HAS_DOT_ROWS
                dot_rows(sums[v], load(a + x), load(b + x), load(c + x), load(d + x), weights);
#else
                if (stops_at_pairs(v)) {
                    const Wrapping all = (Wrapping)weights;
                    dot_pair(sums[v], load_once(a + x), load_once(b + x), all & 0xFFFF, all << 16);
                    dot_pair(sums[v], load_once(c + x), load_once(d + x), all >> 16, all & ~0xFFFF);
                    continue;
                }
                Ints taps[4];
                zip_four(load_once(a + x), load_once(b + x), load_once(c + x), load_once(d + x),
                         taps);
                UNROLL for (int k = 0; k < 4; k++)
                    sums[v][k] = dot_bytes(sums[v][k], taps[k], weights);
#endif
            }
        }
#if VECTOR_BYTES == 64
        UNROLL for (int k = 0; k < 4 * vectors; k += 2) {
            if (!block->finishes || !stops_at_pairs(k / 4)) continue;
            Ints *two = sums[k / 4] + k % 4, even = two[0];
            two[0] = zip_low32(even, two[1]), two[1] = zip_high32(even, two[1]);
        }
#endif
        if (block->finishes && block->requant->method == REQUANT_FLOAT) {
            requantize_pixels(block, sums, at, vectors, REQUANT_FLOAT);
            continue;
        }
        UNROLL for (int k = 0; k < 4 * vectors; k++) partial[k / 4][k % 4] = sums[k / 4][k % 4];
        if (block->finishes) requantize_stored_pixels(block, partial, at, vectors);
    }
}

MICROKERNEL void sparse(const PixelBlock *block) {
    const int vectors = (block->pixels + VECTOR_BYTES - 1) / VECTOR_BYTES;
    assert(vectors > 0 && vectors <= PIXEL_VECTORS && is_aligned(block->partial));
    UNROLL for (int count = 1; count <= PIXEL_VECTORS; count++)
        if (vectors == count) sparse_tile(block, count);
}
