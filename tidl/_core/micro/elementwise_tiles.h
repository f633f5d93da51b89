/* Flat loops over equal tensors. The target may be one of the inputs. */

INLINE void combine(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count, int first,
                    int second, const Stage *stage, int multiplies, int method) {
    const Saturation to = saturation_of(stage);
    const Scaling by = method == STAGE_SCALAR ? (Scaling){{0}} : scaling_of(stage, 0, method);
    const Ints initial = splat(stage->initial[0]), zero = splat(0);
    const Ints both = zip_low16(splat16(first), splat16(second));
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints x = load(a + at), y = load(b + at), low = zip_low8(x, y), high = zip_high8(x, y);
        Ints sums[4] = {zip_low8(low, zero), zip_high8(low, zero), zip_low8(high, zero),
                        zip_high8(high, zero)};
        UNROLL for (int v = 0; v < 4; v++) {
            Wrapping centred = (Wrapping)((UnsignedWords)sums[v] - (UnsignedWords)both);
            sums[v] = multiplies ? dot_words(initial, (Ints)centred, (Ints)(centred >> 16))
                                 : dot_words(initial, sums[v], both);
        }
        Ints bytes = finish_four(sums, stage, 0, method, &by, &to);
        if (count - at >= VECTOR_BYTES) store(target + at, bytes);
        else store_some(target + at, bytes, 0, count - at);
    }
}

TILE void add(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count, int first,
              int second, const Stage *stage) {
    WITH_METHOD(stage, combine, a, b, target, count, first, second, stage, 0)
}

TILE void multiply(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count, int first,
                   int second, const Stage *stage) {
    WITH_METHOD(stage, combine, a, b, target, count, first, second, stage, 1)
}

TILE void add_fitted(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                     const LinearFit *fit) {
    const LinearFit own = *fit;
    const Saturation to = {splat(0), splat8(own.low), splat8(own.high)};
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints firsts[4], seconds[4], steps[4];
        zip_four(load(a + at), splat(0), splat(0), splat(0), firsts);
        zip_four(load(b + at), splat(0), splat(0), splat(0), seconds);
        UNROLL for (int v = 0; v < 4; v++) {
            Wrapping sum = (Wrapping)firsts[v] * (uint32_t)own.first + (uint32_t)own.constant;
            steps[v] = (Ints)(sum + (Wrapping)seconds[v] * (uint32_t)own.second) >> own.shift;
        }
        Ints bytes = narrow(steps[0], steps[1], steps[2], steps[3], &to);
        store_some(target + at, bytes, 0, least(count - at, VECTOR_BYTES));
    }
}

INLINE void finish_by(const int32_t *sums, uint8_t *target, ptrdiff_t count, const Stage *stage,
                      int method) {
    const Saturation to = saturation_of(stage);
    const Scaling by = method == STAGE_SCALAR ? (Scaling){{0}} : scaling_of(stage, 0, method);
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints four[4];
        UNROLL for (int v = 0; v < 4; v++)
            four[v] = wrapping_add(load(sums + at + v * LANES), splat(stage->initial[0]));
        Ints bytes = gather_quads(finish_four(four, stage, 0, method, &by, &to));
        store_some(target + at, bytes, 0, least(count - at, VECTOR_BYTES));
    }
}

TILE void finish(const int32_t *sums, uint8_t *target, ptrdiff_t count, const Stage *stage) {
    WITH_METHOD(stage, finish_by, sums, target, count, stage)
}

TILE void blend(const int32_t *top, const int32_t *bottom, int share, int zero, uint8_t *target,
                ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints four[4];
        UNROLL for (int v = 0; v < 4; v++) {
            Wrapping above = (Wrapping)load(top + at + v * LANES);
            Wrapping below = (Wrapping)load(bottom + at + v * LANES);
            Ints sum = (Ints)((above << 10) + (below - above) * (uint32_t)share);
            four[v] = wrapping_add(sum, (1 << 19) + (sum < (zero << 20))) >> 20;
        }
        Ints bytes = pack_bytes(pack_words(four[0], four[1]), pack_words(four[2], four[3]));
        store_some(target + at, gather_quads(bytes), 0, least(count - at, VECTOR_BYTES));
    }
}
