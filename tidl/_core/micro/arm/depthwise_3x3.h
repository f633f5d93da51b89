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
#if BYTE_RUN == 2
#define TAP(op, x, y, tap)                                                                         \
    op " v4.8h, %[x" #x #y "].8b, %[w" #tap "].8b\n"                                               \
    op "2 v5.8h, %[x" #x #y "].16b, %[w" #tap "].16b\n"
#define ADD_PAIRS                                                                                  \
    "saddw v0.4s, v0.4s, v4.4h\n saddw2 v1.4s, v1.4s, v4.8h\n"                                     \
    "saddw v2.4s, v2.4s, v5.4h\n saddw2 v3.4s, v3.4s, v5.8h\n"
#define WINDOW                                                                                     \
    TAP("smull", 0, 0, 0) TAP("smlal", 1, 0, 1) ADD_PAIRS                                          \
    TAP("smull", 2, 0, 2) TAP("smlal", 0, 1, 3) ADD_PAIRS                                          \
    TAP("smull", 1, 1, 4) TAP("smlal", 2, 1, 5) ADD_PAIRS                                          \
    TAP("smull", 0, 2, 6) TAP("smlal", 1, 2, 7) ADD_PAIRS TAP("smull", 2, 2, 8) ADD_PAIRS
#define PART(x, y) [x##y] "w"(own->taps[y])
#define WINDOW_INPUTS                                                                              \
    PART(w, 0), PART(w, 1), PART(w, 2), PART(w, 3), PART(w, 4), PART(w, 5), PART(w, 6),            \
    PART(w, 7), PART(w, 8) : "v4", "v5"
#else
#define QUAD(at, k, weights) DOT " v" #k ".4s, %[x" #at #k "].16b, v" #weights ".16b\n"
#define COLUMN(at, from)                                                                           \
    "ld1 {v4.16b-v7.16b}, [%[" #from "]]\n"                                                        \
    QUAD(at, 0, 4) QUAD(at, 1, 5) QUAD(at, 2, 6) QUAD(at, 3, 7)
#define WINDOW COLUMN(0, w0) COLUMN(1, w1) COLUMN(2, w2)
#define PART(name, at) [name##at] "r"(own->weights + (3 * phase + at) * 4 * VECTOR_BYTES)
#define WINDOW_INPUTS                                                                              \
    SEEN_AT(0, 3), SEEN_AT(1, 3), SEEN_AT(2, 3), PART(w, 0), PART(w, 1), PART(w, 2)                \
    : "v4", "v5", "v6", "v7"
#endif
#define SEEN_AT(at, k) [x##at##k] "w"(columns[at]->parts[k])

INLINE void sum_window(const Slide *own, const Column *const *columns, int phase, Ints *sums) {
    register Ints a __asm__("v0"), b __asm__("v1"), c __asm__("v2"), d __asm__("v3");
    __asm__ volatile("ld1 {v0.4s-v3.4s}, [%[initial]]\n" WINDOW
                     : "=&w"(a), "=&w"(b), "=&w"(c), "=&w"(d)
                     : [initial] "r"(own->initial), SEEN_AT(0, 0), SEEN_AT(0, 1), SEEN_AT(0, 2),
                       SEEN_AT(1, 0), SEEN_AT(1, 1), SEEN_AT(1, 2), SEEN_AT(2, 0), SEEN_AT(2, 1),
                       SEEN_AT(2, 2), WINDOW_INPUTS);
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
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
