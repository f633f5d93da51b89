"""micro/microkernels.h, which documents all of this."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t


cdef extern from "microkernels.h" nogil:
    enum:
        MAX_VECTOR_BYTES
        REQUANT_SCALAR
        FLOAT_IDENTITY
        PAIR_MULTIPLY

    ctypedef struct ScalarChannel:
        pass

    ctypedef struct Requantization:
        int method, zero_point, low, high
        const int32_t* initial
        const float* scales
        float offset
        const int32_t* multipliers
        const int32_t* shifts
        const int64_t* even_nudges
        const int64_t* odd_nudges
        const float* fine_scales
        const float* fine_offsets
        const ScalarChannel* channels
        int rounding
        bint is_linear
        int64_t minimum, maximum

    uint8_t requantize_scalar(const Requantization* requant, int64_t total, int channel)

    ctypedef struct Activation:
        int function
        float first, second

    ctypedef struct ChannelScaling:
        const float* gains
        const float* offsets

    ctypedef struct Token:
        pass

    ctypedef struct Epilogue:
        const float* bias
        const float* totals
        Activation activation
        float low, high
        ChannelScaling to_bytes
        Py_ssize_t output_stride, residual_stride, token_stride

    ctypedef struct FloatWindows:
        Py_ssize_t pixel_stride, row_step, vector_step, width, left, stride, dilation
        int rows, taps

    ctypedef struct RowPairs:
        const uint8_t* first
        const uint8_t* second
        uint8_t* target
        Py_ssize_t first_stride, second_stride, target_stride, rows, length
        bint first_moves, second_moves

    ctypedef struct Norm:
        const uint8_t* gains
        const uint8_t* offsets
        float epsilon
        bint centres

    ctypedef struct ChannelBlock:
        const uint8_t* input
        const uint8_t* weights
        const int32_t* input_offsets
        const int32_t* output_offsets
        const int32_t* step_offsets
        uint8_t* output
        const Requantization* requant
        const Epilogue* epilogue
        const uint8_t* residual
        const uint8_t* tokens
        int pixels, steps, vectors, channel, channels, prefetches, couples, in_order

    ctypedef struct DepthwiseRow:
        const uint8_t* rows[7]
        const uint8_t* weights
        uint8_t* output
        const Requantization* requant
        Py_ssize_t pixel_stride, output_stride, below
        int width, outputs, channels, taps, stride, left, fill

    ctypedef struct Quad:
        int32_t offsets[4]
        int32_t weights

    ctypedef struct PixelBlock:
        const uint8_t* input
        const Quad* quads
        const int32_t* counts
        uint8_t* partial
        uint8_t* output
        Py_ssize_t output_stride
        const Requantization* requant
        int pixels, channel, channels, resumes, finishes

    ctypedef struct Rows:
        const uint8_t* source
        uint8_t* target
        Py_ssize_t source_stride, target_stride, rows, length

    ctypedef struct Piece:
        pass

    ctypedef struct PoolRow:
        const uint8_t* input
        uint8_t* output
        const int32_t* columns
        Py_ssize_t row_step, column_step, output_stride
        int rows, outputs, channels

    ctypedef struct LinearFit:
        int32_t first, second, constant, shift, low, high

    ctypedef struct IsaDescriptor:
        const char* name
        int (*is_usable)() nogil
        int vector_bytes, block_vectors, pixel_vectors, input_offset, byte_depth, int16_depth
        int byte_run
        bint clips_pairs, widens
        double byte_cycles, int16_cycles, dense_cycles, far_bytes_per_cycle, shuffling
        void (*gather)(const ChannelBlock*, uint8_t*, bint) nogil
        void (*dense_bytes)(const ChannelBlock*) nogil
        void (*dense_int16)(const ChannelBlock*) nogil
        void (*depthwise_bytes)(const ChannelBlock*) nogil
        void (*depthwise_int16)(const ChannelBlock*) nogil
        void (*depthwise_sliding)(const DepthwiseRow*) nogil
        void (*sparse)(const PixelBlock*) nogil
        void (*interleave_bytes)(const uint8_t**, const Rows*) nogil
        void (*interleave_int16)(const uint8_t**, const Rows*) nogil
        void (*widen)(const uint8_t*, int16_t*, Py_ssize_t) nogil
        void (*copy_or_fill)(const Rows*, const uint8_t*, int) nogil
        void (*decimate)(const Rows*, int) nogil
        void (*winograd_input)(const uint8_t**, int, uint8_t*, Py_ssize_t) nogil
        void (*winograd_output)(const ChannelBlock*) nogil
        void (*copy)(const Rows*, int) nogil
        void (*look_up)(const Rows*, const uint8_t*) nogil
        void (*transpose)(const Rows*, int) nogil
        void (*quantize)(const uint8_t*, uint8_t*, Py_ssize_t, float, int, int) nogil
        void (*dequantize)(const uint8_t*, uint8_t*, Py_ssize_t, float, int) nogil
        void (*permute)(const Rows*, const Piece*, int) nogil
        void (*add)(
            const uint8_t*, const uint8_t*, uint8_t*, Py_ssize_t, int, int, const Requantization*
        ) nogil
        void (*multiply)(
            const uint8_t*, const uint8_t*, uint8_t*, Py_ssize_t, int, int, const Requantization*
        ) nogil
        void (*add_fitted)(
            const uint8_t*, const uint8_t*, uint8_t*, Py_ssize_t, const LinearFit*
        ) nogil
        void (*max_pool)(const PoolRow*) nogil
        void (*max_pool_halving)(const Rows*, Py_ssize_t) nogil
        void (*add_rows)(const Rows*, int32_t*) nogil
        void (*requantize)(const int32_t*, uint8_t*, Py_ssize_t, const Requantization*) nogil
        void (*argmax)(const Rows*) nogil
        void (*blend)(const int32_t*, const int32_t*, int, int, uint8_t*, Py_ssize_t) nogil
        void (*dense_floats)(const ChannelBlock*) nogil
        void (*depthwise_floats)(const FloatWindows*, const ChannelBlock*) nogil
        void (*winograd_input_floats)(const uint8_t**, int, uint8_t*, Py_ssize_t) nogil
        void (*winograd_output_floats)(const ChannelBlock*) nogil
        void (*activate)(const Rows*, const Activation*) nogil
        void (*combine_floats)(const RowPairs*, int) nogil
        void (*quantize_channels)(const Rows*, const ChannelScaling*) nogil
        void (*dequantize_channels)(const Rows*, const ChannelScaling*) nogil
        void (*quantize_tokens)(const Rows*) nogil
        void (*copy_words)(const Rows*, Py_ssize_t) nogil
        void (*pool_floats)(const PoolRow*, const int32_t*) nogil
        void (*fold_rows)(const Rows*, double*, int) nogil
        void (*normalize)(const Rows*, const Norm*) nogil
        void (*softmax_rows)(const Rows*, float, bint) nogil
        void (*softmax_columns)(const Rows*, float, bint) nogil
        void (*exponentiate_rows)(const Rows*, float, float*) nogil
        void (*round_estimates)(const Rows*, const float*, int, uint8_t*) nogil
        int64_t (*saturate_multipliers)(int) nogil

    const float ESTIMATE_MARGIN
    const IsaDescriptor* tidl_instruction_sets[]
