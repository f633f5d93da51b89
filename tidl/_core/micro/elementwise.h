/* Flat loops over equal tensors. The target may be one of the inputs. */

INLINE void combine(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count, int first,
                    int second, const Requantization *requant, int multiplies, int method) {
    const Saturation to = saturation_of(requant);
    const Scaling by = method == REQUANT_SCALAR ? (Scaling){{0}} : scaling_of(requant, 0, method);
    const Ints initial = splat(requant->initial[0]);
#ifndef NEON
    const Ints zero = splat(0), both = zip_low16(splat16(first), splat16(second));
#endif
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints x = load(a + at), y = load(b + at);
#ifdef NEON
        Ints sums[4];
        combine_widely(x, y, first, second, initial, multiplies, sums);
#else
        Ints low = zip_low8(x, y), high = zip_high8(x, y);
        Ints sums[4] = {zip_low8(low, zero), zip_high8(low, zero), zip_low8(high, zero),
                        zip_high8(high, zero)};
        UNROLL for (int v = 0; v < 4; v++) {
            Wrapping centred = (Wrapping)((Uint16s)sums[v] - (Uint16s)both);
            sums[v] = multiplies ? dot_int16(initial, (Ints)centred, (Ints)(centred >> 16))
                                 : dot_int16(initial, sums[v], both);
        }
#endif
        Ints bytes = requantize_four(sums, requant, 0, method, &by, &to);
        if (count - at >= VECTOR_BYTES) store(target + at, bytes);
        else store_some(target + at, bytes, 0, count - at);
    }
}

MICROKERNEL void add(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                     int first, int second, const Requantization *requant) {
    assert(first == (int16_t)first && second == (int16_t)second);
#ifdef NEON
    if (cheapest_method(requant) == REQUANT_SCALED)
        combine(a, b, target, count, first, second, requant, 0, REQUANT_SCALED);
    else
#endif
    WITH_METHOD(requant, combine, a, b, target, count, first, second, requant, 0)
}

MICROKERNEL void multiply(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                          int first, int second, const Requantization *requant) {
    assert(is_byte(first) && is_byte(second));
    WITH_METHOD(requant, combine, a, b, target, count, first, second, requant, 1)
}

MICROKERNEL void add_fitted(const uint8_t *a, const uint8_t *b, uint8_t *target, ptrdiff_t count,
                            const LinearFit *fit) {
    const LinearFit own = *fit;
    assert(own.shift >= 0 && own.shift < 32 && is_byte(own.low) && is_byte(own.high));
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

INLINE void requantize_by(const int32_t *sums, uint8_t *target, ptrdiff_t count,
                          const Requantization *requant, int method) {
    const Saturation to = saturation_of(requant);
    const Scaling by = method == REQUANT_SCALAR ? (Scaling){{0}} : scaling_of(requant, 0, method);
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints four[4];
        UNROLL for (int v = 0; v < 4; v++)
            four[v] = wrapping_add(load(sums + at + v * LANES), splat(requant->initial[0]));
        Ints bytes = gather_quads(requantize_four(four, requant, 0, method, &by, &to));
        store_some(target + at, bytes, 0, least(count - at, VECTOR_BYTES));
    }
}

MICROKERNEL void requantize(const int32_t *sums, uint8_t *target, ptrdiff_t count,
                            const Requantization *requant) {
    WITH_METHOD(requant, requantize_by, sums, target, count, requant)
}

MICROKERNEL void blend(const int32_t *top, const int32_t *bottom, int share, int zero,
                       uint8_t *target, ptrdiff_t count) {
    assert(share >= 0 && share <= 1024 && is_byte(zero));
    for (ptrdiff_t at = 0; at < count; at += VECTOR_BYTES) {
        Ints four[4];
        UNROLL for (int v = 0; v < 4; v++) {
            Wrapping above = (Wrapping)load(top + at + v * LANES);
            Wrapping below = (Wrapping)load(bottom + at + v * LANES);
            Ints sum = (Ints)((above << 10) + (below - above) * (uint32_t)share);
            four[v] = wrapping_add(sum, (1 << 19) + (sum < (zero << 20))) >> 20;
        }
        Ints bytes = pack_bytes(pack_int16(four[0], four[1]), pack_int16(four[2], four[3]));
        store_some(target + at, gather_quads(bytes), 0, least(count - at, VECTOR_BYTES));
    }
}
