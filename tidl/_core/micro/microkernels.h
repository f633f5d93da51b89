/* The contract between the Cython kernels and the microkernels.
 *
 * Activations are unsigned bytes: an int8 tensor is held as its value plus 128. Sums are int32 and
 * may wrap on the way; the planner proves that each final sum fits. Unless a microkernel is
 * marked "exact", it may read up to 128 bytes on either side of its input, which the arena and the
 * scratch areas leave room for. None writes outside its output. A tile is the block of outputs that
 * a microkernel holds in registers. Each asserts its preconditions in the sanitized build.
 *
 * Float microkernels give the same bits on every instruction set: each sum has one order, and
 * multiply-adds are fused. Lengths and strides are in bytes for them too.
 */
#ifndef TIDL_MICROKERNELS_H
#define TIDL_MICROKERNELS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_VECTOR_BYTES = 64 };

/* How sums are requantized. The planner picks the cheapest way that gives the defined bytes. */
enum { REQUANT_FLOAT, REQUANT_FIXED, REQUANT_FIXED_SIGNED, REQUANT_SCALAR, REQUANT_EPILOGUE };
enum { ROUND_HALF_UP, ROUND_TWICE, ROUND_FLOAT32, ROUND_FLOAT64 };

/* One channel of a REQUANT_SCALAR requantization. */
typedef struct {
    int64_t bias, slope, multiplier, shift;
    double gain;
} ScalarChannel;

/* Arrays have an entry per channel, and MAX_VECTOR_BYTES spare ones. */
typedef struct {
    int method, zero_point, low, high;
    const int32_t *initial; /* what a sum starts from */

    /* FLOAT: nearest(sum * scale + offset). EPILOGUE: sum * scale, for the block's epilogue. */
    const float *scales;
    float offset;

    /* FIXED: (sum * multiplier + nudge) >> (32 + shift). FIXED_SIGNED takes 2^31 from a negative
     * product first. A nudge is 2^30 + 2^(31 + shift). Even and odd channels' nudges lie apart, as
     * 64-bit lanes want them. */
    const int32_t *multipliers, *shifts;
    const int64_t *even_nudges, *odd_nudges;
    /* Unless these are NULL, FIXED's results from 0 to 255 are also, with two fused multiply-adds,
     * floor(sum * scale + (sum * fine_scale + fine_offset)) - 256. */
    const float *fine_scales, *fine_offsets;

    /* SCALAR: any rule at all, in 64 bits. */
    const ScalarChannel *channels;
    int rounding;
    int is_linear; /* if set, every slope is 256 and the two bounds hold nothing back */
    int64_t minimum, maximum;
} Requantization;

static inline int64_t clamp64(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

static inline int64_t saturating_product(int64_t value, int64_t factor) {
    if (value > INT32_MAX / 2 || value < INT32_MIN / 2) {
        int64_t limit = (INT64_C(1) << 61) / (factor == 0 ? 1 : factor < 0 ? -factor : factor);
        value = clamp64(value, -limit, limit);
    }
    return value * factor;
}

static inline int64_t shift_half_up(int64_t value, int64_t shift) {
    return (value + ((INT64_C(1) << shift) >> 1)) >> shift;
}

static inline uint8_t requantize_scalar(const Requantization *requant, int64_t sum, int channel) {
    const ScalarChannel *own = &requant->channels[channel];
    sum += own->bias;
    if (own->slope != 256 && sum < 0) sum = saturating_product(sum, own->slope) >> 8;
    sum = sum < requant->minimum ? requant->minimum : sum;
    sum = sum > requant->maximum ? requant->maximum : sum;
    int64_t steps;
    if (requant->rounding == ROUND_HALF_UP) {
        steps = shift_half_up(saturating_product(sum, own->multiplier), own->shift);
    } else if (requant->rounding == ROUND_TWICE) {
        int64_t first = own->shift < 31 ? own->shift : 31;
        int64_t once = shift_half_up(saturating_product(sum, own->multiplier), first);
        steps = once < 0 ? -shift_half_up(-once, own->shift - first)
                         : shift_half_up(once, own->shift - first);
    } else {
        double real = requant->rounding == ROUND_FLOAT32 ? (double)((float)sum * (float)own->gain)
                                                         : (double)sum * own->gain;
        real = real < -512 ? -512 : real > 512 ? 512 : real;
        steps = (int64_t)real;
        double rest = real - (double)steps;
        if (requant->rounding == ROUND_FLOAT32) steps = (int64_t)rint(real);
        else steps += (rest >= 0.5) - (rest <= -0.5);
    }
    return (uint8_t)clamp64(steps + requant->zero_point, requant->low, requant->high);
}

/* Pointwise's and Elementwise's functions of these names. */
enum {
    FLOAT_IDENTITY, FLOAT_ABS, FLOAT_CLIP, FLOAT_ELU, FLOAT_EXP, FLOAT_GELU, FLOAT_GELU_TANH,
    FLOAT_HARD_SIGMOID, FLOAT_HARD_SWISH, FLOAT_LEAKY_RELU, FLOAT_MISH, FLOAT_NEGATE,
    FLOAT_RECIPROCAL, FLOAT_RSQRT, FLOAT_SIGMOID, FLOAT_SILU, FLOAT_SQRT, FLOAT_SQUARE, FLOAT_TANH
};
enum {
    PAIR_ADD, PAIR_DIVIDE, PAIR_MAXIMUM, PAIR_MINIMUM, PAIR_MULTIPLY, PAIR_PRELU,
    PAIR_SQUARED_DIFFERENCE, PAIR_SUBTRACT
};

typedef struct {
    int function;
    float first, second; /* its parameters */
} Activation;

/* `x * gain + offset`, between floats and bytes. Arrays have spare entries as above. */
typedef struct {
    const float *gains, *offsets;
} ChannelScaling;

/* What ends a row that was quantized by itself: its byte q stands for `least + q * step`. */
typedef struct {
    float step, least;
} Token;

/* How a float sum is stored: clamp(activation(sum) + residual, low, high). With an epilogue,
 * `output_offsets` count pixels, and these strides make bytes of them. */
typedef struct {
    const float *bias;   /* with spare entries as above; NULL for zeros */
    const float *totals; /* each channel's real weights added up, where input rows are tokens */
    Activation activation;
    float low, high;
    ChannelScaling to_bytes; /* NULLs store floats */
    ptrdiff_t output_stride, residual_stride, token_stride; /* the last two are 0 without any */
} Epilogue;

/* A block of output channels, in lanes, over a list of pixels. Weights are [step][channel][depth],
 * for `vectors` whole vectors of channels. For each pixel and step, every channel meets the `depth`
 * values at `input + input_offsets[pixel] + step_offsets[step]`. In the depthwise microkernels the
 * depth is always 4 bytes, and each channel reads its own, one after another from that address. */
typedef struct {
    const uint8_t *input, *weights;
    const int32_t *input_offsets, *output_offsets, *step_offsets;
    uint8_t *output;
    const Requantization *requant; /* NULL stores whole vectors of raw sums */
    const Epilogue *epilogue;      /* for REQUANT_EPILOGUE, and for floats, whose depth is one */
    const uint8_t *residual, *tokens;
    int pixels, steps, vectors, channel, channels;
    /* Whether the next block's weights, which follow these, are still far away. For
     * `depthwise_floats`, whether the next rows are. */
    int prefetches;
    /* With `clips_pairs`, whether `dense_bytes` may add steps 0 and 1, 2 and 3 and so on in 16 bits:
     * of each four weights that then meet, those of one sign add up to at most 128, or else no
     * input is past 127. The steps must then be even in number. */
    int couples;
    int in_order;   /* whether dense microkernels suit their loops to an in-order core */
} ChannelBlock;

/* One output row of a 3x3 depthwise convolution at stride 2, or two at stride 1, the second `below`
 * bytes on. Weights are [vector of channels][output row][kernel column][channel][4 input rows].
 * With `clips_pairs`, `taps` may also be 5, or 7 at stride 1, for one output row. Weights are then
 * int16, [half a vector of channels][output row][kernel column][pair of input rows][channel][2].
 * With `widens`, there is one output row, and weights are [vector of channels][9 taps][channel].
 * The method is not REQUANT_SCALAR. */
typedef struct {
    const uint8_t *rows[7], *weights;
    uint8_t *output;
    const Requantization *requant;
    ptrdiff_t pixel_stride, output_stride, below;
    int width, outputs, channels, taps, stride, left, fill;
} DepthwiseRow;

/* The windows of one output row of a float depthwise convolution. Its block's `input` is the first
 * row that they meet. `weights` are [kernel row][kernel column][lane] from that row on. The next
 * vector of channels has its own `vector_step` bytes later. */
typedef struct {
    ptrdiff_t pixel_stride, row_step, vector_step, width, left, stride, dilation;
    int rows, taps;
} FloatWindows;

/* Four taps of one output channel: where each one's pixels start, and their weights. */
typedef struct {
    int32_t offsets[4];
    int32_t weights;
} Quad;

/* Adjacent pixels, in lanes, for a run of output channels. `counts` says how many quads each has.
 * `partial` carries sums, in the microkernel's own order, between the blocks of input channels. */
typedef struct {
    const uint8_t *input;
    const Quad *quads;
    const int32_t *counts;
    uint8_t *partial, *output;
    ptrdiff_t output_stride;
    const Requantization *requant;
    int pixels, channel, channels, resumes, finishes;
} PixelBlock;

/* `rows` runs of `length` bytes. */
typedef struct {
    const uint8_t *source;
    uint8_t *target;
    ptrdiff_t source_stride, target_stride, rows, length;
} Rows;

/* The same for two sources of floats. One that does not move gives one value to a whole row. */
typedef struct {
    const uint8_t *first, *second;
    uint8_t *target;
    ptrdiff_t first_stride, second_stride, target_stride, rows, length;
    int first_moves, second_moves;
} RowPairs;

/* (x - mean) / sqrt(variance + epsilon) * gain + offset. Unless it centres, the mean is 0. */
typedef struct {
    const uint8_t *gains, *offsets; /* a row of floats each, or both NULL */
    float epsilon;
    int centres;
} Norm;

/* The share of itself by which an estimate may be wrong. */
#define ESTIMATE_MARGIN 2e-5f

/* Up to 16 bytes of an output row come from the 16 at `source`; a pick of 128 gives zero. */
typedef struct {
    uint8_t picks[16];
    int32_t source;
    int32_t completes; /* how many output bytes are whole after this piece, or 0 */
} Piece;

/* One row of a max pool over pixels of `channels` bytes. */
typedef struct {
    const uint8_t *input; /* the first row that the windows meet */
    uint8_t *output;
    const int32_t *columns; /* for each output: the offset of its first tap, and its taps */
    ptrdiff_t row_step, column_step, output_stride;
    int rows, outputs, channels;
} PoolRow;

/* clamp((a * first + b * second + constant) >> shift, low, high) */
typedef struct {
    int32_t first, second, constant, shift, low, high;
} LinearFit;

typedef struct {
    const char *name;
    int (*is_usable)(void);
    int vector_bytes;
    int block_vectors; /* the most in a ChannelBlock */
    int pixel_vectors; /* the most in a PixelBlock */
    int byte_depth, int16_depth; /* values to a dense step: at most MAX_VECTOR_BYTES bytes */
    int input_offset;  /* byte microkernels multiply by `activation - input_offset` */
    /* Whether byte microkernels clip the sum of a lane's first two products, and of its last two,
     * to 16 bits. The planner then keeps each such pair of weights' sum within +-128. */
    int clips_pairs;
    /* Unless it is 0, `dense_bytes` takes a step's weights for a vector of channels as
     * [byte_depth / byte_run][channel][byte_run]. */
    int byte_run;
    /* Whether two products meet in 16 bits, so that their weights must not both be -128. They are
     * bytes 0 and 2, and 1 and 3, of each four in `dense_bytes`; taps 0 and 1, 2 and 3 and so on in
     * `depthwise_sliding`. */
    int widens;
    /* For the planner's cost model: cycles for four bytes, or two int16, of one vector of channels,
     * the same for a step of `dense_bytes` if that differs, and the pace of weights from afar. */
    double byte_cycles, int16_cycles, dense_cycles, far_bytes_per_cycle;
    double shuffling; /* what zips and transpositions cost, as a multiple of their cost on x86 */

    /* Unless it is NULL, the three dense microkernels read panels at `input`, and no offsets into
     * it. This copies what those offsets reach: exactly that, unless the steps are of bytes. Panels
     * take at most the pixels, rounded up to 12, times a pixel's bytes, rounded up to 8. */
    void (*gather)(const ChannelBlock *, uint8_t *panels, int of_bytes);
    void (*dense_bytes)(const ChannelBlock *);
    void (*dense_int16)(const ChannelBlock *);
    void (*depthwise_bytes)(const ChannelBlock *);
    void (*depthwise_int16)(const ChannelBlock *);
    void (*depthwise_sliding)(const DepthwiseRow *);
    void (*sparse)(const PixelBlock *);

    /* Element i of the 4 (or 2) rows becomes the target's 4 bytes (or 2 int16) at 4 * i, for each
     * of `runs->rows` runs; `runs->source` is unused. Writes whole vectors past a run's end. */
    void (*interleave_bytes)(const uint8_t *const *rows, const Rows *runs);
    void (*interleave_int16)(const uint8_t *const *rows, const Rows *runs);
    void (*widen)(const uint8_t *source, int16_t *target, ptrdiff_t count);
    /* The source where `keep` is 255, else `fill`. Writes whole vectors. */
    void (*copy_or_fill)(const Rows *, const uint8_t *keep, int fill);
    /* Every `step`-th source byte. */
    void (*decimate)(const Rows *, int step);

    /* F(4x4, 3x3). The 36 transformed pixels go `stride` bytes apart, as whole vectors of int16. */
    void (*winograd_input)(const uint8_t *const *pixels, int channels, uint8_t *target,
                           ptrdiff_t stride);
    /* From 36 x `vectors` vectors of sums at `input` to 16 pixels; negative offsets are skipped. */
    void (*winograd_output)(const ChannelBlock *);

    /* Exact, like the next four. */
    void (*copy)(const Rows *, int flip);
    void (*look_up)(const Rows *, const uint8_t *table);
    /* Byte j of source row i becomes byte i of target row j. */
    void (*transpose)(const Rows *, int flip);
    void (*quantize)(const uint8_t *floats, uint8_t *target, ptrdiff_t count, float scale, int zero,
                     int ties_away);
    void (*dequantize)(const uint8_t *source, uint8_t *floats, ptrdiff_t count, float scale,
                       int zero);
    void (*permute)(const Rows *, const Piece *pieces, int count);

    /* Requantizes `a * first + b * second`, and `(a - first) * (b - second)`. */
    void (*add)(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count, int first,
                int second, const Requantization *);
    void (*multiply)(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                     int first, int second, const Requantization *);
    void (*add_fitted)(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                       const LinearFit *);

    void (*max_pool)(const PoolRow *);
    /* 2x2 maxima of planar rows: each source row with the one `below` bytes on. `length` counts
     * source bytes, and may be odd. */
    void (*max_pool_halving)(const Rows *, ptrdiff_t below);
    /* Adds each row to `length` sums. Like `requantize` and `blend`, it rounds its int32 arrays up
     * to a multiple of `vector_bytes` entries. */
    void (*add_rows)(const Rows *, int32_t *sums);
    /* Requantizes sums that all belong to channel 0. */
    void (*requantize)(const int32_t *sums, uint8_t *target, ptrdiff_t count,
                       const Requantization *);
    /* For each column, the first of at most 256 rows that holds its largest byte. */
    void (*argmax)(const Rows *);
    /* Two rows of 10-bit blends, blended by `share` / 1024; ties go away from `zero`. */
    void (*blend)(const int32_t *top, const int32_t *bottom, int share, int zero, uint8_t *target,
                  ptrdiff_t count);

    void (*dense_floats)(const ChannelBlock *);
    void (*depthwise_floats)(const FloatWindows *, const ChannelBlock *);
    void (*winograd_input_floats)(const uint8_t *const *pixels, int length, uint8_t *target,
                                  ptrdiff_t stride);
    void (*winograd_output_floats)(const ChannelBlock *);
    /* Exact, like the next five. In the first two, the target may be a source. */
    void (*activate)(const Rows *, const Activation *);
    void (*combine_floats)(const RowPairs *, int function);
    void (*quantize_channels)(const Rows *, const ChannelScaling *);
    void (*dequantize_channels)(const Rows *, const ChannelScaling *);
    /* Each target row also gets its Token, in the last bytes of its stride. */
    void (*quantize_tokens)(const Rows *);
    /* Values of four bytes, which lie `step` bytes apart in a source row. */
    void (*copy_words)(const Rows *, ptrdiff_t step);
    /* Means, with a divisor for each output, or else maxima. */
    void (*pool_floats)(const PoolRow *, const int32_t *divisors);
    /* Each column's sum, maximum or minimum, for whole vectors of columns. */
    void (*fold_rows)(const Rows *, double *totals, int function);
    void (*normalize)(const Rows *, const Norm *);
    /* Of `beta * x`, along each row or down each column. */
    void (*softmax_rows)(const Rows *, float beta, int gives_logarithm);
    void (*softmax_columns)(const Rows *, float beta, int gives_logarithm);
    /* A softmax along each row, short of the division by that row's total. */
    void (*exponentiate_rows)(const Rows *, float beta, float *totals);
    /* Bytes nearest to `x * gain + zero`, with a gain for each row and products from 0 to 2^22. A
     * row is in doubt if some product would round otherwise, were it ESTIMATE_MARGIN off. */
    void (*round_estimates)(const Rows *, const float *gains, int zero, uint8_t *doubts);

    /* Runs the densest exact multiply-adds in registers, and returns how many it did. */
    int64_t (*saturate_multipliers)(int rounds);
} IsaDescriptor;

/* Best first, then NULL. */
extern const IsaDescriptor *const tidl_instruction_sets[];

#endif
