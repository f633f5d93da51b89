/* Exact integer Winograd F(4x4, 3x3). backends/acc/conv/winograd.py derives the transforms. */

INLINE void transform_six_inputs(const Int16s *d, int step, Int16s *out, int out_step) {
    Int16s d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step];
    Int16s even_four = d4 - d2 * 4, odd_four = d3 - d1 * 4, even = d4 - d2, odd = d3 - d1;
    out[0] = (d0 - d2) * 4 + even;
    out[out_step] = even_four + odd_four;
    out[2 * out_step] = even_four - odd_four;
    out[3 * out_step] = even + odd * 2;
    out[4 * out_step] = even - odd * 2;
    out[5 * out_step] = d[5 * step] - d3 - odd * 4;
}

MICROKERNEL void winograd_input(const uint8_t *const *pixels, int channels, uint8_t *target,
                                ptrdiff_t stride) {
    assert(channels > 0 && stride >= whole_vectors(2 * channels));
    for (int channel = 0; channel < channels; channel += VECTOR_BYTES / 2) {
        Int16s half_done[36], six[6], done[6];
        UNROLL for (int x = 0; x < 6; x++) {
            UNROLL for (int y = 0; y < 6; y++)
                six[y] = (Int16s)widen_half(pixels[6 * y + x] + channel);
            transform_six_inputs(six, 1, half_done + x, 6);
        }
        uint8_t *at = target + 2 * channel;
        UNROLL for (int y = 0; y < 6; y++) {
            transform_six_inputs(half_done + 6 * y, 1, done, 1);
            UNROLL for (int x = 0; x < 6; x++, at += stride) store(at, (Ints)done[x]);
        }
    }
}

INLINE void transform_six_sums(const Wrapping *m, int step, Wrapping *out, int out_step) {
    Wrapping near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    Wrapping far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    out[0] = m[0] + near_sum + far_sum;
    out[out_step] = near_gap + far_gap * 2;
    out[2 * out_step] = near_sum + far_sum * 4;
    out[3 * out_step] = near_gap + (far_gap * 2 + m[5 * step]) * 4;
}

INLINE void transform_sums(const ChannelBlock *block, int v, Ints (*sums)[4], int into) {
    const uint32_t inverse_of_nine = 0x38E38E39;
    const Wrapping *products = (const Wrapping *)block->input + v;
    const Ints initial = load(block->requant->initial + block->channel + v * LANES);
    Wrapping half_done[24], done[4];
    UNROLL for (int x = 0; x < 6; x++)
        transform_six_sums(products + x * BLOCK_VECTORS, 6 * BLOCK_VECTORS, half_done + x, 6);
    UNROLL for (int y = 0; y < 4; y++) {
        transform_six_sums(half_done + 6 * y, 1, done, 1);
        UNROLL for (int x = 0; x < 4; x++)
            sums[4 * y + x][into] = wrapping_add((Ints)(done[x] * inverse_of_nine) >> 6, initial);
    }
}

MICROKERNEL void winograd_output(const ChannelBlock *block) {
    check_channels(block);
    assert(is_aligned(block->input) && block->requant);
    enum { WIDTH = BLOCK_VECTORS * LANES };
    const int vectors = block->vectors, method = block->requant->method;
    const int32_t *offsets = block->output_offsets;
    Ints sums[16][4];
    if (method == REQUANT_EPILOGUE) {
        assert(!block->epilogue->token_stride);
        Floats real[16 * BLOCK_VECTORS];
        for (int v = 0; v < vectors; v++) {
            const Floats scale = load_floats(block->requant->scales + block->channel + v * LANES);
            const Floats bias = bias_of(block, v);
            transform_sums(block, v, sums, 0);
            UNROLL for (int at = 0; at < 16; at++)
                real[at * vectors + v] = fused(as_floats(sums[at][0]), scale, bias);
        }
        finish_floats(block, real, offsets, 16);
        return;
    }
    for (int v = 0; v < vectors; v++) transform_sums(block, v, sums, v);
    int32_t signs = 0;
    UNROLL for (int at = 0; at < 16; at++) signs |= offsets[at];
    if (method != REQUANT_FLOAT || block->channels < WIDTH || signs < 0) {
        requantize_stored(block, sums, offsets, 16);
        return;
    }
    for (int first = 0; first < 16; first += 4) {
        rescale_held(block, sums + first, 4, BLOCK_VECTORS, REQUANT_FLOAT);
        store_held(block, sums + first, offsets + first, 4, BLOCK_VECTORS, WIDTH, 0);
    }
}
