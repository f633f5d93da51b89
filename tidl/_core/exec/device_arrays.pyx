"""Frames as NumPy arrays: run on the caller's thread, or sent to devices.

Arrays that fit as they are never leave Cython. Python mends or refuses the others.
"""

from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SetItem
from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy

from tidl._core.exec.buffer cimport Buffer, address_of
from tidl._core.exec.device cimport Devices
from tidl._core.exec.device_job cimport Job
from tidl._core.exec.workspace cimport Workspace

import numpy

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t length)

cdef object empty = numpy.empty
cdef type ndarray = numpy.ndarray


cdef class Port:
    cdef str name
    cdef tuple shape_and_dtype
    cdef object dtype
    cdef int rank
    cdef Py_ssize_t size
    cdef Buffer sides

    def __init__(self, tensor):
        self.name, self.dtype = tensor.name, tensor.dtype
        self.shape_and_dtype = (tensor.shape, tensor.dtype)
        self.rank, self.size = len(tensor.shape), tensor.nbytes
        self.sides = Buffer((self.rank + 1) * sizeof(Py_ssize_t))
        for axis, side in enumerate(tensor.shape):
            (<Py_ssize_t*>self.sides.data)[axis] = side

    cdef int locate(self, array, bint to_write, uint8_t** data) except -1:
        """Whether the array fits as it is. Its data lives as long as it does."""
        if not isinstance(array, ndarray):
            return False
        dtype = array.dtype
        if dtype is not self.dtype and dtype != self.dtype:
            return False
        cdef Py_buffer view
        PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
        cdef Py_ssize_t* sides = <Py_ssize_t*>self.sides.data
        if view.ndim == self.rank - 1 and sides[0] == 1:
            sides += 1
        cdef bint fits = (
            sides + view.ndim == <Py_ssize_t*>self.sides.data + self.rank
            and (view.ndim == 0 or memcmp(view.shape, sides, view.ndim * sizeof(Py_ssize_t)) == 0)
            and view.len == self.size
            and PyBuffer_IsContiguous(&view, b"C")
            and not (to_write and view.readonly)
        )
        data[0] = <uint8_t*>view.buf
        PyBuffer_Release(&view)
        return fits


cdef class Ports:
    """A network's inputs and outputs. Each `mend` gives arrays that fit, or raises."""

    cdef tuple inputs
    cdef tuple outputs
    cdef object mend_inputs
    cdef object mend_outputs
    cdef type result_type

    def __init__(self, inputs, outputs, mend_inputs, mend_outputs, result_type):
        self.inputs = tuple([Port(tensor) for tensor in inputs])
        self.outputs = tuple([Port(tensor) for tensor in outputs])
        self.mend_inputs, self.mend_outputs = mend_inputs, mend_outputs
        self.result_type = result_type

    cdef tuple locate(self, given, bint to_write, uint8_t** edges):
        """Points `edges` at the caller's inputs or outputs, and gives the arrays to hold."""
        cdef tuple ports = self.outputs if to_write else self.inputs
        cdef tuple arrays = <tuple>given if type(given) is tuple else (given,)
        if type(given) is dict and len(given) == len(ports):
            arrays = tuple([(<dict>given).get((<Port>port).name) for port in ports])
        if not locate_each(ports, arrays, to_write, edges):
            arrays = (self.mend_outputs if to_write else self.mend_inputs)(given)
            if not locate_each(ports, arrays, to_write, edges):
                raise ValueError("an array changed while it was being checked")
        return arrays

    cdef object results(self, tuple given, uint8_t** edges):
        """The given arrays, or else new ones, at which it points `edges`."""
        cdef Py_ssize_t index
        # Calling the type would add a tenth to the cost of a call.
        results = PyType_GenericAlloc(<PyTypeObject*>self.result_type, len(self.outputs))
        for index in range(len(self.outputs)):
            if given is None:
                array = empty(*(<Port>self.outputs[index]).shape_and_dtype)
                edges[index] = <uint8_t*>address_of(array, PyBUF_SIMPLE)
            else:
                array = given[index]
            Py_INCREF(array)
            PyTuple_SetItem(results, index, array)
        return results

    cdef str overlap(self, uint8_t** edges):
        """The name of an output that shares memory with another edge."""
        cdef tuple ports = self.inputs + self.outputs
        cdef Py_ssize_t one, other
        for one in range(len(self.inputs), len(ports)):
            for other in range(one):
                if (
                    edges[one] < edges[other] + (<Port>ports[other]).size
                    and edges[other] < edges[one] + (<Port>ports[one]).size
                ):
                    return (<Port>ports[one]).name
        return None


cdef int locate_each(tuple ports, tuple arrays, bint to_write, uint8_t** edges) except -1:
    cdef Py_ssize_t index
    if len(arrays) != len(ports):
        return False
    for index in range(len(ports)):
        if not (<Port>ports[index]).locate(arrays[index], to_write, &edges[index]):
            return False
    return True


cdef class Runner:
    """Runs frames on their callers' threads, each in a workspace that nobody else is using.

    It holds objects with a `workspace` and a `close`: `first` whenever that is free, else one
    that `spare` made. The GIL guards those that are idle.
    """

    cdef Ports ports
    cdef object first
    cdef list idle
    cdef object spare
    cdef object refusal
    cdef readonly bint closed

    def __init__(self, Ports ports not None, first, spare, refusal):
        self.ports, self.first, self.spare, self.refusal = ports, first, spare, refusal
        self.idle = []

    def run(self, frame, out):
        cdef Ports ports = self.ports
        cdef Py_ssize_t input_count = len(ports.inputs)
        # The cheapest memory that frees itself.
        table = PyBytes_FromStringAndSize(NULL, (input_count + len(ports.outputs)) * sizeof(void*))
        cdef uint8_t** edges = <uint8_t**>PyBytes_AsString(table)
        _held_inputs = ports.locate(frame, False, edges)
        if out is None:
            outputs = ports.results(None, edges + input_count)
        else:
            outputs = ports.results(ports.locate(out, True, edges + input_count), NULL)
            name = ports.overlap(edges)
            if name is not None:
                raise self.refusal(
                    f"out= for {name!r} shares memory with an input or another output; "
                    "give it an array of its own"
                )
        self.execute(edges)
        return outputs

    def close(self):
        """Close the idle workspaces. One that is running is closed when its frame ends."""
        self.closed, self.spare = True, None
        if self.first is not None:
            self.idle.append(self.first)
            self.first = None
        while self.idle:
            self.idle.pop().close()

    cdef int execute(self, uint8_t** edges) except -1:
        if self.closed:
            raise self.refusal("the session is closed, and takes no more frames")
        cdef bint is_first = self.first is not None
        if is_first:
            bound, self.first = self.first, None
        else:
            bound = self.idle.pop() if self.idle else self.spare()
        cdef Workspace workspace = bound.workspace
        cdef int failed
        with nogil:
            failed = workspace.execute(edges)
        try:
            if failed:
                raise workspace.take_error()
        finally:
            if self.closed:
                bound.close()
            elif is_first:
                self.first = bound
            else:
                self.idle.append(bound)
        return 0


cdef class ArraysJob(Job):
    """Copies a frame's inputs, and has a device compute straight into new arrays."""

    cdef Ports ports
    cdef uint8_t** sources
    cdef object outputs

    def __init__(self, Devices devices not None, Ports ports not None):
        Job.__init__(self, [devices])
        self.ports = ports
        self.sources = <uint8_t**>self.allocate(len(ports.inputs) * sizeof(uint8_t*))

    def start(self, frame):
        if self.outstanding:
            raise ValueError("the job's last frame was not waited for")
        cdef uint8_t** edges = self.frame.stages[0].edges
        cdef Py_ssize_t index, input_count = len(self.ports.inputs)
        _held_inputs = self.ports.locate(frame, False, self.sources)
        for index in range(input_count):
            memcpy(edges[index], self.sources[index], (<Port>self.ports.inputs[index]).size)
        self.outputs = self.ports.results(None, edges + input_count)
        self.launch()

    def wait(self):
        self.land(False)
        outputs, self.outputs = self.outputs, None
        return outputs
