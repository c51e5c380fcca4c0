import os
import subprocess
import sys

from fmkit.kernels.compilation import source_hash

READ = "import fmkit, sys; print(fmkit.read_libsvm(sys.argv[1]).y)"


def test_an_edit_to_any_kernel_file_changes_the_cache_folder(tmp_path):
    (tmp_path / "caller.py").write_text("a = 1")
    (tmp_path / "callee.py").write_text("b = 1")
    before = source_hash(tmp_path)
    (tmp_path / "callee.py").write_text("b = 2")
    assert source_hash(tmp_path) != before


def test_only_the_first_process_compiles_and_it_says_so(tmp_path):
    (tmp_path / "data").write_text("4 1:1\n")
    command, environment = [sys.executable, "-c", READ, tmp_path / "data"], os.environ | {"NUMBA_CACHE_DIR": tmp_path}
    first, second = (subprocess.run(command, env=environment, capture_output=True, text=True) for _ in range(2))
    assert "compiling" in first.stderr
    assert (second.stdout, second.stderr) == ("[4.]\n", "")


def test_it_works_with_no_home_folder(tmp_path):
    (tmp_path / "data").write_text("4 1:1\n")
    environment = {"HOME": str(tmp_path / "data" / "home"), "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", READ, tmp_path / "data"], env=environment, capture_output=True)
    assert done.stdout == b"[4.]\n"
