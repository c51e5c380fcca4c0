"""`fmkit train`"""

import sys
import time
from typing import Any

import fmkit
from fmkit.cli.display import print_table
from fmkit.cli.evaluate import measure
from fmkit.cli.inspect import summary
from fmkit.cli.job import Job
from fmkit.cli.stream import FOR_STREAMS, Stream, reason_to_stream


def run(options: dict[str, Any]) -> None:
    job = Job(options)
    streaming = options["stream"]
    if streaming is None and (reason := reason_to_stream(job)):
        print(f"fmkit: streaming, since {reason}. --no-stream reads all rows into memory.", file=sys.stderr)
        streaming = True
    model, results = Stream(job).run() if streaming or options["start_from"] else _in_memory(job)
    print_table([*summary(model), *results, ("saved to", options["output"])])


def _in_memory(job: Job) -> tuple[Any, list[tuple[str, Any]]]:
    job.refuse(FOR_STREAMS, "needs --stream")
    data = job.reading().whole(*job.paths)
    model, held_out = job.estimator(data), job.validation(data)
    extras = {"tables": job.tables or None, "sample_weight": job.weights(data)}
    extras |= {"X_val": held_out.X, "y_val": held_out.y} if held_out else {}
    extras |= {"qid": data.qid, "qid_val": held_out and held_out.qid} if isinstance(model, fmkit.FMRanker) else {}
    started = time.perf_counter()
    model.fit(data.X, *([] if job.recommending else [job.options["target"] or data.y]), **extras)
    trained = f"on {data.X.shape[0]:,} rows in {time.perf_counter() - started:.1f} s"
    del data, extras  # saving copies the weights, and can reuse this memory
    model._fit.state["weight_column"] = job.weight  # for --start-from
    model.save(job.options["output"])
    scores = [(f"validation {name}", value) for name, value in measure(model, held_out)] if held_out else []
    return model, [("trained", trained), *scores]
