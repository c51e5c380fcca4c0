"""Float32 elementary and normal-distribution functions, each for vectors and scalars alike."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fmkit.kernels.compilation import inline
from fmkit.kernels.vector import LANES, VECTOR, broadcast, call_llvm, lanewise

f32: Any = np.float32


def _integers(value: Any) -> Any:
    """The 32-bit integer type of the same shape as `value`."""
    return ir.VectorType(ir.IntType(32), LANES) if isinstance(value.type, ir.VectorType) else ir.IntType(32)


@lanewise
def if_less(builder: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    """`yes if left < right else no`, without a branch."""
    return builder.select(builder.fcmp_ordered("<", left, right), yes, no)


@lanewise
def magnitude(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "fabs", x)


@lanewise
def sqrt(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "sqrt", x)


@lanewise
def rsqrt(builder: Any, x: Any) -> Any:
    """1/√x for positive, finite x, by the processor's estimate and one Newton step."""
    return builder.fdiv(x.type(1.0), call_llvm(builder, "sqrt", x, "fast"), flags=["fast"])


@lanewise
def _power_of_two(builder: Any, shifted: Any) -> Any:
    """2^n, given n + 1.5·2^23, whose low bits hold n."""
    whole = _integers(shifted)
    return builder.bitcast(
        builder.shl(builder.add(builder.bitcast(shifted, whole), whole(127)), whole(23)), shifted.type
    )


@lanewise
def _exponent(builder: Any, x: Any) -> Any:
    """The n for which x/2^n lies within a factor √2 of 1."""
    whole = _integers(x)
    return builder.sitofp(builder.ashr(builder.sub(builder.bitcast(x, whole), whole(0x3F3504F3)), whole(23)), x.type)


@intrinsic
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Σ_k coefficients[k]·x^k, unrolled."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        total = None
        for k in reversed(range(len(coefficients))):
            term = builder.fptrunc(builder.extract_value(args[1], k), ir.FloatType())
            term = broadcast(builder, term) if x == VECTOR else term
            total = (
                builder.fadd(builder.fmul(total, args[0], flags=["contract"]), term, flags=["contract"])
                if total
                else term
            )
        return total

    return x(x, coefficients), generate


@inline
def clip(x: Any, low: Any, high: Any) -> Any:
    """x limited to [low, high]; NaN stays NaN."""
    return if_less(x, low, low, if_less(high, x, high, x))


@inline
def exp(x: Any) -> Any:
    """e^x = 2^n·e^r with |r| ≤ ln(2)/2; x is limited to ±87."""
    x = clip(x, -87.0, 87.0)
    shifted = x * f32(1.4426950408889634) + f32(12582912.0)  # adding 1.5·2^23 rounds to a whole number
    n = shifted - f32(12582912.0)
    r = x - n * f32(0.693359375) + n * f32(2.12194440e-4)
    return _polynomial(r, (1.0, 1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720)) * _power_of_two(shifted)


@inline
def log(x: Any) -> Any:
    """ln x = n·ln 2 + 2·artanh((m − 1)/(m + 1)) for x = 2^n·m between 1e-37 and 1e37."""
    n = _exponent(x)
    m = x * _power_of_two(f32(12582912.0) - n)
    t = (m - f32(1)) / (m + f32(1))
    return n * f32(0.6931471805599453) + t * _polynomial(t * t, (2.0, 2 / 3, 2 / 5, 2 / 7, 2 / 9))


@inline
def sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + exp(f32(0) - x))


@inline
def normal_density(x: Any) -> Any:
    return f32(0.3989422804014327) * exp(f32(-0.5) * x * x)


@inline
def normal_cdf(x: Any) -> Any:
    """Φ(x), accurate relative to its size down to x = −12, from a Chebyshev fit of erfc."""
    z = magnitude(x) * f32(0.7071067811865476)
    t = f32(1) / (f32(1) + f32(0.5) * z)
    fit = (-1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
           0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277)  # fmt: skip
    tail = f32(0.5) * t * exp(_polynomial(t, fit) - z * z)
    return if_less(x, 0.0, tail, f32(1) - tail)


@inline
def normal_quantile(p: Any) -> Any:
    """Φ⁻¹(p), by the three rational functions of Wichura's algorithm AS 241."""
    q = p - f32(0.5)
    c = f32(0.180625) - q * q
    r = sqrt(f32(0) - log(clip(if_less(q, 0.0, p, f32(1) - p), 1e-37, 0.5)))
    near, far = r - f32(1.6), r - f32(5)
    near_top = _polynomial(near, (1.4234372777, 2.7568153900, 1.3067284816, 0.17023821103))
    near_bottom = _polynomial(near, (1.0, 0.73700164250, 0.12021132975))
    far_top = _polynomial(far, (6.6579051150, 3.0812263860, 0.42868294337, 0.017337203997))
    far_bottom = _polynomial(far, (1.0, 0.24197894225, 0.012258202635))
    tail_top = if_less(far, 0.0, near_top, far_top) * if_less(q, 0.0, -1.0, 1.0)
    top = q * _polynomial(c, (3.3871327179, 50.434271938, 159.29113202, 59.109374720))
    bottom = _polynomial(c, (1.0, 17.895169469, 78.757757664, 67.187563600))
    return if_less(c, 0.0, tail_top, top) / if_less(c, 0.0, if_less(far, 0.0, near_bottom, far_bottom), bottom)
