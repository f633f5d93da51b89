/* 3x3 depthwise convolution that slides along a row. Three outputs a turn bring each column back to
 * its own registers, so none is moved. */

/* The rows of a column: as they lie where products are widened, else interleaved. */
typedef struct {
    Ints parts[4];
} Column;

typedef struct {
    const uint8_t *rows[4], *weights;
    const int32_t *initial;
    uint8_t *output;
    ptrdiff_t at, end, pixel_stride, output_stride, below;
    Ints taps[12];
    Scaling by[4];
    Saturation to;
    int count, fill;
} Slide;

INLINE Column next_column(Slide *own, int stride) {
    Column column;
    const ptrdiff_t at = own->at;
    own->at += own->pixel_stride;
    if (__builtin_expect((size_t)at >= (size_t)own->end, 0)) {
        int fill = own->fill;
        /* So that it takes no vector register for the whole row. */
        __asm__ volatile("" : "+r"(fill));
        UNROLL for (int k = 0; k < 4; k++) column.parts[k] = splat8(fill);
        return column;
    }
    const int rows = BYTE_RUN != 2 && stride == 1 ? 4 : 3;
    Ints *parts = column.parts;
    UNROLL for (int k = 0; k < 4; k++)
        parts[k] = k < rows ? load(own->rows[k] + at) ^ splat8(INPUT_OFFSET) : parts[2];
    if (BYTE_RUN != 2) zip_four(parts[0], parts[1], parts[2], parts[3], parts);
    return column;
}

INLINE void sum_window(const Slide *own, const Column *const *columns, int phase, Ints *sums) {
    load_four(own->initial, sums);
#if BYTE_RUN == 2
    UNROLL for (int first = 0; first < 9; first += 2) {
        int16x8_t low, high;
        UNROLL for (int tap = first; tap < least(first + 2, 9); tap++) {
            const int8x16_t x = (int8x16_t)columns[tap % 3]->parts[tap / 3];
            const int8x16_t weights = (int8x16_t)own->taps[tap];
            low = tap == first ? vmull_s8(vget_low_s8(x), vget_low_s8(weights))
                               : vmlal_s8(low, vget_low_s8(x), vget_low_s8(weights));
            high = tap == first ? vmull_high_s8(x, weights) : vmlal_high_s8(high, x, weights);
        }
        sums[0] = (Ints)vaddw_s16((int32x4_t)sums[0], vget_low_s16(low));
        sums[1] = (Ints)vaddw_high_s16((int32x4_t)sums[1], low);
        sums[2] = (Ints)vaddw_s16((int32x4_t)sums[2], vget_low_s16(high));
        sums[3] = (Ints)vaddw_high_s16((int32x4_t)sums[3], high);
    }
#else
    UNROLL for (int x = 0; x < 3; x++) {
        Ints weights[4];
        load_four(own->weights + (3 * phase + x) * 4 * VECTOR_BYTES, weights);
        UNROLL for (int k = 0; k < 4; k++)
            sums[k] = dot_centred(sums[k], columns[x]->parts[k], weights[k]);
    }
#endif
}

/* `left` is at hand, and at stride 1 `middle` too. */
INLINE void slide_once(Slide *own, Column *left, Column *middle, Column *right, int stride,
                       int plain, int method) {
    if (stride == 2) *middle = next_column(own, stride);
    *right = next_column(own, stride);
    /* The second row first: where there is none, it lands on the first and is overwritten. */
    UNROLL for (int phase = BYTE_RUN != 2 && stride == 1; phase >= 0; phase--) {
        Ints sums[4];
        sum_window(own, (const Column *[]){left, middle, right}, phase, sums);
        UNROLL for (int k = 0; k < 4; k++) sums[k] = rescale(sums[k], &own->by[k], method);
        const Ints bytes = narrow_if(sums, &own->to, plain);
        uint8_t *output = own->output + phase * own->below;
        if (__builtin_expect(own->count == VECTOR_BYTES, 1)) store(output, bytes);
        else store_few(output, bytes, own->count);
    }
    own->output += own->output_stride;
}

INLINE void slide_along(const DepthwiseRow *row, int stride, int plain, int method) {
    const int weight_bytes = BYTE_RUN == 2 ? 9 : 12 * (3 - stride);
    Slide own = {.end = row->width * row->pixel_stride, .pixel_stride = row->pixel_stride,
                 .output_stride = row->output_stride, .below = row->below,
                 .to = saturation_of(row->requant), .fill = row->fill ^ INPUT_OFFSET};
    for (ptrdiff_t channel = 0; channel < row->channels; channel += VECTOR_BYTES) {
        own.weights = row->weights + channel * weight_bytes;
        own.initial = row->requant->initial + channel, own.output = row->output + channel;
        own.at = -row->left * own.pixel_stride;
        own.count = least(row->channels - channel, VECTOR_BYTES);
        UNROLL for (int k = 0; k < 4; k++) {
            own.rows[k] = row->rows[k] + channel;
            own.by[k] = scaling_across(row->requant, channel + k * LANES, method);
        }
        if (BYTE_RUN == 2)
            UNROLL for (int tap = 0; tap < 9; tap++)
                own.taps[tap] = load(own.weights + tap * VECTOR_BYTES);
        Column a = next_column(&own, stride), b = stride == 1 ? next_column(&own, stride) : a, c;
        for (int left = row->outputs;;) {
            slide_once(&own, &a, &b, &c, stride, plain, method);
            if (!--left) break;
            if (stride == 1) {
                slide_once(&own, &b, &c, &a, stride, plain, method);
                if (!--left) break;
                slide_once(&own, &c, &a, &b, stride, plain, method);
            } else {
                slide_once(&own, &c, &b, &a, stride, plain, method);
            }
            if (!--left) break;
        }
    }
}

INLINE void depthwise_3x3_at(const DepthwiseRow *row, int stride) {
    const int method = cheapest_method(row->requant), plain = is_plain(row->requant);
    if (method == REQUANT_SCALED && plain) slide_along(row, stride, 1, REQUANT_SCALED);
    else if (method == REQUANT_FIXED && plain) slide_along(row, stride, 1, REQUANT_FIXED);
    else if (method <= REQUANT_FLOAT) slide_along(row, stride, 0, REQUANT_FLOAT);
    else if (method == REQUANT_FIXED) slide_along(row, stride, 0, REQUANT_FIXED);
    else slide_along(row, stride, 0, REQUANT_FIXED_SIGNED);
}

MICROKERNEL void depthwise_3x3(const DepthwiseRow *row) {
    assert((row->stride == 1 || row->stride == 2) && row->outputs > 0);
    assert(row->requant->method != REQUANT_SCALAR && is_byte(row->fill));
    if (row->stride == 1) depthwise_3x3_at(row, 1);
    else depthwise_3x3_at(row, 2);
}
