/* Packs a band of the input for the microkernels that multiply. */

INLINE void interleave(const uint8_t *const *rows, const Rows *runs, int int16) {
    const uint8_t *a = rows[0], *b = rows[1], *c = int16 ? a : rows[2], *d = int16 ? a : rows[3];
    const Rows own = *runs;
    assert(has_room(runs, own.rows, 4 * own.length));
    for (ptrdiff_t run = 0; run < own.rows; run++) {
        uint8_t *target = own.target + run * own.target_stride;
        for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
            const ptrdiff_t from = run * own.source_stride + at;
            Ints first = scatter_quads(load(a + from)), second = scatter_quads(load(b + from));
            Ints quads[4];
            if (int16) zip_four(first, splat(0), second, splat(0), quads);
            else
                zip_four(first, second, scatter_quads(load(c + from)),
                         scatter_quads(load(d + from)), quads);
            UNROLL for (int v = 0; v < 4; v++)
                if (at + v * LANES < own.length)
                    store(target + 4 * at + v * VECTOR_BYTES, quads[v]);
        }
    }
}

MICROKERNEL void interleave_bytes(const uint8_t *const *rows, const Rows *runs) {
    interleave(rows, runs, 0);
}
MICROKERNEL void interleave_int16(const uint8_t *const *rows, const Rows *runs) {
    interleave(rows, runs, 1);
}

MICROKERNEL void widen(const uint8_t *restrict source, int16_t *restrict target, ptrdiff_t count) {
    assert((uintptr_t)target % 2 == 0);
    for (ptrdiff_t at = 0; at < count; at++) target[at] = source[at];
}

MICROKERNEL void copy_or_fill(const Rows *rows, const uint8_t *keep, int fill) {
    const Rows own = *rows;
    assert(has_room(rows, own.rows, whole_vectors(own.length)) && is_byte(fill));
    const Ints filler = splat8(fill);
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES)
            store(target + at, choose(load(keep + at), load(source + at), filler));
    }
}

MICROKERNEL void decimate(const Rows *rows, int step) {
    const Rows own = *rows;
    assert(has_room(rows, own.rows, own.length) && step > 0);
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        if (step > 2) {
            for (ptrdiff_t at = 0; at < own.length; at++) target[at] = source[at * step];
            continue;
        }
        for (ptrdiff_t at = 0; at < own.length; at += VECTOR_BYTES) {
            const ptrdiff_t count = least(own.length - at, VECTOR_BYTES);
            Ints bytes = load(source + at * step);
            if (step == 2) {
                Ints next = count > VECTOR_BYTES / 2 ? load(source + 2 * at + VECTOR_BYTES) : bytes;
                bytes = halves_in_order(pack_bytes(bytes & splat16(255), next & splat16(255)));
            }
            store_some(target + at, bytes, 0, count);
        }
    }
}
