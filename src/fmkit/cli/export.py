"""`fmkit export`"""

import sys
from typing import Any

import fmkit
from fmkit.cli.data import Reader
from fmkit.cli.display import print_table
from fmkit.formats.files import check_output


def run(options: dict[str, Any]) -> None:
    path, kind, rows = options["model"], options["format"], options["fold_on"]
    output = options["output"] or path.with_suffix(f".{kind}")
    check_output(output, path, rows)
    model = fmkit.load(path)
    if model._model.is_posterior:
        if rows is None and (model._model.response.loss == "probit" or model.degree > 2):
            raise ValueError(
                "This is an MCMC fit, which is folded into one FM for export. To keep its accuracy, that needs rows "
                "like those it will serve: pass --fold-on TRAINING_FILE."
            )
        model = model.fold(X=rows and Reader().for_model(model, False).whole(rows).X)
        print("fmkit: the posterior was folded into one FM.", file=sys.stderr)
    table = fmkit.export_onnx(model, output) if kind == "onnx" else fmkit.export_libfm(model, output)
    print_table([("saved to", output), *([("feature table", table)] if table else [])])
