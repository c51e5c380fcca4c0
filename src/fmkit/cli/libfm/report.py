"""libFM's measures: its lines on standard output, and the rows of -rlog."""

from typing import Any

import numpy as np

from fmkit.cli.libfm.inputs import Part
from fmkit.formats.files import open_output
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model

_BURN_IN = 5  # of the columns that end in _but5


class Report:
    """A prediction is clipped to the training targets' range, or is a probability."""

    def __init__(self, parts: dict[str, Part], method: str, classes: bool, threads: int) -> None:
        self.parts, self.method, self.classes, self.threads = parts, method, classes, threads
        self.low, self.high = float(parts["train"].y.min()), float(parts["train"].y.max())
        self.total = self.late_total = np.zeros(len(parts["test"].y))

    def predict(self, model: Model, name: str) -> np.ndarray:
        expected = model.expect(self.parts[name].design, self.threads)[0]
        return expected if self.classes else expected.clip(self.low, self.high, out=expected)

    def quality(self, predicted: np.ndarray, name: str) -> float:
        """Accuracy or RMSE."""
        y = self.parts[name].y
        if self.classes:
            return float(np.mean((predicted >= 0.5) == (y > 0)))
        return float(np.sqrt(np.einsum("i,i->", *2 * [predicted - y]) / len(y)))

    def _log_loss(self, predicted: np.ndarray) -> float:
        chances = np.where(self.parts["test"].y > 0, predicted, 1 - predicted)
        return float(-np.log10(chances.clip(0.01, 0.99)).mean())

    def line(self, start: str, model: Model, test: np.ndarray) -> float:
        """Print a line, and return its training figure."""
        train = self.quality(self.predict(model, "train"), "train")
        likelihood = f"\tTest(ll)={self._log_loss(test):g}" if self.classes and self.method in ("als", "mcmc") else ""
        print(f"{start}\tTrain={train:g}\tTest={self.quality(test, 'test'):g}{likelihood}", flush=True)
        return train

    def row(self, solver: Any, model: Model, seconds: tuple[float, float], count: int) -> dict[str, float]:
        """The row of -rlog after `count` iterations, which is printed too. With none, only its columns matter."""
        now, sweeps = self.predict(model, "test"), self.method in ("als", "mcmc")
        if count:
            self.total, self.late_total = self.total + now, self.late_total + now * (count > _BURN_IN)
        test = self.total / max(1, count) if sweeps else now
        train = self.line(f"#Iter={count - 1:3}", model, test) if count else np.nan
        row = {"accuracy" if self.classes else "rmse": self.quality(test, "test")}
        row |= {} if self.classes else {"mae": float(np.abs(test - self.parts["test"].y).mean())}
        cpu, wall = seconds
        times = (np.nan, cpu, cpu, int(wall)) if sweeps else (np.nan, cpu, np.nan, np.nan)
        row |= dict(zip(("time_pred", "time_learn", "time_learn2", "time_learn4"), times, strict=True))
        if sweeps:
            return row | self._sweep_columns(solver, model, now, test, count)
        row["rmse_train"] = train
        if self.method == "sgda":
            row |= {"rmse_val": self.quality(self.predict(model, "validation"), "validation")}
            for f, variance in enumerate(solver.variances.tolist(), -1):
                row |= {"wmean": 0.0, "wvar": variance} if f < 0 else {f"vmean{f}": 0.0, f"vvar{f}": variance}
            row |= _by_group(model, {"reg{}": solver.penalties[0]})
        return row

    def _sweep_columns(
        self, solver: Any, model: Model, now: np.ndarray, mean: np.ndarray, count: int
    ) -> dict[str, float]:
        row = {"alpha": getattr(solver, "noise_precision", 1.0)}
        measures = {"acc" if self.classes else "rmse": lambda each: self.quality(each, "test")}
        for name, measure in (measures | ({"ll": self._log_loss} if self.classes else {})).items():
            late = measure(self.late_total / (count - _BURN_IN)) if count > _BURN_IN else np.nan
            row |= {f"{name}_mcmc_this": measure(now), f"{name}_mcmc_all": measure(mean), f"{name}_mcmc_all_but5": late}
        sampled = self.method == "mcmc"
        means, precisions = (
            (solver.means[0], solver.precisions[0]) if sampled else (solver.prior.mean, solver.prior.precision)
        )
        return row | _by_group(model, {"{}mu": means, "{}lambda": precisions})


def _by_group(model: Model, tables: dict[str, np.ndarray]) -> dict[str, float]:
    """For each group, each table's value for w, and then for each factor."""
    places = [("w", "", -LANES), *(("v", f",{f}", f) for f in range(model.parameters.structure.rank))]
    return {
        f"{name.format(letter)}[{group}{suffix}]": float(table[group, column])
        for group in range(len(next(iter(tables.values()))))
        for letter, suffix, column in places
        for name, table in tables.items()
    }


def write_log(path: str, columns: list[str], rows: list[dict[str, float]]) -> None:
    lines = ["\t".join(columns), *("\t".join(f"{value:g}" for value in row.values()) for row in rows)]
    with open_output(path) as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode())
