"""A loop for the few vectors of a rank or the few non-zeros of a row.

LLVM unrolls a `range` loop many times and guards each index against being negative. For loops this short
that doubles both the run time and the compile time. `range` remains right for long loops that should vectorise.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _StepsType(types.SimpleIteratorType):
    pass


_steps = _StepsType("steps", types.intp)


@register_model(_StepsType)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        members = [("position", types.EphemeralPointer(types.intp)), ("stop", types.intp), ("step", types.intp)]
        super().__init__(manager, numba_type, members)


@intrinsic
def steps(typing: Any, start: Any, stop: Any, step: Any = 1) -> Any:
    """range(start, stop, step) for start ≥ 0 and step > 0, compiled as written."""
    stepped = isinstance(step, types.Integer)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        state = context.make_helper(builder, _steps)
        state.position, state.stop = cgutils.alloca_once_value(builder, args[0]), args[1]
        state.step = args[2] if stepped else args[0].type(1)
        return state._getvalue()

    return _steps(types.intp, types.intp, types.intp if stepped else types.Omitted(1)), generate


@lower_builtin("iternext", _StepsType)
@iternext_impl(RefType.UNTRACKED)
def _next_step(context: Any, builder: Any, sig: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, _steps, args[0])
    position = builder.load(state.position)
    builder.assume(builder.icmp_signed(">=", position, position.type(0)))
    # LLVM does not unroll a loop that holds inline assembly, even none.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    result.set_valid(builder.icmp_signed("<", position, state.stop))
    result.yield_(position)
    builder.store(builder.add(position, state.step, flags=["nsw"]), state.position)
