"""A plain FM as an ONNX graph over padded `indices` and `values`. docs/serving.md describes it."""

from typing import Any

import numpy as np

from fmkit import __version__
from fmkit.extras import require
from fmkit.model.model import Model
from fmkit.model.plain import PlainWeights
from fmkit.model.structure import FIELD_AWARE, TWO_SIDED

_OPSET, _IR_VERSION, _MOST_BYTES = 18, 8, 2**31 - 2**20  # onnxruntime refuses onnx's newest opset


class _Graph:
    def __init__(self, dtype: type) -> None:
        self.onnx, self.dtype = require("onnx", "onnx"), dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.size = 0

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant: whole numbers as int64, others as `dtype`."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind in "iu" else self.dtype)
        self.size += array.nbytes
        if self.size > _MOST_BYTES:
            raise ValueError("An ONNX file holds at most 2 GB, and this model is larger. Fold it to a lower rank.")
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def type_of(self, dtype: type) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def cast(self, value: str, dtype: type | None = None, name: str = "") -> str:
        return self("Cast", value, to=self.type_of(dtype or self.dtype), name=name)

    def total(self, value: str, *axes: int) -> str:
        return self("ReduceSum", value, list(axes), keepdims=0)

    def cdf(self, value: str) -> str:
        """Φ. Runtimes have erf for float32 alone."""
        return self(
            "Mul", self("Add", self.cast(self("Erf", self.cast(self("Mul", value, 0.5**0.5), np.float32))), 1.0), 0.5
        )


def onnx_model(model: Model, weights: PlainWeights, precise: bool, double_input: bool, norm_power: float | None) -> Any:
    """`precise` computes in float64. With `norm_power`, rows are normalised as by xLearn."""
    g, (outputs, width) = _Graph(np.float64 if precise else np.float32), weights.coef.shape
    values = g.cast("values")
    known = g("And", g("Less", "indices", width), g("GreaterOrEqual", "indices", 0))
    indices, x = g("Where", known, "indices", 0), g("Mul", values, g.cast(known))
    linear_x = pair_x = x
    if norm_power is not None:
        squares = g("Max", g("ReduceSum", g("Mul", values, values), [1]), 1e-30)
        linear_x, pair_x = (g("Mul", x, g("Pow", squares, -power)) for power in (0.5, norm_power))

    def terms(table: np.ndarray, x: str = pair_x) -> str:
        """Rows × entries × the table's columns."""
        return g("Mul", g("Gather", table, indices), g("Unsqueeze", x, [2]))

    score = g("Add", g.total(terms(weights.coef.T, linear_x), 1), weights.intercept)
    for feature, table in zip(*(model.fallbacks or ((), ())), strict=True):
        present = g("ReduceSum", g("Mul", g.cast(g("Equal", indices, feature)), x), [1])
        gains = np.pad(table * model.response.scale, [(0, 0), (0, width - table.shape[1])]).T
        score = g("Add", score, g("Mul", present, g.total(terms(gains, x), 1)))
    for order, factors in enumerate(weights.factors, 2):
        if factors.size:
            parts = [_interactions(g, model, order, factors[output], terms, indices) for output in range(outputs)]
            score = g("Add", score, g("Concat", *(g("Unsqueeze", part, [1]) for part in parts), axis=1))

    results = {"prediction": _link(g, model, score), "score": score}
    for name, value in results.items():
        g("Identity", value if outputs > 1 else g("Squeeze", value, [1]), name=name)
    helper, shape = g.onnx.helper, ["rows", outputs] if outputs > 1 else ["rows"]
    kinds = {"indices": np.int64, "values": np.float64 if double_input else np.float32}
    inputs = [helper.make_tensor_value_info(name, g.type_of(kind), ["rows", "entries"]) for name, kind in kinds.items()]
    graph = helper.make_graph(
        g.nodes,
        "fm",
        inputs,
        [helper.make_tensor_value_info(n, g.type_of(g.dtype), shape) for n in results],
        g.constants,
    )
    versions = {"opset_imports": [helper.make_opsetid("", _OPSET)], "ir_version": _IR_VERSION}
    return helper.make_model(graph, producer_name="fmkit", producer_version=__version__, **versions)


def _interactions(g: _Graph, model: Model, order: int, factors: np.ndarray, terms: Any, indices: str) -> str:
    structure = model.parameters.structure
    if structure.fields is not None and structure.pairing == TWO_SIDED:
        return g.total(
            g("Mul", *(g.total(terms(factors * (structure.fields == side)[:, None]), 1) for side in (0, 1))), 1
        )
    if structure.fields is not None and structure.pairing == FIELD_AWARE:
        (count, n_fields, rank), fields = factors.shape, structure.fields[-len(factors) :]
        members = g("Transpose", g("Gather", np.eye(n_fields), g("Gather", fields, indices)), perm=[0, 2, 1])
        sums = g("Reshape", g("MatMul", members, terms(factors.reshape(count, -1))), [0, n_fields, n_fields, rank])
        own, crossed = terms(factors[np.arange(count), fields]), g("Mul", sums, g("Transpose", sums, perm=[0, 2, 1, 3]))
        return g("Mul", g("Sub", g.total(crossed, 1, 2, 3), g.total(g("Mul", own, own), 1, 2)), 0.5)
    # Newton's identities give e_l from the sums of powers: l·e_l = Σ_i (−1)^(i−1)·e_{l−i}·p_i.
    term = power = terms(factors)
    powers, symmetric = list[str](), list[Any]([1.0])
    for level in range(1, order + 1):
        powers.append(g.total(power, 1))
        power = g("Mul", power, term) if level < order else power
        parts = [g("Mul", g("Mul", p, symmetric[level - 1 - i]), (-1) ** i / level) for i, p in enumerate(powers)]
        symmetric.append(g("Sum", *parts))
    return g.total(symmetric[-1], 1)


def _link(g: _Graph, model: Model, score: str) -> str:
    response = model.response
    if response.loss == "ordinal":
        above = g.cdf(g("Sub", score, model.cutpoints[0]))
        return g("Add", g("MatMul", above, np.diff(response.levels)[:, None]), float(response.levels[0]))
    if response.loss == "logistic":
        return g("Sigmoid", score) if response.outputs == 1 else g("Softmax", score, axis=1)
    if response.loss != "probit":
        return score
    if response.outputs == 1:
        return g.cdf(score)
    gaps = g("Add", g("Unsqueeze", g("Sub", g("ReduceMax", score, [1]), score), [2]), np.linspace(-4.5, 4.5, 16))
    below = g("Log", g("Max", g.cdf(gaps), 1e-7))
    mass = g.total(
        g("Exp", g("Sub", g("Sub", g("ReduceSum", below, [1]), below), g("Mul", g("Mul", gaps, gaps), 0.5))), 2
    )
    return g("Div", mass, g("ReduceSum", mass, [1]))
