"""The structs of microkernels.h in ctypes, read from the header so that they cannot drift."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tidl._core.kernels.isa import DESCRIPTORS

HEADER = Path(__file__).parents[3] / "tidl/_core/micro/microkernels.h"
TYPES = {
    "void": None,
    "int": ctypes.c_int,
    "uint8_t": ctypes.c_uint8,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "ptrdiff_t": ctypes.c_ssize_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


class Pointer(ctypes.c_void_p):
    """Takes an array or a struct."""

    @classmethod
    def from_param(cls, value):
        return cls(value.ctypes.data if isinstance(value, np.ndarray) else ctypes.addressof(value))


class Struct(ctypes.Structure):
    def __init__(self, **fields):
        self.kept = fields
        for name, value in fields.items():
            is_pointer = dict(self._fields_)[name] is Pointer
            setattr(self, name, Pointer.from_param(value) if is_pointer else value)


def fields_of(declaration, structs):
    if function := re.fullmatch(r"(\w+) \(\*(\w+)\)\((.*)\)", declaration):
        result, name, parameters = function.groups()
        types = [Pointer if "*" in p else TYPES[p.split()[0]] for p in parameters.split(",")]
        yield name, ctypes.CFUNCTYPE(TYPES[result], *filter(None, types))
        return
    base, names = declaration.split(" ", 1)
    for star, name, count in re.findall(r"(\*?)(\w+)(?:\[(\d+)\])?", names):
        kind = Pointer if star else (TYPES | structs)[base]
        yield name, kind * int(count) if count else kind


def read_header():
    text = re.sub(r"/\*.*?\*/|\bconst\b", "", HEADER.read_text("utf-8"), flags=re.DOTALL)
    found = {}
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        declarations = (" ".join(each.split()) for each in body.split(";")[:-1])
        fields = [field for each in declarations for field in fields_of(each, found)]
        found[name] = type(name, (Struct,), {"_fields_": fields})
    for names in re.findall(r"enum \{([\w,\s]+)\}", text):
        found |= {name.strip(): value for value, name in enumerate(names.split(","))}
    return SimpleNamespace(**found)


C = read_header()


def descriptor(name):
    """A copy, which a test may change."""
    return C.IsaDescriptor.from_buffer_copy(C.IsaDescriptor.from_address(DESCRIPTORS[name]))


def array_at(pointer, dtype, *shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(ctypes.string_at(pointer.value, size), dtype).reshape(shape)
