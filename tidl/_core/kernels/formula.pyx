"""Any function of strided tensors, as a list of exact operations on float64 and int64 registers.

Each operation works on a run of values, so that its dispatch costs little.
"""

from libc.math cimport INFINITY, NAN, copysign, floor, fmod, frexp, ldexp, rint, sqrt
from libc.stdint cimport (
    INT32_MIN, INT64_MIN, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
)
from libc.string cimport memcpy

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport Span, share_of


cdef enum:
    RUN = 128
    MOST_AXES = 8


cdef union Value:
    double real
    int64_t whole
    uint64_t bits


# Those that end in _WHOLE work on integers. A comparison gives the integer 0 or 1.
cdef enum Code:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, FMOD, COPYSIGN, LDEXP
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, SQRT, FLOOR, RINT, EXPONENT
    ADD_WHOLE, SUBTRACT_WHOLE, MULTIPLY_WHOLE, DIVIDE_WHOLE, MAXIMUM_WHOLE, MINIMUM_WHOLE
    POWER_WHOLE, LESS_WHOLE, EQUAL_WHOLE, WRAP_WHOLE
    WHERE, TO_FLOAT32, TO_INT32, TO_INT64, FROM_WHOLE, FLOAT32_FROM_WHOLE
    LOAD_BYTE, LOAD_FLOAT16, LOAD_FLOAT32, LOAD_INT16, LOAD_UINT16, LOAD_INT32, LOAD_INT64
    STORE_BYTE, STORE_FLOAT16, STORE_FLOAT32, STORE_INT16, STORE_UINT16, STORE_INT32, STORE_INT64


CODES = tuple("""
    add subtract multiply divide maximum minimum fmod copysign ldexp
    less less_equal equal not_equal sqrt floor rint exponent
    add_whole subtract_whole multiply_whole divide_whole maximum_whole minimum_whole
    power_whole less_whole equal_whole wrap_whole
    where to_float32 to_int32 to_int64 from_whole float32_from_whole
    load_byte load_float16 load_float32 load_int16 load_uint16 load_int32 load_int64
    store_byte store_float16 store_float32 store_int16 store_uint16 store_int32 store_int64
""".split())
RUN_LENGTH = RUN


cdef struct Instruction:
    int32_t code
    # Registers. Those below zero are rows of constants, counted back from the end.
    int32_t target, first, second, third
    # For a load or a store.
    int32_t operand


cdef inline uint64_t whole_power(uint64_t base, uint64_t exponent) noexcept nogil:
    cdef uint64_t result = 1
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


cdef inline double scaled(double value, int64_t exponent) noexcept nogil:
    cdef Value factor
    if not -1022 <= exponent <= 1023:
        return ldexp(value, <int>exponent)
    factor.bits = <uint64_t>(exponent + 1023) << 52
    return value * factor.real


cdef inline double from_float16(uint16_t bits) noexcept nogil:
    cdef int exponent = bits >> 10 & 31, fraction = bits & 1023
    cdef double size = scaled(fraction + (1024 if exponent else 0), max(exponent, 1) - 25)
    if exponent == 31:
        size = NAN if fraction else INFINITY
    return -size if bits >> 15 else size


cdef inline uint16_t to_float16(Value value) noexcept nogil:
    cdef int exponent = max(<int>(value.bits >> 52 & 2047) - 1023, -14)
    cdef int sign = value.bits >> 48 & 0x8000
    if exponent > 15:
        return sign | 0x7C00 if value.real == value.real else 0x7E00
    # A fraction that rounds up carries into the exponent, as far as infinity.
    return sign | ((exponent + 14) << 10) + <int>rint(scaled(abs(value.real), 10 - exponent))


cdef void apply(int code, Value* out, Value* a, Value* b, Value* c, int count) noexcept nogil:
    cdef int i, exponent
    # A choice between floats vectorizes on any x86, and a comparison that gives integers does not.
    cdef Value true
    true.whole = 1
    if code == ADD:
        for i in range(count):
            out[i].real = a[i].real + b[i].real
    elif code == SUBTRACT:
        for i in range(count):
            out[i].real = a[i].real - b[i].real
    elif code == MULTIPLY:
        for i in range(count):
            out[i].real = a[i].real * b[i].real
    elif code == DIVIDE:
        for i in range(count):
            out[i].real = a[i].real / b[i].real
    elif code == MAXIMUM:
        for i in range(count):
            out[i].real = a[i].real if a[i].real != a[i].real else larger(a[i].real, b[i].real)
    elif code == MINIMUM:
        for i in range(count):
            out[i].real = a[i].real if a[i].real != a[i].real else smaller(a[i].real, b[i].real)
    elif code == FMOD:
        for i in range(count):
            out[i].real = fmod(a[i].real, b[i].real)
    elif code == COPYSIGN:
        for i in range(count):
            out[i].real = copysign(a[i].real, b[i].real)
    elif code == LDEXP:
        for i in range(count):
            out[i].real = scaled(a[i].real, b[i].whole)
    elif code == LESS:
        for i in range(count):
            out[i].real = true.real if a[i].real < b[i].real else 0.0
    elif code == LESS_EQUAL:
        for i in range(count):
            out[i].real = true.real if a[i].real <= b[i].real else 0.0
    elif code == EQUAL:
        for i in range(count):
            out[i].real = true.real if a[i].real == b[i].real else 0.0
    elif code == NOT_EQUAL:
        for i in range(count):
            out[i].real = true.real if a[i].real != b[i].real else 0.0
    elif code == SQRT:
        for i in range(count):
            out[i].real = sqrt(a[i].real)
    elif code == FLOOR:
        for i in range(count):
            out[i].real = floor(a[i].real)
    elif code == RINT:
        for i in range(count):
            out[i].real = rint(a[i].real)
    elif code == EXPONENT:
        for i in range(count):
            frexp(a[i].real, &exponent)
            out[i].whole = exponent
    elif code == ADD_WHOLE:
        for i in range(count):
            out[i].bits = a[i].bits + b[i].bits
    elif code == SUBTRACT_WHOLE:
        for i in range(count):
            out[i].bits = a[i].bits - b[i].bits
    elif code == MULTIPLY_WHOLE:
        for i in range(count):
            out[i].bits = a[i].bits * b[i].bits
    elif code == DIVIDE_WHOLE:
        # Towards zero. The CPU would trap on a divisor of 0, and could on one of -1.
        for i in range(count):
            if -1 <= b[i].whole <= 0:
                out[i].bits = a[i].bits * b[i].bits
            else:
                out[i].whole = a[i].whole // b[i].whole
    elif code == MAXIMUM_WHOLE:
        for i in range(count):
            out[i].whole = max(a[i].whole, b[i].whole)
    elif code == MINIMUM_WHOLE:
        for i in range(count):
            out[i].whole = min(a[i].whole, b[i].whole)
    elif code == POWER_WHOLE:
        for i in range(count):
            out[i].bits = whole_power(a[i].bits, b[i].bits)
    elif code == LESS_WHOLE:
        for i in range(count):
            out[i].whole = a[i].whole < b[i].whole
    elif code == EQUAL_WHOLE:
        for i in range(count):
            out[i].whole = a[i].whole == b[i].whole
    elif code == WRAP_WHOLE:
        # Into the range from b, whose length less one is the mask c.
        for i in range(count):
            out[i].bits = ((a[i].bits - b[i].bits) & c[i].bits) + b[i].bits
    elif code == WHERE:
        for i in range(count):
            out[i].bits = c[i].bits ^ ((b[i].bits ^ c[i].bits) & (0 - a[i].bits))
    elif code == TO_FLOAT32:
        for i in range(count):
            out[i].real = <float>a[i].real
    elif code == TO_INT32:
        for i in range(count):
            out[i].whole = <int32_t>a[i].real if abs(a[i].real) < 2147483648.0 else INT32_MIN
    elif code == TO_INT64:
        for i in range(count):
            out[i].whole = <int64_t>a[i].real if abs(a[i].real) < -<double>INT64_MIN else INT64_MIN
    elif code == FROM_WHOLE:
        for i in range(count):
            out[i].real = <double>a[i].whole
    elif code == FLOAT32_FROM_WHOLE:
        for i in range(count):
            out[i].real = <float>a[i].whole


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double smaller(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline void load_stepping(
    int code, Value* out, uint8_t* source, int64_t step, Value* table, int count
) noexcept nogil:
    cdef float real
    cdef int32_t whole
    cdef uint16_t half
    cdef int i
    if code == LOAD_BYTE:
        for i in range(count):
            out[i] = table[source[i * step]]
    elif code == LOAD_FLOAT32:
        for i in range(count):
            memcpy(&real, source + i * step, 4)
            out[i].real = real
    elif code == LOAD_FLOAT16:
        for i in range(count):
            memcpy(&half, source + i * step, 2)
            out[i].real = from_float16(half)
    elif code == LOAD_INT16 or code == LOAD_UINT16:
        for i in range(count):
            memcpy(&half, source + i * step, 2)
            out[i].whole = <int64_t><int16_t>half if code == LOAD_INT16 else <int64_t>half
    elif code == LOAD_INT32:
        for i in range(count):
            memcpy(&whole, source + i * step, 4)
            out[i].whole = whole
    else:
        for i in range(count):
            memcpy(out + i, source + i * step, 8)


cdef void load(
    int code, Value* out, uint8_t* source, int64_t step, Value* table, int count
) noexcept nogil:
    # A constant step lets the usual case vectorize.
    if step == 4:
        load_stepping(code, out, source, 4, table, count)
    else:
        load_stepping(code, out, source, step, table, count)


cdef inline void store(
    int code, Value* values, uint8_t* target, int64_t step, int count
) noexcept nogil:
    cdef float real
    cdef int32_t whole
    cdef uint16_t half
    cdef int i
    if code == STORE_BYTE:
        for i in range(count):
            target[i * step] = <uint8_t>values[i].bits
    elif code == STORE_FLOAT32:
        # x86 and Arm give a new NaN different signs.
        for i in range(count):
            real = <float>values[i].real
            real = real if real == real else NAN
            memcpy(target + i * step, &real, 4)
    elif code == STORE_FLOAT16 or code == STORE_INT16 or code == STORE_UINT16:
        for i in range(count):
            half = to_float16(values[i]) if code == STORE_FLOAT16 else <uint16_t>values[i].bits
            memcpy(target + i * step, &half, 2)
    elif code == STORE_INT32:
        for i in range(count):
            whole = <int32_t>values[i].whole
            memcpy(target + i * step, &whole, 4)
    else:
        for i in range(count):
            memcpy(target + i * step, values + i, 8)


cdef class Formula(Kernel):
    """Runs int32 `instructions` at each position of `shape`, in runs along its last axis.

    `strides` is int64 (operand, axis), in bytes. Operands need no alignment, and no other byte is
    touched. A byte is loaded through the table of 256 constants at `first`. With a `fold` of (code,
    count, stride), a load combines that many values in turn, using register 0.
    """

    cdef const Instruction* instructions
    cdef Value* constants_end
    cdef const int64_t* strides
    cdef int64_t shape[MOST_AXES]
    cdef int64_t runs, fold_count, fold_stride
    cdef int length, rank, fold

    def __init__(self, instructions, constants, int registers, shape, strides, fold, int parts):
        self.instructions, self.length = <Instruction*>self.hold(instructions), len(instructions)
        self.constants_end = <Value*>self.hold(constants) + <Py_ssize_t>constants.size
        self.strides, self.rank = <int64_t*>self.hold(strides), len(shape)
        if not 1 <= self.rank <= MOST_AXES:
            raise ValueError(f"a formula has 1 to {MOST_AXES} axes")
        self.fold, self.fold_count, self.fold_stride = fold
        self.runs = 1
        for axis, side in enumerate(shape):
            self.shape[axis] = side
            self.runs *= side if axis + 1 < self.rank else (side + RUN - 1) // RUN
        self.parts, self.scratch_bytes = min(parts, self.runs), registers * RUN * sizeof(Value)

    cdef inline Value* row(self, Value* registers, int number) noexcept nogil:
        return (registers if number >= 0 else self.constants_end) + number * RUN

    cdef void execute(
        self, uint8_t** operands, int64_t* position, int count, Value* registers
    ) noexcept nogil:
        cdef const Instruction* now
        cdef const int64_t* strides
        cdef uint8_t* data
        cdef Value* target
        cdef Value* first
        cdef int at, axis
        cdef int64_t turn, step
        for at in range(self.length):
            now = self.instructions + at
            target, first = self.row(registers, now.target), self.row(registers, now.first)
            if now.code < LOAD_BYTE:
                apply(
                    now.code, target, first, self.row(registers, now.second),
                    self.row(registers, now.third), count,
                )
                continue
            data, strides = operands[now.operand], self.strides + now.operand * self.rank
            for axis in range(self.rank):
                data += position[axis] * strides[axis]
            step = strides[self.rank - 1]
            if now.code >= STORE_BYTE:
                if step == 4:
                    store(now.code, first, data, 4, count)
                else:
                    store(now.code, first, data, step, count)
                continue
            load(now.code, target, data, step, first, count)
            for turn in range(1, self.fold_count):
                load(now.code, registers, data + turn * self.fold_stride, step, first, count)
                apply(self.fold, target, target, registers, NULL, count)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.runs, part, self.parts)
        cdef int64_t position[MOST_AXES]
        cdef int axis, last = self.rank - 1
        cdef int64_t run, rest, per_line = (self.shape[last] + RUN - 1) // RUN
        for run in range(own.first, own.end):
            position[last], rest = run % per_line * RUN, run // per_line
            for axis in range(last - 1, -1, -1):
                position[axis], rest = rest % self.shape[axis], rest // self.shape[axis]
            rest = min(self.shape[last] - position[last], <int64_t>RUN)
            self.execute(operands, position, <int>rest, <Value*>scratch.data)
        return 0
