/* Copies, tables, transposes and conversions. All but `permute` touch exactly their own bytes. */

INLINE void map_rows(const Rows *rows, int flip, const uint8_t *table, int has_table) {
    const Rows own = *rows;
    assert(has_room(rows, own.rows, own.length) && is_byte(flip));
    const ptrdiff_t rest = own.length % VECTOR_BYTES, whole = own.length - rest;
    const Ints mask = splat8(flip);
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        ptrdiff_t at = 0;
        /* The last vector steps back to be whole, and is read before it may be overwritten. */
        const ptrdiff_t back = whole ? own.length - VECTOR_BYTES : 0;
        const Ints last = !rest ? mask : whole ? load(source + back) : load_some(source, rest);
#ifdef NEON
        at = map_lines(source, target, whole, mask, table, has_table);
#endif
        for (; at < whole; at += VECTOR_BYTES) {
            Ints bytes = load(source + at);
            store(target + at, has_table ? look_up_bytes(bytes, table) : bytes ^ mask);
        }
        if (!rest) continue;
        const Ints mapped = has_table ? look_up_bytes(last, table) : last ^ mask;
        if (whole) store(target + back, mapped);
        else store_some(target, mapped, 0, rest);
    }
}

INLINE void copy_short_rows(const Rows own, int size) {
    for (ptrdiff_t row = 0; row < own.rows; row++)
        move_ends(own.target + row * own.target_stride, own.source + row * own.source_stride,
                  own.length, size);
}

MICROKERNEL void copy(const Rows *rows, int flip) {
    if (flip || rows->length < 8 || rows->length > 64) map_rows(rows, flip, NULL, 0);
    else if (rows->length > 32) copy_short_rows(*rows, 32);
    else if (rows->length >= 16) copy_short_rows(*rows, 16);
    else copy_short_rows(*rows, 8);
}

MICROKERNEL void look_up(const Rows *rows, const uint8_t *table) {
    /* No store can change a local copy, so it may stay in registers. */
    Ints local[256 / VECTOR_BYTES];
    UNROLL for (int v = 0; v < 256 / VECTOR_BYTES; v++) local[v] = load(table + v * VECTOR_BYTES);
    map_rows(rows, 0, (const uint8_t *)local, 1);
}

/* 16 rows of one vector at most. Four rounds of zips transpose each 16 x 16 square. */
INLINE void transpose_block(const uint8_t *source, ptrdiff_t source_stride, uint8_t *target,
                            ptrdiff_t target_stride, ptrdiff_t rows, ptrdiff_t columns, Ints flip) {
    Ints now[16], next[16];
    UNROLL for (int row = 0; row < 16; row++)
        now[row] = row < rows ? load_some(source + row * source_stride, columns) ^ flip : flip;
    UNROLL for (int round = 0; round < 4; round++) {
        UNROLL for (int row = 0; row < 8; row++) {
            next[2 * row] = zip_low8(now[row], now[row + 8]);
            next[2 * row + 1] = zip_high8(now[row], now[row + 8]);
        }
        UNROLL for (int row = 0; row < 16; row++) now[row] = next[row];
    }
    UNROLL for (int lane = 0; lane < VECTOR_BYTES; lane += 16)
        UNROLL for (int row = 0; row < 16; row++, target += target_stride)
            if (lane + row < columns) store_some(target, now[row], lane, rows);
}

/* Two planes to pairs. The last vector steps back to be whole. */
INLINE void join_two(const Rows *own, Ints flip) {
    for (ptrdiff_t start = 0; start < own->length; start += VECTOR_BYTES / 2) {
        const ptrdiff_t at = least(start, own->length - VECTOR_BYTES / 2);
        Uint16s first = (Uint16s)widen_half(own->source + at);
        Uint16s second = (Uint16s)widen_half(own->source + own->source_stride + at);
        store(own->target + 2 * at, (Ints)(first | second << 8) ^ flip);
    }
}

/* A few planes to packed pixels or back, 16 pixels at a time. */
INLINE void repack(const Rows *own, int planes, int joins, uint8_t flip) {
    const ptrdiff_t pixels = joins ? own->length : own->rows;
    const ptrdiff_t source_step = joins ? own->source_stride : 16;
    const ptrdiff_t target_step = joins ? 16 : own->target_stride;
    uint8_t picks[4][4][16];
    memset(picks, 128, sizeof picks);
    for (int packed = 0; packed < 16 * planes; packed++) {
        if (joins) picks[packed / 16][packed % planes][packed % 16] = packed / planes;
        else picks[packed % planes][packed / 16][packed / planes] = packed % 16;
    }
    for (ptrdiff_t start = 0; start < pixels; start += 16) {
        const ptrdiff_t at = least(start, pixels - 16);
        const uint8_t *source = own->source + (joins ? at : at * planes);
        uint8_t *target = own->target + (joins ? at * planes : at);
        UNROLL for (int to = 0; to < planes; to++) {
            Bytes16 bytes = (Bytes16){0} + flip;
            UNROLL for (int from = 0; from < planes; from++)
                bytes ^= pick16(source + from * source_step, picks[to][from]);
            memcpy(target + to * target_step, &bytes, 16);
        }
    }
}

INLINE int repacks(const Rows *own, int planes, int flip) {
    if (own->rows == planes && own->target_stride == planes && own->length >= 16)
        repack(own, planes, 1, flip);
    else if (own->length == planes && own->source_stride == planes && own->rows >= 16)
        repack(own, planes, 0, flip);
    else return 0;
    return 1;
}

MICROKERNEL void transpose(const Rows *rows, int flip) {
    const Rows own = *rows;
    assert(has_room(rows, own.length, own.rows) && is_byte(flip));
    if (own.rows == 2 && own.target_stride == 2 && own.length >= VECTOR_BYTES / 2) {
        join_two(&own, splat8(flip));
        return;
    }
    if (repacks(&own, 2, flip) || repacks(&own, 3, flip) || repacks(&own, 4, flip)) return;
    for (ptrdiff_t column = 0; column < own.length; column += VECTOR_BYTES) {
        const ptrdiff_t columns = least(own.length - column, VECTOR_BYTES);
        for (ptrdiff_t start = 0; start < own.rows; start += 16) {
            /* The last block steps back to be whole. */
            const ptrdiff_t row = own.rows < 16 ? 0 : least(start, own.rows - 16);
            const uint8_t *source = own.source + row * own.source_stride + column;
            uint8_t *target = own.target + column * own.target_stride + row;
            if (own.rows >= 16)
                transpose_block(source, own.source_stride, target, own.target_stride, 16, columns,
                                splat8(flip));
            else
                transpose_block(source, own.source_stride, target, own.target_stride, own.rows,
                                columns, splat8(flip));
        }
    }
}

/* `real / scale` wherever it can round to a step from 1 to 512. With a reciprocal that is rounded
 * correctly, one correction by the exact remainder gives the division's bits. */
INLINE Floats quotient(Floats real, float scale, float inverse) {
    const Floats most = splat_float(1024 * scale);
    real = smaller(most, larger(-most, real));
    return fused(fused(real * inverse, splat_float(-scale), real), splat_float(inverse),
                 real * inverse);
}

INLINE Ints nearest_steps(Floats steps, int ties_away) {
#ifdef NEON
    /* These saturate, and make 0 of NaN. */
    return (Ints)(ties_away ? vcvtaq_s32_f32(steps) : vcvtnq_s32_f32(steps));
#endif
    if (!ties_away) return nearest_ints(smaller(splat_float(512), steps)) & (steps == steps);
    Ints bounded = (Ints)smaller(splat_float(512), larger(splat_float(-512), steps));
    bounded &= steps == steps;
    Ints under_half = (Ints)splat_float(0x1.fffffep-2f) | (bounded & INT32_MIN);
    return __builtin_convertvector((Floats)bounded + (Floats)under_half, Ints);
}

INLINE void quantize_by(const uint8_t *floats, uint8_t *target, ptrdiff_t count, float scale,
                        int zero, int ties_away, int divides) {
    const float inverse = 1 / scale;
    const Saturation to = {splat16(zero), splat8(0), splat8(255)};
    uint8_t tail[4 * VECTOR_BYTES] = {0};
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        const ptrdiff_t some = least(count - at, VECTOR_BYTES);
        const uint8_t *source = floats + 4 * at;
        if (some < VECTOR_BYTES) source = memcpy(tail, source, 4 * some);
        Ints steps[4];
        UNROLL for (int v = 0; v < 4; v++) {
            const Floats real = (Floats)load(source + v * VECTOR_BYTES);
            steps[v] =
                nearest_steps(divides ? real / scale : quotient(real, scale, inverse), ties_away);
        }
        Ints bytes = gather_quads(narrow(steps[0], steps[1], steps[2], steps[3], &to));
        store_some(target + at, bytes, 0, some);
    }
}

MICROKERNEL void quantize(const uint8_t *floats, uint8_t *target, ptrdiff_t count, float scale,
                          int zero, int ties_away) {
    assert(is_byte(zero));
    /* Dividing 64 bytes is slow. Outside these bounds, a remainder might not fit a float. */
    if (VECTOR_BYTES == 64 && !ties_away && scale > 0x1p-60f && scale < 0x1p60f)
        quantize_by(floats, target, count, scale, zero, 0, 0);
    else quantize_by(floats, target, count, scale, zero, ties_away, 1);
}

MICROKERNEL void dequantize(const uint8_t *restrict source, uint8_t *restrict floats,
                            ptrdiff_t count, float scale, int zero) {
    assert(is_byte(zero));
    typedef float Anywhere __attribute__((aligned(1), may_alias));
    for (ptrdiff_t at = 0; at < count; at++) ((Anywhere *)floats)[at] = (source[at] - zero) * scale;
}

MICROKERNEL void permute(const Rows *rows, const Piece *pieces, int count) {
    const Rows own = *rows;
    assert(count > 0 && pieces[count - 1].completes > 0 && pieces[count - 1].completes <= 16);
    for (ptrdiff_t row = 0; row < own.rows; row++) {
        const uint8_t *source = own.source + row * own.source_stride;
        uint8_t *target = own.target + row * own.target_stride;
        Bytes16 bytes = {0};
        for (const Piece *piece = pieces; piece < pieces + count; piece++) {
            bytes |= pick16(source + piece->source, piece->picks);
            if (!piece->completes) continue;
            if (piece->completes == 16) {
                memcpy(target, &bytes, 16);
            } else {
                Ints padded = {0};
                memcpy(&padded, &bytes, 16);
                store_some(target, padded, 0, piece->completes);
            }
            target += 16;
            bytes = (Bytes16){0};
        }
    }
}
