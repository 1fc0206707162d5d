"""Named bundles of arrays and numbers that reach a kernel as one pointer.

Inside a kernel an array is a bare pointer, indexed flat. That keeps compiling quick and calls cheap; types and
contiguity are checked here instead.
"""

import ctypes
import math
import struct
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Self, TypeAlias, get_type_hints

import numpy as np
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from kmbackend.backends.cpu.runtime.internals import ARRAY_DATA, BYTES_DATA
from kmbackend.backends.cpu.runtime.llvm import I64

# Each may also be None, for which `given` is false.
Bytes: TypeAlias = Annotated[Any, np.dtype(np.uint8)]
Ints: TypeAlias = Annotated[Any, np.dtype(np.int32)]
Longs: TypeAlias = Annotated[Any, np.dtype(np.int64)]
Floats: TypeAlias = Annotated[Any, np.dtype(np.float32)]
Doubles: TypeAlias = Annotated[Any, np.dtype(np.float64)]

LINE = 64  # bytes in a cache line
# Indexed by `id(array) // 8`. Reading the pointer there is several times quicker than `.ctypes.data`.
_DATA_POINTERS = ctypes.cast(ARRAY_DATA, ctypes.POINTER(ctypes.c_int64))


class StructType(types.Type):
    def __init__(self, layout: type["Struct"]):
        self.layout = layout
        super().__init__(f"Struct({layout.__module__}.{layout.__name__})")


class Struct:
    """Subclasses declare fields by annotation. An instance is fixed once made, and keeps its arrays alive.

    It also keeps whatever it is given as `kept`.
    """

    address: int  # what a kernel is given
    fields: ClassVar[dict[str, Any]]
    _arrays: ClassVar[list[tuple[str, np.dtype, int]]]  # each one's name, type and slot
    _in_order: ClassVar[Any]
    _format: ClassVar[struct.Struct]
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        cls.fields = {name: getattr(hints[name], "__metadata__", [hints[name]])[0] for name in cls.__annotations__}
        cls._format = struct.Struct("".join("d" if kind is float else "q" for kind in cls.fields.values()))
        cls._numba_type_ = StructType(cls)
        cls._in_order = itemgetter(*cls.fields, "kept")
        cls._arrays = [
            (name, kind, place) for place, (name, kind) in enumerate(cls.fields.items()) if isinstance(kind, np.dtype)
        ]

    def __init__(self, **values: Any):
        values.setdefault("kept", None)
        *slots, _ = self._in_order(values)
        for name, dtype, place in self._arrays:
            value = slots[place]
            if value is None:
                slots[place] = 0
            elif (
                isinstance(value, np.ndarray)
                and (value.dtype is dtype or value.dtype == dtype)
                and value.flags.c_contiguous
            ):
                slots[place] = _DATA_POINTERS[id(value) // 8]
            else:
                raise TypeError(f"{type(self).__name__}.{name} must be a contiguous array of {dtype}")
        values["_slots"] = packed = self._format.pack(*slots)
        values["address"] = id(packed) + BYTES_DATA
        self.__dict__ = values

    def replace(self, **values: Any) -> Self:
        return type(self)(**vars(self) | values)


def address_of(array: np.ndarray) -> int:
    return int(_DATA_POINTERS[id(array) // 8])


def aligned(shape: tuple[int, ...], dtype: Any, make: Any = np.empty) -> np.ndarray:
    """An array that starts on a cache line."""
    memory = make(math.prod(shape) * np.dtype(dtype).itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % LINE)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType):
        super().__init__(manager, kind, I64.as_pointer())


@unbox(StructType)
def _unbox(kind: StructType, instance: Any, c: Any) -> NativeValue:
    slots = c.pyapi.object_getattr_string(instance, "_slots")
    pointer = c.builder.bitcast(c.pyapi.bytes_as_string(slots), I64.as_pointer())
    c.pyapi.decref(slots)
    return NativeValue(pointer)


def _field_type(kind: StructType, name: str) -> Any:
    field = kind.layout.fields[name]
    if isinstance(field, np.dtype):
        return types.CPointer(from_dtype(field))
    return types.int64 if field is int else types.float64


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:  # type: ignore[override]
        return _field_type(kind, name)


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, kind: StructType, slots: Any, name: str) -> Any:
    slot = builder.gep(slots, [I64(list(kind.layout.fields).index(name))])
    value = builder.load(builder.bitcast(slot, context.get_value_type(_field_type(kind, name)).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
