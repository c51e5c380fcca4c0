"""The data that the flags name, as designs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fmkit.cli.libfm.main import Flags
from fmkit.features.design import Design
from fmkit.features.matrix import Matrix, check_matrix
from fmkit.features.memory import require_memory
from fmkit.features.scaling import UNSCALED, Scaling
from fmkit.formats.libfm_binary import read_matrix, read_numbers, read_vector
from fmkit.formats.libsvm import read_libsvm

FAR = 1000  # a size, or a distance from 0 in standard deviations, at which libFM's method breaks down
_MOST_GROUPS = 1_000_000
_BINARY_NAMES = ((".target", ".data", ".datat"), (".y", ".x", ".xt"))


class Part(NamedTuple):
    design: Design
    y: np.ndarray
    scaling: Scaling  # of the main table


def read_text(path: str) -> tuple[Any, np.ndarray]:
    X, y = read_libsvm(path)
    if y is None or y.dtype.kind != "f" or max(np.abs(y).max(), np.abs(X.data).max(initial=0)) > 3e38:
        raise ValueError(f"{path}: each line must start with a number, its target, and all numbers must fit float32.")
    return X, y


def _read_binary(stem: str, plain: str, transposed: str) -> tuple[str, Any]:
    """The file's name and its matrix, with a row for each case."""
    if Path(stem + plain).exists() and not Path(stem + transposed).exists():
        return stem + plain, read_matrix(stem + plain)
    return stem + transposed, read_matrix(stem + transposed).T


def _read_cases(name: str, stem: str) -> tuple[Any, np.ndarray]:
    print(f"Loading {name}...{' ' * (name == 'test')}\t")
    for targets, plain, transposed in _BINARY_NAMES:
        if Path(stem + targets).exists() and any(Path(stem + each).exists() for each in (plain, transposed)):
            (path, X), y = _read_binary(stem, plain, transposed), read_vector(stem + targets, "<f4")
            if X.shape[0] != len(y) or len(y) == 0:
                raise ValueError(
                    f"{path} has {X.shape[0]:,} cases and {stem + targets} has {len(y):,}. Convert them again."
                )
            X = X.tocsr()
            break
    else:
        X, y = read_text(stem)
    require_memory(100.0 * X.shape[1], f"{stem}, with {X.shape[1]:,} features,", "Number them from 0, without gaps.")
    print(
        f"num_rows={len(y)}\tnum_values={X.nnz}\tnum_features={X.shape[1]}\tmin_target={y.min():g}\tmax_target={y.max():g}"
    )
    return X, y


def _extreme_scaling(main: Matrix) -> Scaling:
    """All other columns stay as libFM has them."""
    shift, scale = Scaling.fit(main, np.ones(main.height)).columns(main.width)
    far = (scale > FAR) | (np.abs(shift) > FAR * scale)
    return Scaling(shift * far, np.where(far, scale, 1)) if far.any() else UNSCALED


def read_parts(flags: Flags, names: list[str], rescale: bool) -> dict[str, Part]:
    """The main tables share one width. Blocks follow them, in features and in groups."""
    cases = {name: _read_cases(name, flags[name]) for name in names}
    width, stems = max(X.shape[1] for X, _ in cases.values()), flags.listed("relation")
    print(f"#relations: {len(stems)}")
    blocks = []
    for stem in stems:
        path, block = _read_binary(stem, ".x", ".xt")
        require_memory(100.0 * sum(block.shape), f"{path}, of shape {block.shape},", "Check its header.")
        blocks.append(check_matrix(block, path))
        print(f"num_cases={block.shape[0]}\tnum_values={block.nnz}\tnum_features={block.shape[1]}")

    print("Loading meta data...\t")
    files = [flags.get("meta"), *(f"{stem}.groups" if Path(f"{stem}.groups").exists() else None for stem in stems)]
    groups, first = [], 0
    for file, count in zip(files, [width, *(block.width for block in blocks)], strict=True):
        own = read_numbers(file, count, _MOST_GROUPS, "features", spare=True) if file else np.zeros(count, int)
        groups.append(first + own)
        first += own.max(initial=0) + 1

    parts, scaling = {}, UNSCALED
    for name, (X, y) in cases.items():
        X.resize(len(y), width)
        indexes = [
            read_numbers(f"{s}.{name}", len(y), block.height, "cases") for s, block in zip(stems, blocks, strict=True)
        ]
        main = check_matrix(X, flags[name])
        scaling = _extreme_scaling(main) if name == "train" and rescale else scaling
        design = Design.assemble([scaling.apply(main), *blocks], indexes, np.concatenate(groups).astype(np.int32))
        parts[name] = Part(design, y, scaling)
    if parts["train"].design.n_features == 0:
        raise ValueError(f"{flags['train']} has no features. Add some, or a -relation.")
    return parts
