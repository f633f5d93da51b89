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
    Ints taps[9];
    Scaling by[4];
    Saturation to;
    int count, fill;
} Slide;

INLINE Column next_column(Slide *own, int stride) {
    Column column = {0};
    const ptrdiff_t at = own->at;
    own->at += own->pixel_stride;
    /* Hides the steps, of which GCC would keep a multiple for each row and turn. */
    __asm__("" : "+r"(own->at), "+r"(own->output));
    if (__builtin_expect((size_t)at >= (size_t)own->end, 0)) {
        /* Made anew in each register, or GCC would keep and move copies of it. */
        UNROLL for (int k = 0; k < 3 + (BYTE_RUN != 2); k++)
            __asm__ volatile("dup %0.16b, %w1" : "=w"(column.parts[k]) : "r"(own->fill));
        return column;
    }
    const int rows = BYTE_RUN != 2 && stride == 1 ? 4 : 3;
    Ints *parts = column.parts;
    UNROLL for (int k = 0; k < 4; k++)
        parts[k] = k < rows ? load(own->rows[k] + at) ^ splat8(INPUT_OFFSET) : parts[2];
    if (BYTE_RUN != 2) zip_four(parts[0], parts[1], parts[2], parts[3], parts);
    return column;
}

/* In assembly, since one load of four vectors needs adjacent registers, here v0 to v3. */
#define INITIAL "ld1 {v0.4s-v3.4s}, [%[initial]]\n"
#define SUMS register Ints a __asm__("v0"), b __asm__("v1"), c __asm__("v2"), d __asm__("v3")
#define SEEN_AT(at, k) [x##at##k] "w"(columns[at]->parts[k])
#if BYTE_RUN == 2
/* Products meet in v4 and in operand 4, a part of the left column that the first tap uses up. */
#define TAP(op, x, y)                                                                              \
    op " v4.8h, %[x" #x #y "].8b, %[w" #x #y "].8b\n"                                              \
    op "2 %4.8h, %[x" #x #y "].16b, %[w" #x #y "].16b\n"
#define WEIGHT_AT(x, y) [w##x##y] "w"(own->taps[3 * y + x])
#define TAP_AT(x, y) SEEN_AT(x, y), WEIGHT_AT(x, y)
#define ADD_PAIRS                                                                                  \
    "saddw %0.4s, %0.4s, v4.4h\n saddw2 %1.4s, %1.4s, v4.8h\n"                                     \
    "saddw %2.4s, %2.4s, %4.4h\n saddw2 %3.4s, %3.4s, %4.8h\n"
#define TWO_TAPS(x, y, next_x, next_y) TAP("smull", x, y) TAP("smlal", next_x, next_y) ADD_PAIRS

/* The pairs of taps that need no right column. They free two registers for it. */
INLINE void begin_window(const Slide *own, const Column *const *columns, Ints *sums) {
    SUMS;
    Ints first = columns[0]->parts[0];
    __asm__ volatile(INITIAL TWO_TAPS(0, 0, 1, 0) TWO_TAPS(0, 2, 1, 2)
                     : "=&w"(a), "=&w"(b), "=&w"(c), "=&w"(d), [x00] "+&w"(first)
                     : [initial] "r"(own->initial), WEIGHT_AT(0, 0), TAP_AT(1, 0), TAP_AT(0, 2),
                       TAP_AT(1, 2)
                     : "v4");
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

INLINE void sum_window(const Slide *own, const Column *const *columns, int phase, Ints *sums) {
    SUMS;
    a = sums[0], b = sums[1], c = sums[2], d = sums[3];
    Ints first = columns[0]->parts[1];
    __asm__ volatile(TWO_TAPS(0, 1, 2, 0) TWO_TAPS(1, 1, 2, 1) TAP("smull", 2, 2) ADD_PAIRS
                     : "+&w"(a), "+&w"(b), "+&w"(c), "+&w"(d), [x01] "+&w"(first)
                     : WEIGHT_AT(0, 1), TAP_AT(2, 0), TAP_AT(1, 1), TAP_AT(2, 1), TAP_AT(2, 2)
                     : "v4");
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}
#else
#define QUAD(at, k, weights) DOT " v" #k ".4s, %[x" #at #k "].16b, v" #weights ".16b\n"
#define COLUMN(at)                                                                                 \
    "ld1 {v4.16b-v7.16b}, [%[w" #at "]]\n"                                                         \
    QUAD(at, 0, 4) QUAD(at, 1, 5) QUAD(at, 2, 6) QUAD(at, 3, 7)
#define COLUMN_AT(at)                                                                              \
    SEEN_AT(at, 0), SEEN_AT(at, 1), SEEN_AT(at, 2), SEEN_AT(at, 3),                                \
    [w##at] "r"(own->weights + (3 * phase + at) * 4 * VECTOR_BYTES)

INLINE void begin_window(const Slide *own, const Column *const *columns, Ints *sums) {}

INLINE void sum_window(const Slide *own, const Column *const *columns, int phase, Ints *sums) {
    SUMS;
    __asm__ volatile(INITIAL COLUMN(0) COLUMN(1) COLUMN(2)
                     : "=&w"(a), "=&w"(b), "=&w"(c), "=&w"(d)
                     : [initial] "r"(own->initial), COLUMN_AT(0), COLUMN_AT(1), COLUMN_AT(2)
                     : "v4", "v5", "v6", "v7");
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}
#endif

/* `left` is at hand, and at stride 1 `middle` too. */
INLINE void slide_once(Slide *own, Column *left, Column *middle, Column *right, int stride,
                       int plain, int method) {
    const Column *columns[] = {left, middle, right};
    Ints sums[4];
    if (stride == 2) *middle = next_column(own, stride);
    begin_window(own, columns, sums);
    *right = next_column(own, stride);
    /* The second row first: where there is none, it lands on the first and is overwritten. */
    UNROLL for (int phase = BYTE_RUN != 2 && stride == 1; phase >= 0; phase--) {
        sum_window(own, columns, phase, sums);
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

MICROKERNEL void depthwise_sliding(const DepthwiseRow *row) {
    assert((row->stride == 1 || row->stride == 2) && row->outputs > 0);
    assert(row->requant->method != REQUANT_SCALAR && is_byte(row->fill));
    if (row->stride == 1) depthwise_3x3_at(row, 1);
    else depthwise_3x3_at(row, 2);
}
