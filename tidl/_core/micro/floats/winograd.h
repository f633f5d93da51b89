/* Winograd F(4x4, 3x3) in floats, at the same points as the integer one. */

INLINE Floats plus(Floats sum, float gain, Floats x) { return fused(x, splat_float(gain), sum); }

INLINE void transform_six_floats(const Floats *d, Floats *out, int out_step) {
    Floats even_four = plus(d[4], -4, d[2]), odd_four = plus(d[3], -4, d[1]);
    Floats even = d[4] - d[2], odd = d[3] - d[1];
    out[0] = plus(even, 4, d[0] - d[2]);
    out[out_step] = even_four + odd_four;
    out[2 * out_step] = even_four - odd_four;
    out[3 * out_step] = plus(even, 2, odd);
    out[4 * out_step] = plus(even, -2, odd);
    out[5 * out_step] = plus(d[5] - d[3], -4, odd);
}

MICROKERNEL void winograd_input_floats(const uint8_t *const *pixels, int length, uint8_t *target,
                                       ptrdiff_t stride) {
    assert(length > 0 && length % 4 == 0 && stride >= whole_vectors(length));
    for (int offset = 0; offset < length; offset += VECTOR_BYTES) {
        Floats half_done[36], six[6], done[6];
        UNROLL for (int x = 0; x < 6; x++) {
            UNROLL for (int y = 0; y < 6; y++)
                six[y] = (Floats)load_once(pixels[6 * y + x] + offset);
            transform_six_floats(six, half_done + x, 6);
        }
        uint8_t *at = target + offset;
        UNROLL for (int y = 0; y < 6; y++) {
            transform_six_floats(half_done + 6 * y, done, 1);
            UNROLL for (int x = 0; x < 6; x++, at += stride) store(at, (Ints)done[x]);
        }
    }
}

INLINE void transform_six_float_sums(const Floats *m, int step, Floats *out, int out_step) {
    Floats near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    Floats far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    out[0] = m[0] + near_sum + far_sum;
    out[out_step] = plus(near_gap, 2, far_gap);
    out[2 * out_step] = plus(near_sum, 4, far_sum);
    out[3 * out_step] = plus(near_gap, 8, far_gap) + m[5 * step];
}

MICROKERNEL void winograd_output_floats(const ChannelBlock *block) {
    check_channels(block);
    assert(is_aligned(block->input) && block->epilogue);
    const int vectors = block->vectors;
    Floats sums[16 * BLOCK_VECTORS];
    for (int v = 0; v < vectors; v++) {
        const Floats *products = (const Floats *)block->input + v;
        Floats half_done[24], done[4], bias = bias_of(block, v);
        UNROLL for (int x = 0; x < 6; x++)
            transform_six_float_sums(products + x * BLOCK_VECTORS, 6 * BLOCK_VECTORS, half_done + x,
                                     6);
        UNROLL for (int y = 0; y < 4; y++) {
            transform_six_float_sums(half_done + 6 * y, 1, done, 1);
            UNROLL for (int x = 0; x < 4; x++) sums[(4 * y + x) * vectors + v] = done[x] + bias;
        }
    }
    finish_floats(block, sums, block->output_offsets, 16);
}
