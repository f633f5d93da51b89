/* `depthwise_sliding` where byte multiplies would clip, as they do for most depthwise filters.
 *
 * Pairs of rows are interleaved as int16, half a vector of channels at a time. Each column is added
 * to every output that it meets, so registers hold unfinished sums and no input. Channels stay in
 * the order that the zips leave them; weights and scales are packed to match. */

enum { HALF_VECTOR = VECTOR_BYTES / 2, MOST_TAPS = 7 };

typedef struct {
    Ints sums[2][2][MOST_TAPS]; /* by output row, half of the channels, and steps since it began */
    Ints initial[2];
    Scaling by[2];
    Saturation to;
    const uint8_t *rows[MOST_TAPS], *weights;
    uint8_t *output;
    ptrdiff_t x, offset, count;
    int blanks; /* a bit for each pair of rows that adds nothing */
    int is_plain;
} Slide;

/* The next column is the newest output's tap `first`, and `stride` later in each older one. */
INLINE void add_column(const DepthwiseRow *row, Slide *own, int first, int taps, int stride,
                       int phases, int at_edge) {
    const int pairs = (taps + 1) / 2, is_outside = at_edge && (size_t)own->x >= (size_t)row->width;
    const ptrdiff_t offset = own->offset;
    own->x++, own->offset += row->pixel_stride;
    if (is_outside && row->fill == 0) return;
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        if (taps > 3 && own->blanks >> pair & 1) continue;
        Ints upper = splat16(row->fill), lower = upper;
        if (!is_outside) {
            upper = lower = widen_half(own->rows[2 * pair] + offset);
            if (2 * pair + 1 < taps + phases - 1)
                lower = widen_half(own->rows[2 * pair + 1] + offset);
        }
        UNROLL for (int half = 0; half < 2; half++) {
            const Ints seen = half ? zip_high16(upper, lower) : zip_low16(upper, lower);
            UNROLL for (int phase = 0; phase < phases; phase++)
                UNROLL for (int age = (taps - first - 1) / stride; age >= 0; age--) {
                    const int tap = phase * taps + first + age * stride;
                    const int at = (tap * pairs + pair) * 2 + half;
                    Ints *sum = &own->sums[phase][half][age];
                    *sum = dot_int16(*sum, seen, load(own->weights + at * VECTOR_BYTES));
                }
        }
    }
}

/* Begins an output, and finishes the oldest. */
INLINE void slide_once(const DepthwiseRow *row, Slide *own, int taps, int stride, int method,
                       int at_edge) {
    const int phases = taps == 3 && stride == 1 ? 2 : 1, oldest = (taps - 1) / stride;
    UNROLL for (int at = 0; at < 2 * phases; at++) {
        Ints *sums = own->sums[at / 2][at % 2];
        UNROLL for (int age = oldest; age > 0; age--) sums[age] = sums[age - 1];
        sums[0] = own->initial[at % 2];
    }
    add_column(row, own, 0, taps, stride, phases, at_edge);
    if (!at_edge || own->x + row->left >= taps) {
        Ints steps[4];
        UNROLL for (int at = 0; at < 4; at++) {
            const int half = at % 2;
            steps[at] = rescale(own->sums[at / 2 % phases][half][oldest], &own->by[half], method);
        }
        const Ints bytes = halves_in_order(narrow_if(steps, &own->to, own->is_plain));
        /* The second row first: where there is none, it lands on the first and is overwritten. */
        UNROLL for (int phase = phases - 1; phase >= 0; phase--) {
            uint8_t *target = own->output + phase * row->below;
            if (at_edge && own->count < HALF_VECTOR)
                store_some(target, bytes, phase * HALF_VECTOR, own->count);
            else store_some(target, bytes, phase * HALF_VECTOR, HALF_VECTOR);
        }
        own->output += row->output_stride;
    }
    if (stride == 2) add_column(row, own, 1, taps, stride, phases, at_edge);
}

INLINE void slide_pairs(const DepthwiseRow *given, ptrdiff_t channel, int taps, int stride,
                        int method) {
    const DepthwiseRow row = *given;
    const int phases = taps == 3 && stride == 1 ? 2 : 1;
    Slide own;
    own.weights = row.weights + channel * phases * taps * (taps + 1) * 2;
    own.output = row.output + channel, own.count = row.channels - channel;
    own.x = -row.left, own.offset = channel - row.left * row.pixel_stride;
    own.to = saturation_of(row.requant), own.is_plain = is_plain(row.requant);
    /* Two rows in one place are padding, as many of a small map's are. */
    own.blanks = 0;
    UNROLL for (int y = 0; y < taps; y += 2)
        if (row.fill == 0 && row.rows[y] == row.rows[y + 1 < taps ? y + 1 : y - 1])
            own.blanks |= 1 << y / 2;
    UNROLL for (int y = 0; y < taps + phases - 1; y++) own.rows[y] = row.rows[y];
    UNROLL for (int half = 0; half < 2; half++) {
        own.initial[half] = load(row.requant->initial + channel + half * LANES);
        own.by[half] = scaling_across(row.requant, channel + half * LANES, method);
        UNROLL for (int age = 0; age < taps; age++)
            own.sums[0][half][age] = own.sums[1][half][age] = splat(0);
    }
    /* Steps that begin before `inside` need no care, once the first output is under way. */
    const ptrdiff_t end = (ptrdiff_t)(row.outputs - 1) * stride + taps - row.left;
    const ptrdiff_t inside =
        own.count < HALF_VECTOR ? -row.left : least(end, row.width - stride + 1);
    while (own.x < end) {
        slide_once(&row, &own, taps, stride, method, 1);
        if (own.x < 0 || own.x + row.left < taps - 1) continue;
        while (own.x < inside) slide_once(&row, &own, taps, stride, method, 0);
    }
}

INLINE void slide_row(const DepthwiseRow *row, int taps, int stride) {
    const int method = row->requant->method;
    for (ptrdiff_t channel = 0; channel < row->channels; channel += HALF_VECTOR) {
        if (method == REQUANT_FLOAT) slide_pairs(row, channel, taps, stride, REQUANT_FLOAT);
        else if (row->requant->fine_scales) slide_pairs(row, channel, taps, stride, REQUANT_FINE);
        else if (method == REQUANT_FIXED) slide_pairs(row, channel, taps, stride, REQUANT_FIXED);
        else slide_pairs(row, channel, taps, stride, REQUANT_FIXED_SIGNED);
    }
}

MICROKERNEL void depthwise_sliding(const DepthwiseRow *row) {
    assert(row->stride == 1 || row->stride == 2);
    assert(row->taps == 3 || row->taps == 5 || (row->taps == 7 && row->stride == 1));
    assert(row->requant->method != REQUANT_SCALAR && is_byte(row->fill));
    if (row->taps == 7) slide_row(row, 7, 1);
    else if (row->taps == 5 && row->stride == 1) slide_row(row, 5, 1);
    else if (row->taps == 5) slide_row(row, 5, 2);
    else if (row->stride == 1) slide_row(row, 3, 1);
    else slide_row(row, 3, 2);
}
