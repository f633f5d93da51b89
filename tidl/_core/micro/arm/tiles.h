/* The dense microkernels: each tile of panels is multiplied, then finished in its registers.
 *
 * A last tile's missing pixels take the place of its last one. Stores go backwards, so that one
 * overwrites them. */

#define EACH_HELD(most, vectors)                                                                   \
    UNROLL for (int v = 0; v < vectors; v++)                                                       \
        UNROLL for (int pixel = 0; pixel < most; pixel++)
#define EACH_BACKWARDS(most) UNROLL for (int pixel = most - 1; pixel >= 0; pixel--)

INLINE void rescale_tile(const Requantization *own, Ints (*sums)[4], int most, int vectors,
                         int method) {
    UNROLL for (int v = 0; v < vectors; v++) {
        const Scaling by = scaling_across(own, v * LANES, method);
        UNROLL for (int pixel = 0; pixel < most; pixel++)
            sums[pixel][v] = rescale(sums[pixel][v], &by, method);
    }
}

/* Each stage is skipped for the whole tile where it would change nothing. */
INLINE void store_bytes(const Requantization *own, Ints (*sums)[4], uint8_t *output,
                        const int32_t *places, int most, int vectors, int method, int clamps) {
    if (method == REQUANT_SCALED) rescale_tile(own, sums, most, vectors, REQUANT_SCALED);
    else if (method == REQUANT_FIXED) rescale_tile(own, sums, most, vectors, REQUANT_FIXED);
    else if (method == REQUANT_FLOAT) rescale_tile(own, sums, most, vectors, REQUANT_FLOAT);
    else rescale_tile(own, sums, most, vectors, REQUANT_FIXED_SIGNED);
    const int halves = (vectors + 1) / 2;
    Ints narrow[TILE_PIXELS][2], bytes[TILE_PIXELS];
    EACH_HELD(most, halves)
        narrow[pixel][v] =
            pack_int16(sums[pixel][2 * v], sums[pixel][least(2 * v + 1, vectors - 1)]);
    if (own->zero_point)
        EACH_HELD(most, halves)
            narrow[pixel][v] = add_saturated16(narrow[pixel][v], splat16(own->zero_point));
    EACH_BACKWARDS(most)
        bytes[pixel] = halves == 2 ? pack_bytes(narrow[pixel][0], narrow[pixel][1])
                                   : pack_low_bytes(narrow[pixel][0]);
    if (clamps)
        EACH_BACKWARDS(most)
            bytes[pixel] = min_bytes(max_bytes(bytes[pixel], splat8(own->low)), splat8(own->high));
    EACH_BACKWARDS(most) store_words(output + places[pixel], bytes[pixel], vectors);
}

INLINE void store_floats(const Epilogue *by, Ints (*sums)[4], uint8_t *output,
                         const uint8_t *residual, const int32_t *places, int vectors) {
    Floats x[TILE_PIXELS][4];
    EACH_HELD(TILE_PIXELS, vectors) x[pixel][v] = (Floats)sums[pixel][v];
    if (by->residual_stride)
        EACH_BACKWARDS(TILE_PIXELS) {
            const uint8_t *at = residual + places[pixel] * by->residual_stride;
            UNROLL for (int v = 0; v < vectors; v++)
                x[pixel][v] += load_floats(at + v * VECTOR_BYTES);
            /* GCC otherwise loads every pixel's first, and spills. */
            __asm__("" ::: "memory");
        }
    if (by->low != -INFINITY)
        EACH_HELD(TILE_PIXELS, vectors) x[pixel][v] = at_least(by->low, x[pixel][v]);
    if (by->high != INFINITY)
        EACH_HELD(TILE_PIXELS, vectors) x[pixel][v] = at_most(by->high, x[pixel][v]);
    EACH_BACKWARDS(TILE_PIXELS)
        UNROLL for (int v = 0; v < vectors; v++)
            store(output + places[pixel] * by->output_stride + v * VECTOR_BYTES, (Ints)x[pixel][v]);
}

enum { RAW, HELD, STORED };

INLINE void panel_tiles(const ChannelBlock *block, int vectors, int kind, int ending) {
    static const int32_t zeros[4 * LANES];
    const int most = kind == OF_BYTES ? BYTE_TILE_PIXELS : TILE_PIXELS;
    const ptrdiff_t halves = (ptrdiff_t)block->steps * (kind == OF_BYTES ? 2 : 1);
    const uint8_t *panel = block->input, *weights = block->weights, *residual = block->residual;
    const int32_t *places = block->output_offsets;
    uint8_t *output = block->output;
    const void *initial = zeros;
    Requantization own = {0};
    Epilogue by = {0};
    if (ending != RAW && kind == OF_FLOATS) {
        by = *block->epilogue;
        if (by.bias) initial = by.bias + block->channel;
    } else if (ending != RAW) {
        own = *block->requant;
        initial = own.initial + block->channel;
        if (own.method == REQUANT_FLOAT) own.scales += block->channel;
        else if (ending == HELD) own.multipliers += block->channel, own.shifts += block->channel;
    }
    const int method = cheapest_method(&own), clamps = own.low > 0 || own.high < 255;
    const int in_order = block->in_order != 0;
    int32_t last_places[TILE_PIXELS];
    for (ptrdiff_t left = block->pixels; left > 0; left -= most, places += most) {
        if (ending != STORED && __builtin_expect(left < most, 0)) {
            UNROLL for (int at = 0; at < most; at++) last_places[at] = places[least(at, left - 1)];
            places = last_places;
        }
        Ints sums[TILE_PIXELS][4];
        multiply_panel(panel, weights, initial, halves, left, vectors, kind, in_order, sums);
        panel += (halves + 1) / 2 * 8 * most;
        if (ending == RAW) {
            EACH_BACKWARDS(most)
                UNROLL for (int v = 0; v < vectors; v++)
                    store(output + places[pixel] + v * VECTOR_BYTES, sums[pixel][v]);
        } else if (ending == HELD) {
            if (kind == OF_FLOATS) store_floats(&by, sums, output, residual, places, vectors);
            else store_bytes(&own, sums, output, places, most, vectors, method, clamps);
        } else if (kind == OF_FLOATS) {
            Floats stored[TILE_PIXELS * 4];
            EACH_HELD(most, vectors) stored[pixel * vectors + v] = (Floats)sums[pixel][v];
            finish_floats(block, stored, places, least(left, most));
        } else {
            Ints stored[TILE_PIXELS][4];
            EACH_HELD(most, vectors) stored[pixel][v] = sums[pixel][v];
            requantize_stored(block, stored, places, least(left, most));
        }
    }
}

INLINE void panel_tiles_of(const ChannelBlock *block, int vectors, int kind) {
    const Epilogue *by = block->epilogue;
    if (kind == OF_FLOATS ? !by : kind == OF_INT16 && !block->requant)
        panel_tiles(block, vectors, kind, RAW);
    else if (block->channels == vectors * LANES &&
             (kind == OF_FLOATS ? by->activation.function == FLOAT_IDENTITY && !by->to_bytes.gains
                                : block->requant->method < REQUANT_SCALAR))
        panel_tiles(block, vectors, kind, HELD);
    else panel_tiles(block, vectors, kind, STORED);
}

INLINE void panel_block(const ChannelBlock *block, int kind) {
    check_channels(block);
    assert(block->steps > 0);
    if (block->vectors == 4) panel_tiles_of(block, 4, kind);
    else if (block->vectors == 3) panel_tiles_of(block, 3, kind);
    else if (block->vectors == 2) panel_tiles_of(block, 2, kind);
    else panel_tiles_of(block, 1, kind);
}

MICROKERNEL void dense_bytes(const ChannelBlock *block) { panel_block(block, OF_BYTES); }
MICROKERNEL void dense_int16(const ChannelBlock *block) { panel_block(block, OF_INT16); }
MICROKERNEL void dense_floats(const ChannelBlock *block) { panel_block(block, OF_FLOATS); }

MICROKERNEL int64_t saturate_multipliers(int rounds) {
    enum { STEPS = 64 };
    static const Ints zeros[8 * STEPS];
    Ints sums[TILE_PIXELS][4];
    const int tiles = rounds / STEPS + 1, in_order = (cpu_features() & CPU_IN_ORDER) != 0;
    for (int tile = 0; tile < tiles; tile++)
        multiply_panel((const uint8_t *)zeros, (const uint8_t *)zeros, zeros, 2 * STEPS,
                       BYTE_TILE_PIXELS, 4, OF_BYTES, in_order, sums);
    return (int64_t)tiles * STEPS * BYTE_DEPTH * BYTE_TILE_PIXELS * 4 * LANES;
}

/* An estimate for a board, whose one channel of memory lies close behind a small cache. */
#define FAR_BYTES_PER_CYCLE 4
/* Eight zips take four cycles. */
#define SHUFFLING 2.7

/* Only the microkernels that multiply bytes differ from plain NEON's. */
#define EXTEND_NEON(descriptor, own_name, cycles, step_cycles)                                     \
    IsaDescriptor descriptor;                                                                      \
    __attribute__((constructor)) static void extend_neon(void) {                                   \
        extern const IsaDescriptor tidl_neon;                                                      \
        IsaDescriptor *own = &descriptor;                                                          \
        *own = tidl_neon;                                                                          \
        own->name = own_name, own->is_usable = is_usable;                                          \
        own->byte_cycles = cycles, own->dense_cycles = step_cycles;                                \
        own->input_offset = INPUT_OFFSET, own->byte_run = BYTE_RUN, own->widens = 0;               \
        own->gather = gather, own->dense_bytes = dense_bytes, own->sparse = sparse;                \
        own->depthwise_bytes = depthwise_bytes, own->depthwise_sliding = depthwise_sliding;        \
        own->saturate_multipliers = saturate_multipliers;                                          \
    }
