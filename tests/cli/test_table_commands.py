import csv
import gzip
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fmkit

ROWS = [
    f"{user},{item},{price}.{price % 4 * 25 or 5},2024-03-{10 + price % 9},{(price + len(item)) % 5 + 1}"
    for price, (user, item) in enumerate(
        zip(["007", "7", "Zoë"] * 20, ["1", "22", "9007199254740993", "9007199254740992"] * 15, strict=True)
    )
]
CLEAN = "\n".join(["user,item,price,day,rating", *ROWS, ""])


def result(run, content, *options, name="data.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    run("train", name, "--target", "rating", "--epochs", 5, *options)
    return run("predict", "model.fm", name, *options)


def day_first(text):
    for day in range(10, 19):
        text = text.replace(f"2024-03-{day}", f"{day}/03/2024")
    return text


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r"), []),
        (CLEAN.replace(",", ";").replace(".", ","), []),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", "::"), []),
        (CLEAN.replace(",", " , "), []),
        ("\n" + CLEAN.replace("\n", "\n\n,,,,\n"), []),
        (CLEAN.replace("\n", ",\n"), []),
        (CLEAN.replace("rating", "RATING"), []),
        (day_first(CLEAN), []),
        (CLEAN.replace(",1,", ",1.0,"), []),
        ("Ratings, spring\n" + CLEAN, ["--skip-rows", 1]),
        (CLEAN.encode("latin-1"), ["--encoding", "latin-1"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        ("\n".join(ROWS), ["--names", "user,item,price,day,rating"]),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(run, content, options):
    assert result(run, content, *options) == result(run, CLEAN)


def test_the_command_line_and_python_agree(run):
    predicted = result(run, gzip.compress(CLEAN.encode()), name="data.csv.gz")
    frame, model = pl.read_csv(CLEAN.encode(), try_parse_dates=True), fmkit.load("model.fm")
    frame.write_parquet("data.parquet")
    np.testing.assert_allclose(pl.read_csv(predicted.encode())["prediction"], model.predict(frame))
    assert run("predict", "model.fm", "data.parquet") == predicted
    assert (model.columns_["user"], model.columns_["item"]) == ("category: 3 values", "category: 4 values")
    assert "category: 3 values" in run("inspect", "model.fm")
    assert "rmse" in run("evaluate", "model.fm", "data.parquet")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ratings\n" + CLEAN, "--skip-rows"),
        ("Ratings,,,,\n" + CLEAN, "--skip-rows"),
        (CLEAN.encode("latin-1"), "line 4: not utf-8"),
        (CLEAN.replace("rating", "stars"), "no column 'rating'"),
        (CLEAN.replace("5.25,", "about 5,", 1), "line 7, column 'price': 'about 5'"),
        (CLEAN.replace("5.25,", "$5.25,", 1), "line 7, column 'price': '$5.25'"),
        (CLEAN.replace("5.25,", '"5,250",', 1), "--decimal"),
        ("day,rating\n01/02/2024,1\n03/02/2024,2\n", "the day or the month first"),
        (CLEAN + "1,1,1,2024-01-01,\n", "line 62 has no 'rating'"),
        (CLEAN + "1,1,1,2024-01-01,good\n", "good"),
        (CLEAN + "1,1,1,2024-01-01,1,1\n", "line 62: 6 cells"),
        (CLEAN + "Total,,99,,180\n", "sums the others"),
        (CLEAN.replace("item", "user", 1), "repeats 'user'"),
        ("user,rating\n", "no rows below"),
        ("", "no rows"),
    ],
)
def test_an_unclear_table_gets_a_message_that_names_the_cause(run, content, message):
    Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert message in run("train", "data.csv", "--target", "rating", fails=True)


def test_ids_in_another_letter_case_are_pointed_out(run):
    result(run, CLEAN)
    Path("upper.csv").write_text(CLEAN.upper())
    assert "only in letter case" in run("predict", "model.fm", "upper.csv", fails=True)
    Path("long.csv").write_text(CLEAN + CLEAN.partition("\n")[2] * (200_000 // CLEAN.count("\n")))
    assert "only in letter case" in run("predict", "model.fm", "long.csv", "upper.csv", "-o", "out.csv", fails=True)


def test_side_tables_lists_and_histories(run):
    Path("data.csv").write_text(CLEAN)
    Path("items.dat").write_text('22::"Heat" (1995)::Crime|Drama|War\n1::Up::Drama\n5::New::War\n')
    options = ["--table", "item=items.dat", "--names", "item=item,title,genres", "--list-separator", "|"]
    run("train", "data.csv", "--target", "rating", *options, "--ignore", "day,title", "--history", "user,item")
    readings = fmkit.load("model.fm").columns_
    assert [readings[name] for name in ("day", "item.title", "item.genres")] == ["ignored", "ignored", "set: 3 values"]
    assert "user.history(item)" in readings


def test_appended_columns_keep_their_text_and_run_no_formula(run):
    result(run, CLEAN)
    Path("new.csv").write_text('user,item,price,day,=note\n007,1,-1.50,,"=1+1"\n7,,,,"a,""b""\nc"\n')
    header, *rows = csv.reader(io.StringIO(run("predict", "model.fm", "new.csv", "--append")))
    assert header == ["user", "item", "price", "day", "'=note", "prediction"]
    assert [row[:-1] for row in rows] == [["007", "1", "-1.50", "", "'=1+1"], ["7", "", "", "", 'a,"b"\nc']]


def test_control_characters_do_not_reach_the_terminal(run):
    Path("data.csv").write_text(CLEAN.replace("user", "\x1b[2Juser"))
    assert "\\x1b[2Juser" in run("train", "data.csv", "--target", "rating", "--epochs", 1)
