"""One run: from the flags to a solver, its iterations and the output files."""

import secrets
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np

from fmkit import __version__
from fmkit.cli.libfm.inputs import FAR, Part, read_parts
from fmkit.cli.libfm.main import Flags
from fmkit.cli.libfm.report import Report, write_log
from fmkit.features.memory import require_memory
from fmkit.formats.files import check_output, open_output
from fmkit.formats.text_models import Weights, read_libfm_model, write_libfm_model
from fmkit.kernels.rows import NO_VALUES
from fmkit.kernels.threads import thread_count
from fmkit.model.model import Model, Response
from fmkit.model.parameters import Parameters
from fmkit.model.plain import plain_weights
from fmkit.model.structure import Structure
from fmkit.model.unseen import fill_unseen
from fmkit.solvers import libfm
from fmkit.solvers.folding import fold
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import start_model

_SOLVERS = {"sgd": libfm.LibfmSgd, "sgda": libfm.LibfmSgda, "als": libfm.LibfmAls, "mcmc": libfm.LibfmMcmc}
_DIGITS, _ALL_DIGITS = 6, 17


def run(flags: Flags) -> None:
    classes, method = flags.choice("task", "", "r", "c") == "c", flags.choice("method", "mcmc", *_SOLVERS)
    settings = _settings(flags, method, classes)
    print(f"{'-' * 76}\nfmkit-libfm {__version__}\n{'-' * 76}")
    rescale = settings.bias and settings.linear is True and "load_model" not in flags  # a shift moves w0 and w
    parts = read_parts(flags, ["train", "test", *["validation"] * (method == "sgda")], rescale)
    response, report = (
        _response(flags["train"], parts["train"].y, settings.response, rescale),
        Report(parts, method, classes, settings.threads),
    )
    samples = {name: _sample(part, response) for name, part in parts.items()}
    sample, sweeps = samples["train"], method in ("als", "mcmc")
    bias_penalty, regular = _regular(flags, sample, sweeps)
    settings = replace(settings, bias_penalty=bias_penalty, adapt_on=samples.get("validation"), response=response)
    if not classes:
        settings = replace(settings, bounds=(float(sample.targets.min()), float(sample.targets.max())))
    solver = _solver(flags, method, sample, settings, regular)
    if flags.numbers("verbosity", "0", int, 1)[0]:
        print("\t".join(f"{name}={value}" for name, value in flags.items()))
        print(
            "\n".join(
                f"#attr_in_group[{g}]={size}" for g, size in enumerate(np.bincount(np.array(sample.design.groups)))
            )
        )
    if "rlog" in flags:
        print(f"logging to {flags['rlog']}")
    if not sweeps:
        rate = f"{settings.learning_rate:g}"
        print(f"learnrate={rate}\nlearnrates={rate},{rate},{rate}\n#iterations={settings.passes}")

    def current() -> Model:
        model = solver.current()
        if method == "mcmc":
            fill_unseen(model, np.array(sample.design.groups))
        return model

    columns, rows = list(report.row(solver, solver.current(), (0, 0), 0)), []
    for count in range(1, settings.passes + 1):
        cpu, wall = time.process_time(), time.monotonic()
        solver.run_pass(lambda _: None)
        try:
            rows.append(report.row(solver, current(), (time.process_time() - cpu, time.monotonic() - wall), count))
        except OverflowError:
            raise ValueError(
                f"Training diverged in iteration {count - 1}. Lower -learn_rate, or scale the values."
            ) from None

    model, averaged = solver.current(), method == "mcmc" and settings.passes > 0
    predicted = report.total / settings.passes if averaged else report.predict(model, "test")
    if not sweeps:
        report.line("Final", model, predicted)
    restated = bool(response.shift) or len(parts["train"].scaling.scale) > 0
    digits = _ALL_DIGITS if restated else _DIGITS
    if "out" in flags:
        with open_output(flags["out"]) as stream:
            stream.write("".join(f"{value:.{digits}g}\n" for value in predicted.tolist()).encode())
    if "rlog" in flags:
        write_log(flags["rlog"], columns, rows)
    if "save_model" in flags:
        if averaged:
            print("mcmc averages many models. Saving them folded into one, whose predictions differ slightly.")
            model = solver.finish()[0]
            fill_unseen(model, np.array(sample.design.groups))
            model = fold(model, settings, sample.design if classes else None)
        print(f"Writing FM model to {flags['save_model']}")
        scaling = parts["train"].scaling.resized(len(model.counts))
        model = replace(model, parameters=model.parameters.copy(None, len(model.counts)))
        (bias,), (linear,), ((factors,),) = plain_weights(model, scaling)
        weights = Weights(bias if settings.bias else None, linear if settings.linear else None, factors)
        write_libfm_model(flags["save_model"], weights, digits)


def _settings(flags: Flags, method: str, classes: bool) -> Settings:
    """All that can be checked before any data is read."""
    bias, linear, rank = flags.numbers("dim", "1,1,8", int, 3)
    flags.numbers("cache_size", "0", int, 1)
    if method == "sgda":
        flags.require("validation")
        if "relation" in flags:
            raise ValueError("-relation has no rows for -validation, so sgda cannot use it. Use sgd, als or mcmc.")
    elif "validation" in flags:
        print(f"WARNING: {method} makes no use of -validation.", file=sys.stderr)
    for name in filter(flags.get, ("out", "rlog", "save_model")):
        check_output(flags[name], *map(flags.get, ("train", "test", "validation", "meta")))
    rates = flags.numbers("learn_rate", "0.1", float, 1, 3, low=1e-30) if method.startswith("sgd") else [None]
    if len(set(rates)) > 1:
        raise ValueError(f"-learn_rate {flags['learn_rate']} has different rates. Give one.")
    loss = "squared" if not classes else "logistic" if method.startswith("sgd") else "probit"
    seed = flags.numbers("seed", str(secrets.randbits(31)), int, 1, low=-(2**63))[0] % 2**64
    settings = Settings(
        Structure((rank,)), Response(loss), seed, thread_count(None), rates[0], solver=method, shuffle=False
    )
    return replace(settings, passes=flags.numbers("iter", "100", int, 1)[0], bias=bool(bias), linear=bool(linear))


def _response(path: str, y: np.ndarray, response: Response, rescale: bool) -> Response:
    """Only a target that libFM's method cannot learn is standardised."""
    if response.loss != "squared":
        if y.min() < y.max() and (y.min() > 0 or y.max() <= 0):
            raise ValueError(f"{path}: all its labels are on one side of 0, so one class. Make them 0 and 1.")
        if len(np.unique(y)) > 2:
            print("WARNING: labels above 0 are one class, and all others the second.", file=sys.stderr)
        return response
    mean, std = float(y.mean(dtype=float)), float(y.std(dtype=float))
    return Response.standardising(mean, std) if rescale and (std > FAR or abs(mean) > FAR * std > 0) else response


def _sample(part: Part, response: Response) -> Sample:
    targets = (part.y - response.shift) / response.scale if response.loss == "squared" else part.y > 0
    return Sample(part.design, part.design.all_rows(), targets.astype(np.float32), NO_VALUES)


def _regular(flags: Flags, sample: Sample, by_group: bool) -> tuple[float, np.ndarray]:
    count = int(np.array(sample.design.groups).max()) + 1
    values = flags.numbers("regular", "0", float, 1, 3, 1 + 2 * count if by_group else 3)
    values = values * 3 if len(values) == 1 else values
    return values[0], np.broadcast_to(np.reshape(values[1:], (2, -1)).T, (count, 2))


def _solver(flags: Flags, method: str, sample: Sample, settings: Settings, regular: np.ndarray) -> Any:
    structure, census, width = settings.structure, sample.census(), sample.design.n_features
    one = 4.0 * width * (structure.ranks[0] + 17)
    require_memory(
        3 * one + 4.0 * structure.ranks[0] ** 2,
        f"A model of {width:,} features at rank {structure.rank}",
        "Lower -dim.",
    )
    spread = flags.numbers("init_stdev", "0.1", float, 1)[0] * census.mean_square_norm**0.25
    budget = max(settings.draw_budget * ("save_model" in flags), Parameters.size(structure, 1, width))
    settings = replace(settings, recipe=settings.recipe._replace(spread=spread), draw_budget=budget)
    model = (
        _load(flags["load_model"], settings, width)
        if "load_model" in flags
        else start_model(settings, census, None, None)
    )
    return _SOLVERS[method](sample, settings, model, regular)


def _load(path: str, settings: Settings, width: int) -> Model:
    """A model with fewer features than the data gets new ones. One with more would lose them when saved."""
    bias, linear, factors = read_libfm_model(path)
    found = f"{int(bias is not None)},{int(linear is not None)},{factors.shape[1]}"
    if found != f"{int(settings.bias)},{int(settings.linear is True)},{settings.structure.rank}":
        raise ValueError(f"{path} is a model for -dim {found}. Pass that.")
    if len(factors) > width:
        raise ValueError(
            f"{path} has {len(factors):,} features, but the data only {width:,}. Pass the training data too."
        )
    parameters = Parameters.zeros(settings.structure, 1, len(factors))
    parameters.assign(
        {"bias": np.array(bias or 0), "linear": np.array(0) if linear is None else linear, "factors": factors}
    )
    return Model(parameters.copy(None, width), settings.response, (np.arange(width) < len(factors)).astype(np.uint32))
