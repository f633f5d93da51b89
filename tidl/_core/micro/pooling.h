/* Maxima and sums across rows. */

MICROKERNEL void max_pool(const PoolRow *pool) {
    const PoolRow own = *pool;
    for (int x = 0; x < own.outputs; x++) {
        const uint8_t *corner = own.input + own.columns[2 * x];
        const int columns = own.columns[2 * x + 1];
        assert(columns > 0 && own.rows > 0);
        for (int channel = 0; channel < own.channels; channel += VECTOR_BYTES) {
            Ints best = splat(0);
            const uint8_t *row = corner + channel;
            for (int y = 0; y < own.rows; y++, row += own.row_step) {
                /* Repeating a tap is harmless, and cheaper than a loop for the usual widths. */
                Ints widest = max_bytes(load(row), load(row + (columns - 1) * own.column_step));
                best =
                    max_bytes(best, max_bytes(widest, load(row + columns / 2 * own.column_step)));
                for (int tap = 1; columns > 3 && tap < columns - 1; tap++)
                    best = max_bytes(best, load(row + tap * own.column_step));
            }
            store_some(own.output + x * own.output_stride + channel, best, 0,
                       least(own.channels - channel, VECTOR_BYTES));
        }
    }
}

INLINE Ints square_maxima(const uint8_t *source, ptrdiff_t below) {
    Ints tall = max_bytes(load(source), load(source + below));
    return max_bytes(tall & splat16(255), (Ints)((Uint16s)tall >> 8));
}

MICROKERNEL void max_pool_halving(const Rows *rows, ptrdiff_t below) {
    const Rows own = *rows;
    const ptrdiff_t pairs = own.length / 2;
    assert(has_room(rows, own.rows, own.length - pairs));
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        for (ptrdiff_t at = 0; at < pairs; at += VECTOR_BYTES) {
            const ptrdiff_t count = least(pairs - at, VECTOR_BYTES);
            Ints first = square_maxima(source + 2 * at, below), second = first;
            if (count > VECTOR_BYTES / 2)
                second = square_maxima(source + 2 * at + VECTOR_BYTES, below);
            store_some(target + at, halves_in_order(pack_bytes(first, second)), 0, count);
        }
        if (own.length % 2) {
            const uint8_t *last = source + own.length - 1;
            target[pairs] = last[0] > last[below] ? last[0] : last[below];
        }
    }
}

MICROKERNEL void add_rows(const Rows *rows, int32_t *sums) {
    enum { ROWS_IN_16_BITS = 256 };
    const Rows own = *rows;
    const Ints zero = splat(0);
    for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
        for (ptrdiff_t first = 0; first < own.rows; first += ROWS_IN_16_BITS) {
            Uint16s low = {0}, high = {0};
            for (ptrdiff_t row = first; row < least(own.rows, first + ROWS_IN_16_BITS); row++) {
                Ints bytes = scatter_quads(load(own.source + row * own.source_stride + at));
                low += (Uint16s)zip_low8(bytes, zero);
                high += (Uint16s)zip_high8(bytes, zero);
            }
            Ints four[4] = {zip_low16((Ints)low, zero), zip_high16((Ints)low, zero),
                            zip_low16((Ints)high, zero), zip_high16((Ints)high, zero)};
            UNROLL for (int v = 0; v < 4; v++)
                store(sums + at + v * LANES, wrapping_add(load(sums + at + v * LANES), four[v]));
        }
    }
}

MICROKERNEL void argmax(const Rows *rows) {
    const Rows own = *rows;
    assert(own.rows > 0 && own.rows <= 256);
    for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
        Ints best = load(own.source + at), index = splat(0);
        for (int row = 1; row < own.rows; row++) {
            Ints better = max_bytes(best, load(own.source + row * own.source_stride + at));
            index = choose((Ints)((Bytes)better == (Bytes)best), index, splat8(row));
            best = better;
        }
        store_some(own.target + at, index, 0, least(own.length - at, VECTOR_BYTES));
    }
}
