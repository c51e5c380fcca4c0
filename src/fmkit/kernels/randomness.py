"""Random numbers as pure functions of a key, so that neither threads nor restarts change them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.special import f32, normal_quantile
from fmkit.kernels.vector import LANES, VECTOR, Vector, broadcast, load, store

u64: Any = np.uint64


def _split_mix(builder: Any, key: Any, counter: Any) -> Any:
    """The `counter`-th output of the SplitMix64 generator that starts at `key`, for scalars or vectors."""
    constant = key.type
    z = builder.add(key, builder.mul(builder.add(counter, constant(1)), constant(0x9E3779B97F4A7C15)))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = builder.mul(builder.xor(z, builder.lshr(z, constant(shift))), constant(factor))
    return z


@intrinsic
def subkey(typing: Any, key: Any, counter: Any) -> Any:
    """64 random bits, which serve as the key of a further stream."""
    return types.int64(types.int64, types.int64), lambda _, builder, sig, args: _split_mix(builder, *args)


@intrinsic
def _top_bits(typing: Any, key: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        keys, counters = (broadcast(builder, arg) for arg in args)
        bits = _split_mix(builder, keys, builder.add(counters, counters.type(list(range(LANES)))))
        top = builder.trunc(builder.lshr(bits, bits.type(41)), ir.VectorType(ir.IntType(32), LANES))
        return builder.sitofp(top, context.get_value_type(VECTOR))

    return VECTOR(types.int64, types.int64), generate


@inline
def uniform(key: int, counter: int) -> float:
    """Uniform on (0, 1), ends excluded."""
    return (f32(np.int32(u64(subkey(key, counter)) >> u64(41))) + f32(0.5)) * f32(2.0**-23)


@inline
def uniforms(key: int, counter: int) -> Vector:
    """A vector of `uniform(key, counter + lane)`."""
    return _top_bits(key, counter) * 2.0**-23 + 2.0**-24


@inline
def normals(key: int, counter: int) -> Vector:
    return normal_quantile(uniforms(key, counter))


@inline
def below(key: int, counter: int, limit: int) -> int:
    """A whole number in [0, limit), for limit < 2^32."""
    return np.uint32(((u64(subkey(key, counter)) >> u64(32)) * u64(limit)) >> u64(32))  # type: ignore[return-value]


@kernel
def shuffle(source: np.ndarray, key: int, shuffled: np.ndarray) -> None:
    """Fisher and Yates's shuffle, inside out."""
    for i in range(len(source)):
        j = below(key, i, i + 1)
        shuffled[i] = shuffled[j]
        shuffled[j] = source[i]


@kernel
def draw_factors(factors: np.ndarray, features: np.ndarray, spread: np.ndarray, key: int) -> None:
    """factors[j, f] ~ N(0, spread[f]²) for the listed features; padding lanes have spread 0."""
    for j in features:
        row_key = subkey(key, j)
        for lane in steps(0, spread.shape[1], LANES):
            store(factors, j, lane, load(spread, 0, lane) * normals(row_key, lane))


def derive_key(seed: int, *path: int) -> int:
    """A kernel's key for one purpose, such as (seed, epoch). It fits an int64, so it compiles as one type."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0]) >> 1
