"""`fmkit recommend`"""

from typing import Any

import polars as pl

import fmkit
from fmkit.cli.data import Reader
from fmkit.formats.files import check_output
from fmkit.formats.table_output import write_table


def run(options: dict[str, Any]) -> None:
    if options["output"]:
        check_output(options["output"], options["model"], options["queries"], options["candidates"])
    model, reader = fmkit.load(options["model"]).set_params(n_jobs=options["n_jobs"]), Reader.from_options(options)
    if not hasattr(model, "recommend"):
        raise ValueError(f"{options['model']} is no recommender. Train one with --rank-column, or use `fmkit predict`.")
    engine, candidates = model._engine, None
    if options["queries"]:
        queries = reader.for_schemas([engine.schema]).whole(options["queries"]).X
    elif engine.user:
        queries = options["user"] or engine.users()
    else:
        raise ValueError(f"This model has no user column. Give a table of queries with {engine.schema.names}.")
    if options["candidates"]:
        candidates = reader.for_schemas([engine.catalogue.schema]).whole(options["candidates"]).X
    lists = model.recommend(queries, options["k"], options["exclude_seen"], candidates)
    write_table([pl.DataFrame(lists)], options["output"])
