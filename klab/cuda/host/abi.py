"""The structures of runtime/state.h and include/runtime.h that Python shares."""

from ctypes import POINTER, Structure, c_char, c_int, c_size_t, c_uint, c_uint64, c_void_p


class Extent(Structure):
    _fields_ = (("begin", c_size_t), ("end", c_size_t))


class Stacks(Structure):
    _fields_ = (("memory", c_void_p), ("count", c_size_t))


class Place(Structure):
    _fields_ = (("offset", c_uint64), ("label", c_char * 120))


class Report(Structure):
    _fields_ = (("kind", c_char * 24), ("message", c_char * 400), ("place_count", c_int), ("places", Place * 8))


class Attributes(Structure):
    _fields_ = (("cluster", c_uint * 3), ("max_threads", c_uint))


class Request(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("dynamic_shared", c_uint),
        ("shared_limit", c_uint),
        ("cooperative", c_uint),
        ("checked", c_uint),
        ("argument_count", c_uint),
        ("extent_count", c_uint),
        ("seed", c_uint64),
        ("arguments", POINTER(c_uint64)),
        ("extents", POINTER(Extent)),
        ("stacks", POINTER(Stacks)),
        ("report", POINTER(Report)),
    )
