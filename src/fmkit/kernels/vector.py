"""A vector of 16 float32 lanes for kernels. LLVM lowers it to AVX-512, AVX2 or NEON.

Vectors support + - * / with each other and with scalars. They are read from and written to the rows of
C-contiguous 2-D float32 arrays. `load_like`, `store` and special.py take scalars too, so one formula serves both.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES, QUAD = 16, 4
Vector: TypeAlias = Any

_I32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


VECTOR = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def broadcast(builder: Any, scalar: Any) -> Any:
    return _shuffle(
        builder, builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0)), [0] * LANES
    )


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == VECTOR else broadcast(builder, context.cast(builder, value, kind, types.float32))


def lanewise(formula: Callable[..., Any]) -> Any:
    """Turn `formula(builder, *values)`, which emits LLVM code, into a function of vectors or of float32 scalars."""

    def typing(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            pairs = zip(args, kinds, strict=True)
            if VECTOR in kinds:
                return formula(builder, *(_as_vector(context, builder, *pair) for pair in pairs))
            return formula(builder, *(context.cast(builder, *pair, types.float32) for pair in pairs))

        return (VECTOR if VECTOR in kinds else types.float32)(*kinds), generate

    # Numba wants named parameters.
    by_count = {
        1: lambda _, a: typing(_, a),
        2: lambda _, a, b: typing(_, a, b),
        4: lambda _, a, b, c, d: typing(_, a, b, c, d),
    }
    return intrinsic(by_count[formula.__code__.co_argcount - 1])


def call_llvm(builder: Any, name: str, value: Any, *flags: str) -> Any:
    kind = value.type
    suffix = f"v{LANES}f32" if kind == _LLVM_VECTOR else "f32"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), f"llvm.{name}.{suffix}")
    return builder.call(function, [value], fastmath=flags)


def _define_operator(instruction: str, *functions: Callable[..., Any]) -> None:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        left, right = (_as_vector(context, builder, *pair) for pair in zip(args, sig.args, strict=True))
        return getattr(builder, instruction)(left, right, flags=["contract"])

    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            if VECTOR in args and all(isinstance(arg, _VectorType | types.Number) for arg in args):
                return signature(VECTOR, *args)

    for function in functions:
        infer_global(function)(type("VectorOperator", (Typing,), {"key": function}))
        for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *operands)(lower)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


def address(context: Any, builder: Any, kinds: Any, values: Any, lanes: int = 0) -> Any:
    """The pointer to array[i, ...], with no test for negative indices. NUMBA_BOUNDSCHECK covers `lanes` items."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [context.cast(builder, value, kind, types.intp) for value, kind in zip(values[1:], kinds[1:], strict=True)]
    if numba.config.BOUNDSCHECK and lanes:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(lanes - 1))]
        for position, size in zip(index + last, 2 * cgutils.unpack_tuple(builder, array.shape), strict=True):
            with builder.if_then(builder.icmp_unsigned(">=", position, size), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("vector access out of bounds",))
    return cgutils.get_item_pointer(context, builder, kinds[0], array, index)


def _cell(context: Any, builder: Any, kinds: Any, values: Any, item: Any) -> Any:
    assert kinds[0].dtype == types.float32 and kinds[0].layout == "C"
    pointer = address(context, builder, kinds, values, LANES if item == VECTOR else 1)
    return builder.bitcast(pointer, context.get_value_type(item).as_pointer())


@intrinsic
def load(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """table[row, column : column + 16]"""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(_cell(context, builder, sig.args, args, VECTOR), align=4)

    return VECTOR(table, row, column), generate


@intrinsic
def load_like(typing: Any, example: Any, table: Any, row: Any, column: Any) -> Any:
    """A vector or a scalar from table[row, column], whichever `example` is."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(_cell(context, builder, sig.args[1:], args[1:], example), align=4)

    return example(example, table, row, column), generate


@intrinsic
def store(typing: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    """Write a vector or a float32 at table[row, column]."""
    item = VECTOR if value == VECTOR else types.float32

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.store(args[3], _cell(context, builder, sig.args[:3], args[:3], item), align=4)

    return types.void(table, row, column, item), generate


@intrinsic
def transpose_quads(typing: Any, vectors: Any) -> Any:
    """Four vectors as a 4 × 4 matrix of groups of four lanes, transposed."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def pick(left: Any, right: Any, odd: int) -> Any:
            lanes = [QUAD * quad + lane for quad in range(odd, 2 * QUAD, 2) for lane in range(QUAD)]
            return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, LANES), lanes))

        rows = cgutils.unpack_tuple(builder, args[0])
        for _ in range(2):
            rows = [pick(rows[first], rows[first + 1], odd) for odd in (0, 1) for first in (0, 2)]
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), generate


@intrinsic
def copy_lanes(typing: Any, source: Any, start: Any, count: Any, target: Any, position: Any) -> Any:
    """Copy up to 16 four-byte items between 1-D arrays. Reads only `count` items, and writes zeros after them."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        items = ir.VectorType(_I32, LANES)
        origin = builder.bitcast(address(context, builder, sig.args[:2], args[:2]), items.as_pointer())
        wanted = broadcast(builder, builder.trunc(args[2], _I32))
        mask = builder.icmp_signed("<", items(list(range(LANES))), wanted)
        kind = ir.FunctionType(items, [origin.type, _I32, mask.type, items])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{LANES}i32.p0")
        destination = builder.bitcast(address(context, builder, sig.args[3:], args[3:], LANES), origin.type)
        builder.store(builder.call(function, [origin, _I32(4), mask, items(0)]), destination, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return VECTOR(value), lambda context, builder, sig, args: _as_vector(context, builder, args[0], value)


@intrinsic
def lane_sum(typing: Any, value: Any) -> Any:
    """The sum of the lanes, in an order that is the same on every processor."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        total, half = args[0], LANES // 2
        while half:
            low, high = (_shuffle(builder, total, list(range(start, start + half))) for start in (0, half))
            total, half = builder.fadd(low, high), half // 2
        return builder.extract_element(total, _I32(0))

    return types.float32(VECTOR), generate


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start fetching the cache line of array.flat[position]. Any position is safe: a prefetch never faults."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), generate
