/* Between floats and bytes, with a scale for each channel or for each row. A Rows' `length` counts
 * the floats' bytes. */

INLINE Floats as_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/* Once `bytes_in_order` has saturated it. Ties go to even, and NaN to 0. */
INLINE Ints nearest_byte(Floats x) { return nearest_ints(at_most(255, x)); }

INLINE Ints bytes_in_order(const Ints *four) { return gather_quads(narrow_if(four, NULL, 1)); }

/* Scaled `by` its channel, or without that as `(x - lowest) * gain`. */
INLINE void quantize_run(const uint8_t *source, uint8_t *target, ptrdiff_t at, ptrdiff_t room,
                         const ChannelScaling *by, float lowest, float gain) {
    Ints steps[4] = {{0}};
    UNROLL for (int v = 0; v < 4; v++) {
        const ptrdiff_t from = at + v * VECTOR_BYTES;
        if (v * VECTOR_BYTES >= room) break;
        Floats x = load_within(source + from, room - v * VECTOR_BYTES);
        steps[v] = nearest_byte(
            by ? fused(x, load_floats(by->gains + from / 4), load_floats(by->offsets + from / 4))
               : (x - lowest) * gain);
    }
    store_some(target + at / 4, bytes_in_order(steps), 0, room / 4);
}

INLINE void quantize_row(const Rows *own, ptrdiff_t row, const ChannelScaling *by, float lowest,
                         float gain) {
    const uint8_t *source = own->source + row * own->source_stride;
    uint8_t *target = own->target + row * own->target_stride;
    ptrdiff_t at = 0;
    for (; at + 4 * VECTOR_BYTES <= own->length; at += 4 * VECTOR_BYTES)
        quantize_run(source, target, at, 4 * VECTOR_BYTES, by, lowest, gain);
    if (at < own->length) quantize_run(source, target, at, own->length - at, by, lowest, gain);
}

MICROKERNEL void quantize_channels(const Rows *rows, const ChannelScaling *scaling) {
    const Rows own = *rows;
    const ChannelScaling by = *scaling;
    assert(has_room(rows, own.rows, own.length / 4) && own.length % 4 == 0);
    for (ptrdiff_t row = 0; row < own.rows; row++) quantize_row(&own, row, &by, 0, 0);
}

MICROKERNEL void dequantize_channels(const Rows *rows, const ChannelScaling *scaling) {
    const Rows own = *rows;
    const ChannelScaling by = *scaling;
    assert(has_room(rows, own.rows, own.length) && own.length % 4 == 0);
    for (ptrdiff_t row = 0; row < own.rows; row++)
        for (ptrdiff_t at = 0; at < own.length; at += 4 * VECTOR_BYTES) {
            const uint8_t *source = own.source + row * own.source_stride + at / 4;
            Ints bytes = load_some(source, least((own.length - at) / 4, VECTOR_BYTES)), four[4];
            zip_four(scatter_quads(bytes), splat(0), splat(0), splat(0), four);
            UNROLL for (int v = 0; v < 4; v++) {
                const ptrdiff_t to = at + v * VECTOR_BYTES;
                if (to >= own.length) break;
                Floats x = fused(as_floats(four[v]), load_floats(by.gains + to / 4),
                                 load_floats(by.offsets + to / 4));
                store_within(own.target + row * own.target_stride + to, x, own.length - to);
            }
        }
}

/* A row that holds infinity or NaN gets NaN for its step, and so gives NaN. */
INLINE Token token_of(const uint8_t *source, ptrdiff_t length) {
    const Floats first = (Floats)broadcast(source);
    Floats low = first, high = first, poison = {0};
    ptrdiff_t at = 0;
    /* Two at a time, since each comparison must wait for the last. */
    for (; at + 2 * VECTOR_BYTES <= length; at += 2 * VECTOR_BYTES) {
        const Floats x = load_floats(source + at), y = load_floats(source + at + VECTOR_BYTES);
        low = smaller(smaller(x, y), low), high = larger(larger(x, y), high);
        poison = (Floats)((Ints)poison | (Ints)(x - x) | (Ints)(y - y));
    }
    for (; at < length; at += VECTOR_BYTES) {
        const Floats some = load_within(source + at, length - at);
        const Floats x = choose_floats(first_lanes(length - at), some, first);
        low = smaller(x, low), high = larger(x, high);
        poison = (Floats)((Ints)poison | (Ints)(x - x));
    }
    const float lowest = 0 - largest_lane(-low);
    high = choose_floats(poison == poison, high, splat_float(INFINITY));
    const float span = largest_lane(high) + 0 - lowest;
    return (Token){span / 255 + (span - span), lowest};
}

MICROKERNEL void quantize_tokens(const Rows *rows) {
    enum { AT_ONCE = 4 };
    const Rows own = *rows;
    assert(own.length > 0 && own.length % 4 == 0);
    assert(own.target_stride >= own.length / 4 + (ptrdiff_t)sizeof(Token));
    for (ptrdiff_t first = 0; first < own.rows; first += AT_ONCE) {
        const int count = least(own.rows - first, AT_ONCE);
        Token tokens[AT_ONCE];
        for (int at = 0; at < count; at++)
            tokens[at] = token_of(own.source + (first + at) * own.source_stride, own.length);
        for (int at = 0; at < count; at++) {
            quantize_row(&own, first + at, NULL, tokens[at].least, 1 / tokens[at].step);
            memcpy(own.target + (first + at + 1) * own.target_stride - sizeof(Token), tokens + at,
                   sizeof(Token));
        }
    }
}
