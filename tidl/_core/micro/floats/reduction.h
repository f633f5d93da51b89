/* Float sums, pooling, softmax and norms. No order of summing depends on the vectors' width. */

/* A row is summed in 16 interleaved parts, and each run of it joins a total in double. */
enum { PARTS = 16, PART_VECTORS = PARTS / LANES, RUN_BYTES = 4096, RUN_ROWS = 32 };
/* Rows that take each step together, so that one's latencies hide behind another's work. */
enum { TOGETHER = 8 };

typedef double FourDoubles __attribute__((vector_size(32)));

/* A lane for each of `n` rows. */
INLINE FourFloats add_parts(Floats (*parts)[PART_VECTORS], int n) {
    FourFloats rows[4] = {{0}}, columns[4];
    EACH {
        FourFloats fours[4];
        /* With memcpy, GCC keeps the parts in memory. */
        UNROLL for (int at = 0; at < PARTS; at += 4) {
            const Floats x = parts[i][at / LANES];
            const int lane = at % LANES;
            fours[at / 4] = (FourFloats){x[lane], x[lane + 1], x[lane + 2], x[lane + 3]};
        }
        rows[i] = (fours[0] + fours[2]) + (fours[1] + fours[3]);
    }
    transpose_four((uint8_t *)rows, sizeof *rows, (uint8_t *)columns, sizeof *columns);
    return (columns[0] + columns[2]) + (columns[1] + columns[3]);
}

/* `share` of the sums of `x - centre`, or of its square, along up to four rows. */
INLINE FourFloats sums_of_rows(const uint8_t *source, ptrdiff_t stride, ptrdiff_t length, int n,
                               FourFloats centres, int squares, double share) {
    FourDoubles totals = {0};
    for (ptrdiff_t at = 0; at < length;) {
        const ptrdiff_t end = least(at + RUN_BYTES, length);
        Floats parts[4][PART_VECTORS];
        UNROLL for (int v = 0; v < PART_VECTORS; v++) EACH parts[i][v] = splat_float(0);
        while (at + 4 * PARTS <= end)
            UNROLL for (int v = 0; v < PART_VECTORS; v++, at += VECTOR_BYTES) EACH {
                const Floats x = load_floats(source + i * stride + at) - centres[i];
                parts[i][v] += squares ? x * x : x;
            }
        UNROLL for (int v = 0; v < PART_VECTORS; v++, at += VECTOR_BYTES) {
            if (at >= end) break;
            EACH {
                Floats x = load_floats(source + i * stride + at) - centres[i];
                x = (Floats)((Ints)x & first_lanes(end - at));
                parts[i][v] += squares ? x * x : x;
            }
        }
        totals += __builtin_convertvector(add_parts(parts, n), FourDoubles);
    }
    return __builtin_convertvector(totals * share, FourFloats);
}

INLINE void standardize(const Rows *own, const Norm *by, ptrdiff_t row, int n, ptrdiff_t at,
                        ptrdiff_t room, const float *means, const float *inverses) {
    Floats x[4];
    EACH x[i] = load_floats(own->source + (row + i) * own->source_stride + at);
    EACH x[i] = (x[i] - means[i]) * inverses[i];
    if (by->gains)
        EACH x[i] = fused(x[i], load_floats(by->gains + at), load_floats(by->offsets + at));
    EACH store_within(own->target + (row + i) * own->target_stride + at, x[i], room);
}

/* `groups` of `n` rows take each step together. */
INLINE void normalize_some(const Rows *own, const Norm *by, ptrdiff_t first, int groups, int n) {
    const ptrdiff_t stride = own->source_stride, length = own->length;
    const uint8_t *source = own->source + first * stride;
    const double share = 4.0 / length;
    const FourFloats zeros = {0};
    FourFloats means[TOGETHER / 4] = {{0}}, inverses[TOGETHER / 4];
    for (int g = 0; by->centres && g < groups; g++)
        means[g] = sums_of_rows(source + g * n * stride, stride, length, n, zeros, 0, share);
    for (int g = 0; g < groups; g++) {
        FourFloats x = sums_of_rows(source + g * n * stride, stride, length, n, means[g], 1, share);
        for (int i = 0; i < 4; i++) inverses[g][i] = 1 / sqrtf(x[i] + by->epsilon);
    }
    for (int g = 0; g < groups; g++) {
        float mean[4], inverse[4];
        EACH mean[i] = means[g][i], inverse[i] = inverses[g][i];
        ptrdiff_t at = 0;
        for (; at + VECTOR_BYTES <= length; at += VECTOR_BYTES)
            standardize(own, by, first + g * n, n, at, VECTOR_BYTES, mean, inverse);
        if (at < length) standardize(own, by, first + g * n, n, at, length - at, mean, inverse);
    }
}

MICROKERNEL void normalize(const Rows *rows, const Norm *norm) {
    const Rows own = *rows;
    const Norm by = *norm;
    assert(has_room(rows, own.rows, own.length) && own.length > 0 && own.length % 4 == 0);
    const ptrdiff_t fours = own.rows & -4;
    for (ptrdiff_t row = 0; row < fours; row += TOGETHER)
        normalize_some(&own, &by, row, least(fours - row, TOGETHER) / 4, 4);
    for (ptrdiff_t row = fours; row < own.rows; row++) normalize_some(&own, &by, row, 1, 1);
}

/* For x from 1 up, by the series of atanh. */
INLINE float logarithm(double x) {
    int exponent;
    const double fraction = 2 * frexp(x, &exponent), ratio = (fraction - 1) / (fraction + 1);
    double sum = 0;
    UNROLL for (int power = 15; power > 0; power -= 2) sum = sum * ratio * ratio + 1.0 / power;
    return 2 * ratio * sum + (exponent - 1) * 0.6931471805599453;
}

INLINE void largest_of_rows(const uint8_t *source, ptrdiff_t stride, ptrdiff_t length, int n,
                            float *largest) {
    Floats best[SIDE_BY_SIDE];
    ptrdiff_t at = 0;
    EACH best[i] = splat_float(-INFINITY);
    for (; at + VECTOR_BYTES < length; at += VECTOR_BYTES)
        EACH best[i] = larger(load_floats(source + i * stride + at), best[i]);
    EACH {
        const Floats last = larger(load_floats(source + i * stride + at), best[i]);
        largest[i] = largest_lane(choose_floats(first_lanes(length - at), last, best[i]));
    }
}

/* Replaces x, which is at most 0, by 2^x: right to 2 parts in 10^7, and 0 below -126.5. */
INLINE void powers_of_two(Floats *x, int n) {
    const float rounder = 0x1.8p23f + 127;
    Floats shifted[SIDE_BY_SIDE], rest[SIDE_BY_SIDE];
    EACH x[i] = at_least(-127, x[i]);
    EACH shifted[i] = x[i] + rounder;
    EACH rest[i] = x[i] - (shifted[i] - rounder);
    small_powers_of_two(rest, n, x);
    EACH x[i] *= (Floats)((Wrapping)shifted[i] << 23);
}

/* Up to four rows. */
INLINE void exponentiate_some(const Rows *own, ptrdiff_t row, int n, float gain, float *totals) {
    const uint8_t *source = own->source + row * own->source_stride;
    uint8_t *target = own->target + row * own->target_stride;
    const ptrdiff_t whole = own->length & -VECTOR_BYTES, rest = own->length - whole;
    float largest[SIDE_BY_SIDE];
    Floats x[SIDE_BY_SIDE];
    largest_of_rows(source, own->source_stride, own->length, n, largest);
    for (ptrdiff_t at = 0; at < whole; at += VECTOR_BYTES) {
        EACH x[i] = (load_floats(source + i * own->source_stride + at) - largest[i]) * gain;
        powers_of_two(x, n);
        EACH store(target + i * own->target_stride + at, (Ints)x[i]);
    }
    if (rest) {
        EACH x[i] = (load_floats(source + i * own->source_stride + whole) - largest[i]) * gain;
        EACH x[i] = (Floats)((Ints)x[i] & first_lanes(rest));
        powers_of_two(x, n);
        EACH store_some(target + i * own->target_stride + whole, (Ints)x[i], 0, rest);
    }
    const FourFloats sums =
        sums_of_rows(target, own->target_stride, own->length, n, (FourFloats){0}, 0, 1);
    EACH totals[row + i] = sums[i];
}

MICROKERNEL void exponentiate_rows(const Rows *rows, float beta, float *totals) {
    const Rows own = *rows;
    const float gain = beta * 1.44269504f;
    assert(has_room(rows, own.rows, own.length) && own.length > 0 && own.length % 4 == 0);
    ptrdiff_t row = 0;
    for (; row + 4 <= own.rows; row += 4) exponentiate_some(&own, row, 4, gain, totals);
    for (; row < own.rows; row++) exponentiate_some(&own, row, 1, gain, totals);
}

MICROKERNEL void softmax_rows(const Rows *rows, float beta, int gives_logarithm) {
    Rows some = *rows;
    assert(!gives_logarithm || some.source != some.target);
    for (ptrdiff_t left = rows->rows; left > 0; left -= TOGETHER) {
        float totals[TOGETHER], largest = 0;
        some.rows = least(left, TOGETHER);
        exponentiate_rows(&some, beta, totals);
        for (int row = 0; row < some.rows; row++) {
            const uint8_t *source = gives_logarithm ? some.source : some.target;
            const float by = gives_logarithm ? logarithm(totals[row]) : 1 / totals[row];
            if (gives_logarithm) largest_of_rows(source, 0, some.length, 1, &largest);
            for (ptrdiff_t at = 0; at < some.length; at += VECTOR_BYTES) {
                Floats x = load_within(source + at, some.length - at);
                x = gives_logarithm ? (x - largest) * beta - by : x * by;
                store_within(some.target + at, x, some.length - at);
            }
            some.source += some.source_stride, some.target += some.target_stride;
        }
    }
}

INLINE void round_run(const uint8_t *source, uint8_t *target, ptrdiff_t room, float gain, int zero,
                      Floats *doubt) {
    Ints steps[4] = {{0}};
    UNROLL for (int v = 0; v < 4; v++) {
        const ptrdiff_t left = room - v * VECTOR_BYTES;
        if (left <= 0) break;
        Floats x = load_floats(source + v * VECTOR_BYTES);
        if (left < VECTOR_BYTES) x = (Floats)((Ints)x & first_lanes(left));
        x *= gain;
        const Floats shifted = x + 0x1.8p23f, off = magnitude(x - (shifted - 0x1.8p23f));
        *doubt = larger(fused(x, splat_float(ESTIMATE_MARGIN), off), *doubt);
        steps[v] = (Ints)shifted - (0x4B400000 - zero);
    }
    store_some(target, bytes_in_order(steps), 0, room / 4);
}

MICROKERNEL void round_estimates(const Rows *rows, const float *gains, int zero, uint8_t *doubts) {
    enum { RUN = 4 * VECTOR_BYTES };
    const Rows own = *rows;
    assert(has_room(rows, own.rows, own.length / 4) && own.length % 4 == 0 && is_byte(zero));
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        const float gain = gains[row];
        Floats doubt = {0};
        ptrdiff_t at = 0;
        for (; at + RUN <= own.length; at += RUN)
            round_run(source + at, target + at / 4, RUN, gain, zero, &doubt);
        if (at < own.length)
            round_run(source + at, target + at / 4, own.length - at, gain, zero, &doubt);
        doubts[row] = largest_lane(doubt) >= 0.5f;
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
