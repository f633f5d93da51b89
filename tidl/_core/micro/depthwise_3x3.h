/* 3x3 depthwise convolution that slides along a row, with the interleaved columns in registers.
 *
 * Channels stay in the order that the zips leave them; weights and scales are packed to match. */

typedef struct {
    Ints quads[4];
} Column;

INLINE Column column_at(const DepthwiseRow *row, const uint8_t *const *rows, int x, int stride) {
    Column column;
    if (__builtin_expect((unsigned)x >= (unsigned)row->width, 0)) {
        UNROLL for (int k = 0; k < 4; k++) column.quads[k] = splat8(row->fill);
        return column;
    }
    const ptrdiff_t at = x * row->pixel_stride;
    Ints third = load_once(rows[2] + at), fourth = stride == 1 ? load_once(rows[3] + at) : third;
    zip_four(load_once(rows[0] + at), load_once(rows[1] + at), third, fourth, column.quads);
    return column;
}

INLINE void depthwise_3x3_block(const DepthwiseRow *row, int channel, int stride, int plain,
                                int method) {
    const int count = (int)least(row->channels - channel, VECTOR_BYTES), phases = 3 - stride;
    const uint8_t *rows[4], *weights = row->weights + channel * phases * 12;
    const Saturation to = saturation_of(row->requant);
    Ints initial[4];
    Scaling by[4];
    UNROLL for (int k = 0; k < 4; k++) {
        rows[k] = row->rows[k] + channel;
        initial[k] = load(row->requant->initial + channel + k * LANES);
        by[k] = scaling_across(row->requant, channel + k * LANES, method);
    }
    int x = -row->left;
    Column left, middle, right = column_at(row, rows, x++, stride);
    if (stride == 1) middle = right, right = column_at(row, rows, x++, stride);
    uint8_t *output = row->output + channel;
    for (int done = 0; done < row->outputs; done++, output += row->output_stride) {
        left = stride == 1 ? middle : right;
        middle = stride == 1 ? right : column_at(row, rows, x++, stride);
        right = column_at(row, rows, x++, stride);
        /* The second row first: where there is none, it lands on the first and is overwritten. */
        UNROLL for (int phase = phases - 1; phase >= 0; phase--) {
            Ints steps[4];
            UNROLL for (int k = 0; k < 4; k++) {
                const uint8_t *own = weights + (12 * phase + k) * VECTOR_BYTES;
                Ints sum = dot_bytes(initial[k], left.quads[k], load(own));
                sum = dot_bytes(sum, middle.quads[k], load(own + 4 * VECTOR_BYTES));
                sum = dot_bytes(sum, right.quads[k], load(own + 8 * VECTOR_BYTES));
                steps[k] = rescale(sum, &by[k], method);
            }
            Ints bytes = narrow_if(steps, &to, plain);
            store_some(output + phase * row->below, bytes, 0, count);
        }
    }
}

INLINE void depthwise_3x3_by(const DepthwiseRow *given, int stride, int method) {
    const DepthwiseRow row = *given;
    for (int channel = 0; channel < row.channels; channel += VECTOR_BYTES) {
        if (is_plain(row.requant)) depthwise_3x3_block(&row, channel, stride, 1, method);
        else depthwise_3x3_block(&row, channel, stride, 0, method);
    }
}

INLINE void depthwise_3x3_at(const DepthwiseRow *row, int stride) {
    if (row->requant->method == REQUANT_FLOAT) depthwise_3x3_by(row, stride, REQUANT_FLOAT);
    else if (row->requant->fine_scales) depthwise_3x3_by(row, stride, REQUANT_FINE);
    else if (row->requant->method == REQUANT_FIXED) depthwise_3x3_by(row, stride, REQUANT_FIXED);
    else depthwise_3x3_by(row, stride, REQUANT_FIXED_SIGNED);
}

MICROKERNEL void depthwise_sliding(const DepthwiseRow *row) {
    assert(row->stride == 1 || row->stride == 2);
    assert(row->taps == 3 && row->requant->method != REQUANT_SCALAR && is_byte(row->fill));
    if (row->stride == 1) depthwise_3x3_at(row, 1);
    else depthwise_3x3_at(row, 2);
}
