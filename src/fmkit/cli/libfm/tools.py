"""`convert` and `transpose`."""

from fmkit.cli.libfm.inputs import read_text
from fmkit.features.memory import require_memory
from fmkit.formats.files import check_output
from fmkit.formats.libfm_binary import read_matrix, write_matrix, write_targets


def convert(text: str, matrix: str, targets: str) -> None:
    check_output(matrix, text)
    check_output(targets, text, matrix)
    X, y = read_text(text)
    write_matrix(matrix, X)
    write_targets(targets, y)


def transpose(matrix: str, transposed: str) -> None:
    check_output(transposed, matrix)
    X = read_matrix(matrix)
    require_memory(32.0 * X.shape[1], f"{matrix}, with {X.shape[1]:,} columns,", "Check its header.")
    write_matrix(transposed, X.T.tocsr())
