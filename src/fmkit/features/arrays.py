"""The encoder for the paper's X: a matrix whose columns are the features."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fmkit.features.design import Design
from fmkit.features.drift import Drift, follow
from fmkit.features.matrix import Matrix
from fmkit.features.memory import require_memory
from fmkit.features.relational import check_parts
from fmkit.features.scaling import UNSCALED, Scaling


@dataclass(frozen=True)
class ArrayEncoder:
    n_features: int
    scaling: Scaling
    groups: np.ndarray | None
    spare: int = field(default=0, kw_only=True)  # of the features, for the larger indices that a stream may bring

    library = "polars"  # of the frames that describe the model

    @classmethod
    def fit(cls, X: Any, groups: Any = None, shift_freely: bool = True) -> tuple["ArrayEncoder", Design]:
        parts, indexes = check_parts(X)
        shape = (parts[0].height, sum(part.width for part in parts))
        if 0 in shape:
            what = "feature(s)" if shape[0] else "sample(s)"
            raise ValueError(f"Found array with 0 {what} (shape={shape}) while a minimum of 1 is required.")
        require_memory(
            64.0 * shape[1], f"X with {shape[1]:,} columns", "Number the columns in use from 0, without gaps."
        )
        uses = [
            np.ones(shape[0]),
            *(np.bincount(i, minlength=b.height) for b, i in zip(parts[1:], indexes, strict=True)),
        ]
        scalings = [Scaling.fit(part, used, shift_freely) for part, used in zip(parts, uses, strict=True)]
        scaling = UNSCALED
        if any(each is not UNSCALED for each in scalings):
            columns = [each.columns(part.width) for each, part in zip(scalings, parts, strict=True)]
            scaling = Scaling(*map(np.concatenate, zip(*columns, strict=True)))
        encoder = cls(shape[1], scaling, _check_groups(groups, parts))
        return encoder, encoder._design(parts, indexes)

    def design(self, X: Any, name: str = "X", threads: int = 1) -> Design:
        return self._design(*self._checked(X, name))

    def following(self, X: Any, *history: Any) -> tuple["ArrayEncoder", Design, Drift | None]:
        """With a scaling that suits X and the rows before it, whose `history` is as `follow` takes it."""
        parts, indexes = self._checked(X, "X")
        drift = follow(self.scaling, parts[0], *history)
        encoder = replace(self, scaling=drift.scaling)
        return encoder, encoder._design(parts, indexes), drift

    def resized(self, width: int, spare: int) -> "ArrayEncoder":
        size, groups = width + spare, self.groups
        if groups is not None:
            groups = np.pad(groups[:width], (0, size - len(groups[:width])))
        return ArrayEncoder(size, self.scaling.between(0, width).resized(size), groups, spare=spare)

    def trimmed(self) -> "ArrayEncoder":
        return self.resized(self.n_features - self.spare, 0) if self.spare else self

    def spans(self) -> dict[Any, tuple[int, int]]:
        return {"columns": (0, self.n_features - self.spare)}

    def _checked(self, X: Any, name: str) -> tuple[list[Matrix], list[np.ndarray]]:
        parts, indexes = check_parts(X, name)
        if (width := sum(part.width for part in parts)) != self.n_features:
            raise ValueError(
                f"{name} has {width} features, but fmkit is expecting {self.n_features} features as input. Build it "
                f"with the columns used in fit; read_libsvm(path, n_features={self.n_features}) does that for a file."
            )
        return parts, indexes

    def _design(self, parts: list[Matrix], indexes: list[np.ndarray]) -> Design:
        scaled, start = [], 0
        for part in parts:
            scaled.append((self.scaling.between(start, start + part.width) if indexes else self.scaling).apply(part))
            start += part.width
        return Design.assemble(scaled, indexes, self.groups)

    def terms(self) -> tuple[list[str], np.ndarray]:
        """The names of the groups, or else of the columns, and each feature's number among them."""
        if self.groups is None:
            return [f"x{j}" for j in range(self.n_features)], np.arange(self.n_features)
        return [f"group {number}" for number in range(self.groups.max() + 1)], self.groups

    def state(self) -> dict[str, Any]:
        shift, scale = self.scaling.shift, self.scaling.scale
        return {"kind": "array", "n_features": self.n_features, "shift": shift, "scale": scale, "groups": self.groups}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ArrayEncoder":
        width, shift, scale, groups = int(state["n_features"]), state["shift"], state["scale"], state["groups"]
        if shift.shape != scale.shape or shift.shape not in ((0,), (width,)):
            raise ValueError("the column scaling does not match the number of features")
        return cls(width, Scaling(shift, scale), None if groups is None else number_groups(groups, width))


def _check_groups(groups: Any, parts: list[Matrix]) -> np.ndarray | None:
    widths = [part.width for part in parts]
    if groups is None:
        if len(parts) == 1:
            return None
        groups = np.repeat(np.arange(len(parts)), widths)
    return number_groups(groups, sum(widths))


def number_groups(groups: Any, width: int) -> np.ndarray:
    """Any labels, one per column, as 0, 1, … in their sorted order."""
    groups = np.asarray(groups)
    if groups.shape != (width,):
        raise ValueError(
            f"groups has shape {groups.shape}, but it needs a group number for each of X's {width} columns. "
            "From the groups' sizes: np.repeat(np.arange(len(sizes)), sizes)."
        )
    return np.unique(groups, return_inverse=True)[1].astype(np.int32)
