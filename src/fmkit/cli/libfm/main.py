"""The flags. The work is imported only once they are known to be sound."""

import math
import re
import sys
from typing import Any

from fmkit.cli.process import reported, without_collection

FLAGS = {
    "task": "r for regression, c for binary classification [required]",
    "train": "a text file, or the stem of binary files [required]",
    "test": "the same, for the rows to predict [required]",
    "validation": "the same, for the rows on which sgda adapts its penalties",
    "method": "sgd, sgda, als or mcmc; default mcmc",
    "dim": "use w0, use w, rank; default 1,1,8",
    "iter": "epochs or sweeps; default 100",
    "init_stdev": "of the initial factors; default 0.1",
    "learn_rate": "for sgd and sgda; default 0.1",
    "regular": "one penalty, or r0,rw,rv; for als and mcmc also r0, then rw and rv for each group; default 0",
    "meta": "a file with the group of each feature",
    "relation": "stems of relation blocks",
    "out": "a file for the test predictions",
    "rlog": "a file for a table with a row for each iteration",
    "save_model": "a file for the model; mcmc saves its posterior folded into one FM",
    "load_model": "a model to start from",
    "seed": "default: a random one",
    "cache_size": "accepted and unused: the data is held in memory",
    "verbosity": "above 0, print the settings and the groups' sizes",
    "help": "this list",
}
TOOLS = {"convert": ("ifile", "ofilex", "ofiley"), "transpose": ("ifile", "ofile")}


class Flags(dict[str, str]):
    @classmethod
    def parse(cls, words: list[str], known: Any) -> "Flags":
        flags, name = cls(), None
        for word in words:
            if not word.startswith("-") or (name and re.match(r"-[\d.]", word)):
                if name is None:
                    raise ValueError(f"{word!r} follows no flag. Write -name value.")
                flags[name], name = word, None
                continue
            name = word.removeprefix("-").removeprefix("-")
            if name not in known or name in flags:
                raise ValueError(f"{word} is {'given twice' if name in flags else 'not a flag'}. See -help.")
            flags[name] = ""
        for name in [name for name, value in flags.items() if not value and name != "help"]:
            raise ValueError(f"-{name} needs a value.")
        return flags

    def require(self, *names: str) -> None:
        for name in [name for name in names if name not in self]:
            raise ValueError(f"-{name} is required. See -help.")

    def listed(self, name: str, default: str = "") -> list[str]:
        return [piece for piece in re.split("[,;]", self.get(name, default)) if piece]

    def numbers(self, name: str, default: str, kind: type, *counts: int, low: float = 0) -> list[Any]:
        try:
            numbers = list(map(kind, self.listed(name, default)))
        except ValueError:
            numbers = []
        if len(numbers) not in counts or not all(low <= each < 1e38 and math.isfinite(each) for each in numbers):
            wanted = f"{' or '.join(map(str, dict.fromkeys(counts)))} {'whole ' * (kind is int)}number(s) from {low:g}"
            raise ValueError(f"-{name} {self[name]} is not valid. Give {wanted}.")
        return numbers

    def choice(self, name: str, default: str, *choices: str) -> str:
        if (value := self.get(name, default).lower()) not in choices:
            raise ValueError(f"-{name} {self[name]} is not valid. Use one of: {', '.join(choices)}.")
        return value


def main() -> None:
    words = sys.argv[1:]
    with reported("\nERROR: "):
        if not words or {"-help", "--help"} & set(words):
            print("\n".join(f"-{name:<12} {meaning}" for name, meaning in FLAGS.items()))
            print(
                "\n".join(f"fmkit-libfm {tool} {' '.join(f'-{name} FILE' for name in TOOLS[tool])}" for tool in TOOLS)
            )
        elif words[0] in TOOLS:
            flags = Flags.parse(words[1:], (*TOOLS[words[0]], "cache_size"))
            flags.require(*TOOLS[words[0]])
            from fmkit.cli.libfm import tools

            getattr(tools, words[0])(*(flags[name] for name in TOOLS[words[0]]))
        else:
            flags = Flags.parse(words, FLAGS)
            flags.require("task", "train", "test")
            with without_collection():
                from fmkit.cli.libfm.training import run

            run(flags)
    sys.exit(0)
