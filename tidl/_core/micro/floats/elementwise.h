/* Float functions over rows, and strided copies. They touch exactly their own bytes. */

INLINE Floats load_within(const uint8_t *source, ptrdiff_t room) {
    return (Floats)(room >= VECTOR_BYTES ? load(source) : load_some(source, room));
}

INLINE void store_within(uint8_t *target, Floats x, ptrdiff_t room) {
    if (room >= VECTOR_BYTES) store(target, (Ints)x);
    else store_some(target, (Ints)x, 0, room);
}

INLINE void activate_by(const Rows *rows, Activation by, int function) {
    const Rows own = *rows;
    /* SiLU keeps x to the end, and four of them spill from 16 registers. */
    const int n = function == FLOAT_SILU && VECTOR_BYTES == 32 ? 2 : SIDE_BY_SIDE;
    Floats x[SIDE_BY_SIDE];
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        ptrdiff_t at = 0;
        for (; at + n * VECTOR_BYTES <= own.length; at += n * VECTOR_BYTES) {
            EACH x[i] = load_floats(source + at + i * VECTOR_BYTES);
            apply(x, n, function, by);
            EACH store(target + at + i * VECTOR_BYTES, (Ints)x[i]);
        }
        for (; at < own.length; at += VECTOR_BYTES) {
            x[0] = load_within(source + at, own.length - at);
            apply(x, 1, function, by);
            store_within(target + at, x[0], own.length - at);
        }
    }
}

MICROKERNEL void activate(const Rows *rows, const Activation *by) {
    assert(has_room(rows, rows->rows, rows->length) && rows->length % 4 == 0);
#define CASE(function) case function: activate_by(rows, *by, function); break;
    switch (by->function) {
        CASE(FLOAT_IDENTITY) CASE(FLOAT_ABS) CASE(FLOAT_CLIP) CASE(FLOAT_ELU) CASE(FLOAT_EXP)
        CASE(FLOAT_GELU) CASE(FLOAT_GELU_TANH) CASE(FLOAT_HARD_SIGMOID) CASE(FLOAT_HARD_SWISH)
        CASE(FLOAT_LEAKY_RELU) CASE(FLOAT_MISH) CASE(FLOAT_NEGATE) CASE(FLOAT_RECIPROCAL)
        CASE(FLOAT_RSQRT) CASE(FLOAT_SIGMOID) CASE(FLOAT_SILU) CASE(FLOAT_SQRT) CASE(FLOAT_SQUARE)
        CASE(FLOAT_TANH)
    default: assert(!"a known function");
    }
#undef CASE
}

INLINE void combine_by(const RowPairs *pairs, int function, int first_moves, int second_moves) {
    const RowPairs own = *pairs;
    const ptrdiff_t rest = own.length % VECTOR_BYTES, whole = own.length - rest;
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *first = own.first + row * own.first_stride;
        const uint8_t *second = own.second + row * own.second_stride;
        uint8_t *target = own.target + row * own.target_stride;
        Ints a = broadcast(first), b = broadcast(second);
        for (ptrdiff_t at = 0; at < whole; at += VECTOR_BYTES) {
            if (first_moves) a = load(first + at);
            if (second_moves) b = load(second + at);
            store(target + at, (Ints)combination_of((Floats)a, (Floats)b, function));
        }
        if (rest) {
            if (first_moves) a = load_some(first + whole, rest);
            if (second_moves) b = load_some(second + whole, rest);
            store_within(target + whole, combination_of((Floats)a, (Floats)b, function), rest);
        }
    }
}

INLINE void combine_moving(const RowPairs *pairs, int function) {
    if (!pairs->second_moves) combine_by(pairs, function, 1, 0);
    else if (!pairs->first_moves) combine_by(pairs, function, 0, 1);
    else combine_by(pairs, function, 1, 1);
}

MICROKERNEL void combine_floats(const RowPairs *pairs, int function) {
    assert(pairs->length > 0 && pairs->length % 4 == 0);
    assert(pairs->first_moves || pairs->second_moves);
#define CASE(function) case function: combine_moving(pairs, function); break;
    switch (function) {
        CASE(PAIR_ADD) CASE(PAIR_DIVIDE) CASE(PAIR_MAXIMUM) CASE(PAIR_MINIMUM) CASE(PAIR_MULTIPLY)
        CASE(PAIR_PRELU) CASE(PAIR_SQUARED_DIFFERENCE) CASE(PAIR_SUBTRACT)
    default: assert(!"a known function");
    }
#undef CASE
}

#if defined(__clang__)
#define PICK_FOUR(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK_FOUR(a, b, ...) __builtin_shuffle(a, b, (FourInts){__VA_ARGS__})
#endif

INLINE void transpose_four(const uint8_t *source, ptrdiff_t source_stride, uint8_t *target,
                           ptrdiff_t target_stride) {
    FourInts now[4], next[4];
    UNROLL for (int row = 0; row < 4; row++) memcpy(&now[row], source + row * source_stride, 16);
    UNROLL for (int round = 0; round < 2; round++) {
        UNROLL for (int row = 0; row < 2; row++) {
            next[2 * row] = PICK_FOUR(now[row], now[row + 2], 0, 4, 1, 5);
            next[2 * row + 1] = PICK_FOUR(now[row], now[row + 2], 2, 6, 3, 7);
        }
        UNROLL for (int row = 0; row < 4; row++) now[row] = next[row];
    }
    UNROLL for (int row = 0; row < 4; row++) memcpy(target + row * target_stride, &now[row], 16);
}

#if VECTOR_BYTES == 64
/* Four of those squares side by side, so that each store is a whole cache line. */
INLINE void transpose_sixteen(const uint8_t *source, ptrdiff_t source_stride, uint8_t *target,
                              ptrdiff_t target_stride) {
    Ints now[4], next[4];
    UNROLL for (int row = 0; row < 4; row++)
        now[row] = load_lanes(source + row * source_stride, 4 * source_stride);
    UNROLL for (int round = 0; round < 2; round++) {
        UNROLL for (int row = 0; row < 4; row++)
            next[row] = row % 2 ? zip_high32(now[row / 2], now[row / 2 + 2])
                                : zip_low32(now[row / 2], now[row / 2 + 2]);
        UNROLL for (int row = 0; row < 4; row++) now[row] = next[row];
    }
    UNROLL for (int row = 0; row < 4; row++) store(target + row * target_stride, now[row]);
}
#endif

/* In tiles that use up whole cache lines. The last square steps back to be whole. */
INLINE void transpose_words(const Rows *own, ptrdiff_t step, int width) {
    enum { TILE = 32 };
    const ptrdiff_t count = own->length / 4;
    for (ptrdiff_t left = 0; left < count; left += TILE)
        for (ptrdiff_t top = 0; top < own->rows; top += 4)
            for (ptrdiff_t at = left; at < least(left + TILE, count); at += width) {
                const ptrdiff_t y = least(top, own->rows - 4), x = least(at, count - width);
                const uint8_t *source = own->source + x * step + 4 * y;
                uint8_t *target = own->target + y * own->target_stride + 4 * x;
                if (width == 4) transpose_four(source, step, target, own->target_stride);
#if VECTOR_BYTES == 64
                else transpose_sixteen(source, step, target, own->target_stride);
#endif
            }
}

MICROKERNEL void copy_words(const Rows *rows, ptrdiff_t step) {
    const Rows own = *rows;
    const ptrdiff_t count = own.length / 4;
    assert(has_room(rows, own.rows, own.length) && own.length % 4 == 0);
    if (step == 4) {
        copy(rows, 0);
    } else if (own.source_stride == 4 && own.rows >= 4 && count >= 4) {
        if (VECTOR_BYTES == 64 && count >= 16) transpose_words(&own, step, 16);
        else transpose_words(&own, step, 4);
    } else if (count == 3) {
        /* Planes of colour to pixels. */
        for (ptrdiff_t row = 0; row < own.rows; row++)
            UNROLL for (int at = 0; at < 3; at++)
                memcpy(own.target + row * own.target_stride + 4 * at,
                       own.source + row * own.source_stride + at * step, 4);
    } else {
        for (ptrdiff_t row = 0; row < own.rows; row++)
            for (ptrdiff_t at = 0; at < count; at++)
                memcpy(own.target + row * own.target_stride + 4 * at,
                       own.source + row * own.source_stride + at * step, 4);
    }
}
