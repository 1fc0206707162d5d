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
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from kmbackend.backends.cpu.runtime.internals import ARRAY_DATA, BYTES_DATA
from kmbackend.backends.cpu.runtime.jit import intrinsic

# Each may also be None, for which `given` is false.
Bytes: TypeAlias = Annotated[Any, np.dtype(np.uint8)]
Ints: TypeAlias = Annotated[Any, np.dtype(np.int32)]
Longs: TypeAlias = Annotated[Any, np.dtype(np.int64)]
Floats: TypeAlias = Annotated[Any, np.dtype(np.float32)]
Doubles: TypeAlias = Annotated[Any, np.dtype(np.float64)]

NO_MEMORY = "a kernel could not get its working memory"
LINE = 64  # bytes in a cache line
# Indexed by `id(array) // 8`. Reading the pointer there is several times quicker than `.ctypes.data`.
_DATA_POINTERS = ctypes.cast(ARRAY_DATA, ctypes.POINTER(ctypes.c_int64))
_BYTE = ir.IntType(8)
_LONG = ir.IntType(64)


class StructType(types.Type):
    def __init__(self, layout: type["Struct"]):
        self.layout = layout
        super().__init__(f"Struct({layout.__module__}.{layout.__name__})")


class Struct:
    """Subclasses declare fields by annotation. An instance is fixed once made, and keeps its arrays alive.

    It also keeps whatever it is given as `kept`.
    """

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
            (*field, place) for place, field in enumerate(cls.fields.items()) if isinstance(field[1], np.dtype)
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
        values["_slots"] = self._format.pack(*slots)
        self.__dict__ = values

    @property
    def address(self) -> int:
        """What a kernel is given."""
        return id(vars(self)["_slots"]) + BYTES_DATA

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
        super().__init__(manager, kind, _LONG.as_pointer())


@unbox(StructType)
def _unbox(kind: StructType, instance: Any, c: Any) -> NativeValue:
    slots = c.pyapi.object_getattr_string(instance, "_slots")
    pointer = c.builder.bitcast(c.pyapi.bytes_as_string(slots), _LONG.as_pointer())
    c.pyapi.decref(slots)
    return NativeValue(pointer)


def _field_type(kind: StructType, name: str) -> Any:
    field = kind.layout.fields[name]
    return types.int64 if field is int else types.float64 if field is float else types.CPointer(from_dtype(field))


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:  # type: ignore[override]
        return _field_type(kind, name)


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, kind: StructType, slots: Any, name: str) -> Any:
    slot = builder.gep(slots, [_LONG(list(kind.layout.fields).index(name))])
    value = builder.load(builder.bitcast(slot, context.get_value_type(_field_type(kind, name)).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@intrinsic
def given(_: Any, pointer: Any) -> Any:
    """Whether an array field was not None."""
    return types.boolean(pointer), lambda context, builder, signature, args: cgutils.is_not_null(builder, args[0])


@intrinsic
def data_of(_: Any, array: Any, dtype: Any) -> Any:
    """The data of the NumPy array with this `id`."""
    result = types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.add(args[0], _LONG(ARRAY_DATA))
        return builder.load(builder.inttoptr(place, context.get_value_type(result).as_pointer()))

    return result(types.int64, dtype), build


@intrinsic
def nothing(_: Any, pointer: Any) -> Any:
    """A pointer of the same type that is not `given`."""
    return pointer(pointer), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def at(_: Any, pointer: Any, index: Any) -> Any:
    """A pointer to `pointer[index]`."""
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], args[1:])


@intrinsic
def distance(_: Any, base: Any, pointer: Any) -> Any:
    """The index that `at` needs to get from `base` to `pointer`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (builder.ptrtoint(arg, _LONG) for arg in args)
        return builder.sdiv(builder.sub(second, first), _LONG(base.dtype.bitwidth // 8))

    return types.int64(base, pointer), build


@intrinsic
def view(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same memory as another type."""
    result = types.CPointer(dtype.dtype)
    return result(pointer, dtype), lambda context, builder, signature, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


def _libc(builder: Any, name: str, returns: Any, argument: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [argument])


@intrinsic
def allocate(_: Any, count: Any, dtype: Any) -> Any:
    """Uninitialised working memory that starts on a cache line, with a spare line at its end. `release` frees it.

    If there is none, the kernel ends there with a MemoryError, and what it holds is not freed. So a
    kernel takes memory that grows with the rows in one piece.
    """
    result = types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.add(builder.mul(args[0], _LONG(dtype.dtype.bitwidth // 8)), _LONG(2 * LINE))
        block = _libc(builder, "malloc", _BYTE.as_pointer(), size)
        with builder.if_then(cgutils.is_null(builder, block), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, (NO_MEMORY,))
        skip = builder.sub(_LONG(LINE), builder.and_(builder.ptrtoint(block, _LONG), _LONG(LINE - 1)))
        first = builder.gep(block, [skip])
        builder.store(builder.trunc(skip, _BYTE), builder.gep(first, [_LONG(-1)]))
        return builder.bitcast(first, context.get_value_type(result))

    return result(types.int64, dtype), build


@intrinsic
def release(_: Any, pointer: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(args[0], _BYTE.as_pointer())
        skip = builder.zext(builder.load(builder.gep(first, [_LONG(-1)])), _LONG)
        _libc(builder, "free", ir.VoidType(), builder.gep(first, [builder.neg(skip)]))

    return types.void(pointer), build
