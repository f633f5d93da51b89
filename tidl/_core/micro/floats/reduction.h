/* Float sums, pooling, softmax and norms. No order of summing depends on the vectors' width. */

/* A row is summed in 16 interleaved parts, and each run of it joins a total in double. */
enum { PARTS = 16, PART_VECTORS = PARTS / LANES, RUN_BYTES = 4096, RUN_ROWS = 32 };
/* Rows that take each step together, so that one's latencies hide behind another's work. */
enum { TOGETHER = 8 };

INLINE float add_parts(const Floats *parts) {
    FourFloats fours[4];
    memcpy(fours, parts, sizeof fours);
    FourFloats sum = (fours[0] + fours[2]) + (fours[1] + fours[3]);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Of `x - centre`, or of its square. */
INLINE double sum_of_row(const uint8_t *source, ptrdiff_t length, float centre, int squares) {
    double total = 0;
    for (ptrdiff_t at = 0; at < length;) {
        const ptrdiff_t end = least(at + RUN_BYTES, length);
        Floats parts[PART_VECTORS] = {{0}};
        while (at + 4 * PARTS <= end)
            UNROLL for (int v = 0; v < PART_VECTORS; v++, at += VECTOR_BYTES) {
                Floats x = load_floats(source + at) - centre;
                parts[v] += squares ? x * x : x;
            }
        UNROLL for (int v = 0; v < PART_VECTORS; v++) {
            if (at >= end) break;
            Floats x = (Floats)((Ints)(load_within(source + at, end - at) - centre) &
                                first_lanes(end - at));
            parts[v] += squares ? x * x : x;
            at += VECTOR_BYTES;
        }
        total += add_parts(parts);
    }
    return total;
}

MICROKERNEL void normalize(const Rows *rows, const Norm *norm) {
    const Rows own = *rows;
    const Norm by = *norm;
    const double share = 4.0 / own.length;
    assert(has_room(rows, own.rows, own.length) && own.length > 0 && own.length % 4 == 0);
    for (ptrdiff_t first = 0; first < own.rows; first += TOGETHER) {
        const int count = least(own.rows - first, TOGETHER);
        const uint8_t *sources = own.source + first * own.source_stride;
        float means[TOGETHER] = {0}, inverses[TOGETHER];
        for (int row = 0; by.centres && row < count; row++)
            means[row] = sum_of_row(sources + row * own.source_stride, own.length, 0, 0) * share;
        for (int row = 0; row < count; row++) {
            const uint8_t *source = sources + row * own.source_stride;
            float variance = sum_of_row(source, own.length, means[row], 1) * share;
            inverses[row] = 1 / sqrtf(variance + by.epsilon);
        }
        for (int row = 0; row < count; row++) {
            const uint8_t *source = sources + row * own.source_stride;
            uint8_t *target = own.target + (first + row) * own.target_stride;
            for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
                Floats x = (load_floats(source + at) - means[row]) * inverses[row];
                if (by.gains)
                    x = fused(x, load_floats(by.gains + at), load_floats(by.offsets + at));
                store_within(target + at, x, own.length - at);
            }
        }
    }
}

/* For x from 1 up, by the series of atanh. */
INLINE float logarithm(double x) {
    int exponent;
    const double fraction = 2 * frexp(x, &exponent), ratio = (fraction - 1) / (fraction + 1);
    double sum = 0;
    UNROLL for (int power = 15; power > 0; power -= 2) sum = sum * ratio * ratio + 1.0 / power;
    return 2 * ratio * sum + (exponent - 1) * 0.6931471805599453;
}

INLINE float largest_of_row(const uint8_t *source, ptrdiff_t length) {
    Floats best = splat_float(-INFINITY);
    ptrdiff_t at = 0;
    for (; at + VECTOR_BYTES < length; at += VECTOR_BYTES)
        best = larger(load_floats(source + at), best);
    Floats last = larger(load_within(source + at, length - at), best);
    return largest_lane(choose_floats(first_lanes(length - at), last, best));
}

/* The exponentials of `n` rows, side by side. */
INLINE void exponentiate_rows(const Rows *own, ptrdiff_t row, int n, const float *largest,
                              float beta) {
    for (ptrdiff_t at = 0; at < own->length; at += VECTOR_BYTES) {
        const ptrdiff_t room = own->length - at;
        Floats x[SIDE_BY_SIDE];
        EACH x[i] = load_within(own->source + (row + i) * own->source_stride + at, room);
        EACH x[i] = (x[i] - largest[i]) * beta;
        exponentials(x, n, 0);
        EACH store_within(own->target + (row + i) * own->target_stride + at, x[i], room);
    }
}

MICROKERNEL void softmax_rows(const Rows *rows, float beta, int gives_logarithm) {
    const Rows own = *rows;
    assert(has_room(rows, own.rows, own.length) && own.length > 0 && own.length % 4 == 0);
    assert(!gives_logarithm || own.source != own.target);
    for (ptrdiff_t first = 0; first < own.rows; first += TOGETHER) {
        const int count = least(own.rows - first, TOGETHER);
        const uint8_t *sources = own.source + first * own.source_stride;
        uint8_t *targets = own.target + first * own.target_stride;
        float largest[TOGETHER], by[TOGETHER];
        int row;
        for (row = 0; row < count; row++)
            largest[row] = largest_of_row(sources + row * own.source_stride, own.length);
        for (row = 0; row + SIDE_BY_SIDE <= count; row += SIDE_BY_SIDE)
            exponentiate_rows(&own, first + row, SIDE_BY_SIDE, largest + row, beta);
        for (; row < count; row++) exponentiate_rows(&own, first + row, 1, largest + row, beta);
        for (row = 0; row < count; row++) {
            const double total = sum_of_row(targets + row * own.target_stride, own.length, 0, 0);
            by[row] = gives_logarithm ? logarithm(total) : 1 / (float)total;
        }
        for (row = 0; row < count; row++) {
            uint8_t *target = targets + row * own.target_stride;
            const uint8_t *source = gives_logarithm ? sources + row * own.source_stride : target;
            for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
                Floats x = load_within(source + at, own.length - at);
                x = gives_logarithm ? (x - largest[row]) * beta - by[row] : x * by[row];
                store_within(target + at, x, own.length - at);
            }
        }
    }
}

MICROKERNEL void softmax_columns(const Rows *rows, float beta, int gives_logarithm) {
    const Rows own = *rows;
    assert(has_room(rows, own.rows, own.length) && own.rows > 0 && own.length % 4 == 0);
    for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
        const ptrdiff_t some = least(own.length - at, VECTOR_BYTES);
        const uint8_t *source = own.source + at;
        Floats largest = splat_float(-INFINITY), total = {0};
        for (ptrdiff_t row = 0; row < own.rows; row++)
            largest = larger((Floats)load_some(source + row * own.source_stride, some), largest);
        for (ptrdiff_t first = 0; first < own.rows; first += RUN_ROWS) {
            Floats run = {0};
            for (ptrdiff_t row = first; row < least(first + RUN_ROWS, own.rows); row++) {
                Floats x = (Floats)load_some(source + row * own.source_stride, some);
                Floats exponent = (x - largest) * beta, term = exponent;
                exponentials(&term, 1, 0);
                store_within(own.target + row * own.target_stride + at,
                             gives_logarithm ? exponent : term, some);
                run += term;
            }
            total += run;
        }
        Floats by = 1.0f / total;
        for (int lane = 0; gives_logarithm && lane < LANES; lane++)
            by[lane] = logarithm(total[lane]);
        for (ptrdiff_t row = 0; row < own.rows; row++) {
            uint8_t *target = own.target + row * own.target_stride + at;
            Floats x = (Floats)load_some(target, some);
            store_within(target, gives_logarithm ? x - by : x * by, some);
        }
    }
}

INLINE void fold_rows_by(const Rows *rows, double *totals, int function) {
    const Rows own = *rows;
    for (ptrdiff_t first = 0; first < own.rows; first += RUN_ROWS)
        for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
            const uint8_t *source = own.source + first * own.source_stride + at;
            Floats run = load_floats(source);
            for (ptrdiff_t row = 1; row < least(RUN_ROWS, own.rows - first); row++)
                run = combination_of(run, load_floats(source + row * own.source_stride), function);
            double *total = totals + at / 4;
            if (first > 0 && function != PAIR_ADD) {
                Floats earlier;
                for (int lane = 0; lane < LANES; lane++) earlier[lane] = total[lane];
                run = combination_of(earlier, run, function);
            }
            float lanes[LANES];
            store(lanes, (Ints)run);
            if (first > 0 && function == PAIR_ADD)
                for (int lane = 0; lane < LANES; lane++) total[lane] += lanes[lane];
            else
                for (int lane = 0; lane < LANES; lane++) total[lane] = lanes[lane];
        }
}

MICROKERNEL void fold_rows(const Rows *rows, double *totals, int function) {
    assert(function == PAIR_ADD || function == PAIR_MAXIMUM || function == PAIR_MINIMUM);
    assert(rows->rows > 0 && rows->length % 4 == 0);
    if (function == PAIR_ADD) fold_rows_by(rows, totals, PAIR_ADD);
    else if (function == PAIR_MAXIMUM) fold_rows_by(rows, totals, PAIR_MAXIMUM);
    else fold_rows_by(rows, totals, PAIR_MINIMUM);
}

INLINE void pool_by(const PoolRow *pool, const int32_t *divisors, int function) {
    const PoolRow own = *pool;
    for (int x = 0; x < own.outputs; x++) {
        const int columns = own.columns[2 * x + 1];
        assert(columns > 0 && own.rows > 0);
        for (int at = 0; at < own.channels; at += VECTOR_BYTES) {
            const uint8_t *row = own.input + own.columns[2 * x] + at;
            Floats total = splat_float(function == PAIR_ADD ? 0 : -INFINITY);
            for (int y = 0; y < own.rows; y++, row += own.row_step) {
                Floats run = load_floats(row);
                for (int tap = 1; tap < columns; tap++)
                    run = combination_of(run, load_floats(row + tap * own.column_step), function);
                total = combination_of(total, run, function);
            }
            if (function == PAIR_ADD) total /= (float)divisors[x];
            store_within(own.output + x * own.output_stride + at, total, own.channels - at);
        }
    }
}

MICROKERNEL void pool_floats(const PoolRow *pool, const int32_t *divisors) {
    if (divisors) pool_by(pool, divisors, PAIR_ADD);
    else pool_by(pool, NULL, PAIR_MAXIMUM);
}
