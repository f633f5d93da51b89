/* Partial loads and stores for instruction sets without byte masks. */

/* Two overlapping moves beat a call to memcpy, which also spills every vector register. */
INLINE void move_some(uint8_t *target, const uint8_t *source, ptrdiff_t count) {
    UNROLL for (int size = VECTOR_BYTES; size > 0; size /= 2) {
        if (count >= size) {
            memcpy(target, source, size);
            memcpy(target + count - size, source + count - size, size);
            return;
        }
    }
}

INLINE Ints load_some(const uint8_t *address, ptrdiff_t count) {
    if (count == VECTOR_BYTES) return load(address);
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
