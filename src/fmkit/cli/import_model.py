"""`fmkit import`"""

from typing import Any

import fmkit
from fmkit.cli.display import print_table
from fmkit.cli.inspect import summary
from fmkit.formats.files import check_output
from fmkit.formats.text_models import read_xlearn_model


def run(options: dict[str, Any]) -> None:
    path, data = options["file"], options["fields"]
    check_output(options["output"], path, data)
    if options["format"] == "libfm":
        model = fmkit.import_libfm(path, options["loss"])
    elif options["normalized"] is None:
        raise ValueError(
            "Did xLearn normalise the rows? It does unless given --no-norm. Pass --normalized or --no-norm."
        )
    else:
        fields = data and fmkit.read_libsvm(data, len(read_xlearn_model(path).factors)).fields
        model = fmkit.import_xlearn(path, options["loss"], normalized=options["normalized"], fields=fields)
    model.save(options["output"])
    print_table([*summary(model), ("saved to", options["output"])])
