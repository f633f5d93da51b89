/* Partial loads and stores for instruction sets without byte masks. */

/* A loop over the sizes is not unrolled under -fwrapv, and then copies a word at a time. */
INLINE void move_some(uint8_t *target, const uint8_t *source, ptrdiff_t count) {
    if (count == VECTOR_BYTES) memcpy(target, source, VECTOR_BYTES);
    else if (count >= 16 && VECTOR_BYTES > 16) move_ends(target, source, count, 16);
    else if (count >= 8) move_ends(target, source, count, 8);
    else if (count >= 4) move_ends(target, source, count, 4);
    else if (count >= 2) move_ends(target, source, count, 2);
    else if (count > 0) *target = *source;
}

INLINE Ints load_some(const uint8_t *address, ptrdiff_t count) {
    if (count == VECTOR_BYTES) return load(address);
#if defined(__x86_64__) && VECTOR_BYTES == 32
    /* A load of what narrower stores have just written waits for them to reach the cache. */
    const Ints ends = {4, 8, 12, 16, 20, 24, 28, 32};
    if (count % 4 == 0)
        return (Ints)_mm256_maskload_epi32((const int *)address, (__m256i)(ends <= (int)count));
#endif
    uint8_t bytes[VECTOR_BYTES] = {0};
    move_some(bytes, address, count);
    return load(bytes);
}

INLINE void store_some(uint8_t *address, Ints value, int first, ptrdiff_t count) {
#ifdef NEON
    if (first == 0 && count >= VECTOR_BYTES) {
        store(address, value);
        return;
    }
#endif
    uint8_t bytes[VECTOR_BYTES];
    store(bytes, value);
    move_some(address, bytes + first, least(count, VECTOR_BYTES - first));
}
