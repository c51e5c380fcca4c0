import numpy as np
import pytest
from truth import planted

import fmkit
from fmkit.formats import model_file


@pytest.fixture
def saved(tmp_path):
    X, y, _ = planted(200)
    fmkit.FMRegressor(rank=2, solver="als", max_iter=2, random_state=0).fit(X, y).save(tmp_path / "model.fm")
    return tmp_path / "model.fm"


def test_any_cut_or_flipped_bit_is_detected(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for position in [0, 8, len(whole) - 1, *rng.integers(0, len(whole), 200)]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.integers(8)
        for content in (whole[:position], flipped):
            saved.write_bytes(content)
            with pytest.raises(ValueError, match=r"model\.fm is damaged"):
                fmkit.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade fmkit"):
        fmkit.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    model, before = fmkit.load(saved), saved.read_bytes()
    monkeypatch.setattr(model_file, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_arrays_keep_their_values_in_any_memory_order(tmp_path):
    matrix = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    model_file.write_model(tmp_path / "file", {"matrix": matrix, "keys": {1: (2, "a")}})
    content = model_file.read_model(tmp_path / "file")
    assert (content["matrix"].tolist(), content["keys"]) == (matrix.tolist(), {1: (2, "a")})
