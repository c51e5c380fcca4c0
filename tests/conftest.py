import sys

import pytest

from fmkit.cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command line in a scratch folder. Returns its output, or its message if `fails` is set."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False, program=main):
        monkeypatch.setattr(sys, "argv", ["fmkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            program()
        output = capsys.readouterr()
        assert bool(stopped.value.code) == fails, (stopped.value.code, output.err)
        return f"{stopped.value.code}{output.err}" if fails else output.out

    return command
