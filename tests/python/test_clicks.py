"""The click example, on files as people save them. test_distributed.py runs it under torchrun."""

import argparse
import gzip
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import click_log
import clicks
import keyrow
from helpers import run_python

EXAMPLES = Path(clicks.__file__).parent
HEADER = "user_id,ad,price,label\n"
BODY = "1007,caf\u00e9,2.5,1\n007,,,0\n#8,NA,-3,1\n"
CLEAN = HEADER + BODY
ROWS = {
    "label": [1, 0, 1],
    "price": pytest.approx([math.asinh(2.5), 0, math.asinh(-3)]),
    "ad": ["caf\u00e9", None, "NA"],
    "user_id": ["1007", "007", "#8"],
}


def log_of(path, *arguments):
    parser = argparse.ArgumentParser()
    click_log.add_arguments(parser)
    return click_log.ClickLog(parser.parse_args([str(path), *arguments]), path.parent)


def read(path, *arguments, share=(0, 1)):
    return pa.concat_tables(log_of(path, *arguments).chunks(*share)).to_pydict()


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "names": "User ID ,AD,Price,LABEL\n" + BODY,
    "title": "Clicks in May\n\n" + CLEAN,
    "padded title": "Clicks in May,,,\n,,,\n" + CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": CLEAN.replace("\n007", "\n\n  \n007") + ",,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '"\t"') + '"' for line in CLEAN.split()),
    "unnamed columns": "".join(f"{n or ''},{line},\n" for n, line in enumerate(CLEAN.split())),
    "n/a": CLEAN.replace(",,,", ",,N/A,"),
    "infinity": CLEAN.replace(",,,", ",,inf,"),
    "whole floats": CLEAN.replace("1007", "1007.0").replace(",1\n", ",1.0\n"),
    "true": CLEAN.replace(",1\n", ",TRUE\n"),
    "decomposed": CLEAN.replace("\u00e9", "e\u0301"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_form_reads_as_the_clean_file(tmp_path, form):
    assert read(saved(tmp_path / "log.csv", SAME[form]), "--numeric=price") == ROWS


def test_options_name_the_columns_and_the_delimiter(tmp_path):
    path = saved(tmp_path / "log.txt.gz", gzip.compress(BODY.replace(",", "~").encode()))
    columns = ["--columns", *HEADER.strip().split(",")]
    assert read(path, "--numeric=price", "--delimiter=~", *columns) == ROWS
    assert list(read(path, "--ids=ad", "--delimiter=~", *columns)) == ["label", "ad"]


def test_names_and_paths_are_never_sql_or_patterns(tmp_path):
    saved(tmp_path / "it's 1.csv", "other,label\nother,0\n")
    path = saved(tmp_path / "it's [1].csv", "a'); --,label\nx,1\n")
    assert read(path) == {"label": [1], "a_": ["x"]}


def test_a_quote_that_comes_late_is_one(tmp_path):
    path = saved(tmp_path / "log.csv", HEADER + BODY * 10_000 + '1,"a, ""b""\nc",1,1\n')
    assert read(path)["ad"][-1] == 'a, "b"\nc'


def test_rows_with_long_text_are_read_or_named(tmp_path):
    reviews = "".join(f"1,{'word ' * 4000}{n},1,1\n" for n in range(2500))
    assert read(saved(tmp_path / "log.csv", HEADER + reviews))["ad"][-1].endswith("word 2499")
    with pytest.raises(click_log.LogError, match="much longer than the first"):
        read(saved(tmp_path / "log.csv", HEADER + BODY * 100 + reviews))


def test_ids_that_look_alike_stay_apart_and_are_named(tmp_path):
    path = saved(tmp_path / "log.csv", CLEAN + "1,Na.,0,0\n")
    assert read(path)["ad"][-2:] == ["NA", "Na."]
    assert list(log_of(path).lookalikes()) == ["In column ad, 'NA' and 'Na.' are different IDs."]


REFUSED = {
    'row 5 has too many cells: "1,a,2,0,1"': CLEAN + "1,a,2,0,1\n",
    "row 30002 has too many cells": HEADER + BODY * 10_000 + "1,a,2,0,1\n",
    'row 2 has too few cells: "1,a"': HEADER + "1,a\n" + BODY,
    "row 3 has too few cells": CLEAN.replace("\n007", '\n"007'),
    'row 2 has "2,5" in column price': CLEAN.replace(",", ";").replace("2.5", "2,5"),
    'row 3 has "" in column label': CLEAN.replace(",0\n", ",\n"),
    'row 3 has "2" in column label': CLEAN.replace(",0\n", ",2\n"),
    "A float has lost digits": CLEAN.replace("1007", "1.23457E+17"),
    "no header names the column 'label'": BODY,
    "no columns are named 'price'": CLEAN.replace("price", "cost"),
    "2 columns are named 'user_id'": CLEAN.replace("ad", "User-ID"),
    "not utf-8": CLEAN.encode("latin-1"),
    "it is empty": "",
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_file_is_one_line_that_names_the_cause(tmp_path, words):
    with pytest.raises(click_log.LogError, match=f"^[^\n]*log.csv: [^\n]*{words}[^\n]*$"):
        read(saved(tmp_path / "log.csv", REFUSED[words]), "--numeric=price")


def test_the_command_exits_with_that_line(tmp_path):
    path = saved(tmp_path / "log.csv", CLEAN + "1,a,2,0,1\n")
    done = subprocess.run([sys.executable, clicks.__file__, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f'{path}: row 5 has too many cells: "1,a,2,0,1"\n'


def test_parquet_lists_are_bags_and_nulls_empty_ones(tmp_path):
    frame = {"user": [1007, None, 7], "tags": [["a", None, "b"], None, []], "label": [True] * 3}
    pd.DataFrame(frame, index=[5, 9, 6]).to_parquet(tmp_path / "log.parquet")
    log = log_of(tmp_path / "log.parquet")
    ids, _, _ = clicks.as_batch(log, *log.chunks())
    assert {name: [x.tolist() for x in bags] for name, bags in ids.items()} == {
        "user": [keyrow.hash_strings(["1007", "7"]).tolist(), [0, 1, 1]],
        "tags": [keyrow.hash_strings(["a", "b"]).tolist(), [0, 2, 2]],
    }


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_ranks_share_the_rows_of_a_folder(tmp_path, ranks):
    users = [str(n) for n in range(60)]
    rows = pa.table({"user": users[:40], "label": [0] * 40, "day": ["01"] * 20 + ["02"] * 20})
    pq.write_to_dataset(rows, tmp_path, ["day"], row_group_size=3)
    saved(tmp_path / "more.csv", "day,label,user\n" + "".join(f"03,1,{n}\n" for n in users[40:]))
    saved(tmp_path / "_SUCCESS", "")
    shares = [read(tmp_path, share=(rank, ranks)) for rank in range(ranks)]
    found = [pair for share in shares for pair in zip(share["user"], share["day"], strict=True)]
    assert sorted(found) == sorted((user, f"0{int(user) // 20 + 1}") for user in users)


def test_a_rank_reads_no_row_group_of_another(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"user": range(100), "label": [0] * 100}), path, row_group_size=50)
    with path.open("r+b") as file:
        file.seek(4)  # The first page follows the magic number.
        file.write(b"\xff" * 100)
    assert read(path, share=(1, 2))["user"] == [str(n) for n in range(50, 100)]
    with pytest.raises(click_log.LogError):
        read(path, share=(0, 2))


def test_each_pass_holds_the_same_tenth_out(tmp_path):
    text = "row,user,label\n" + "".join(f"{n},a,0\n" for n in range(200))
    log = log_of(saved(tmp_path / "log.csv", text), "--numeric=row")

    def rows(held_out):
        numbers = torch.cat([batch[1] for batch in clicks.batches(log, 16, held_out)])
        return numbers.sinh().round().flatten().tolist()

    first, second, test = rows(False), rows(False), rows(True)
    assert first != second
    assert len(test) == 20
    assert sorted(first + test) == sorted(second + test) == list(range(200))


def test_auc_is_the_share_of_pairs_in_order():
    labels = torch.rand(2000).round()
    logits = (torch.randn(2000) + labels).round(decimals=1)
    auc = clicks.Auc()
    for part in torch.arange(2000).split(300):
        auc.add(logits[part], labels[part])
    margins = logits[labels == 1, None] - logits[labels == 0]
    assert auc.result() == pytest.approx(margins.sign().double().mean().item() / 2 + 0.5)


def test_a_slow_file_draws_no_progress_bar(tmp_path):
    """DuckDB's default depends on how Python was started, so this runs as `python -c`."""
    code = """
        import argparse, click_log
        parser = argparse.ArgumentParser()
        click_log.add_arguments(parser)
        with click_log.opened(parser.parse_args()) as log:
            print(log.database.sql("SELECT current_setting('enable_progress_bar')").fetchall())
    """
    path = saved(tmp_path / "log.csv", CLEAN)
    assert run_python(code, path, PYTHONPATH=str(EXAMPLES)) == "[(False,)]\n"


def test_memory_does_not_grow_with_the_file(tmp_path):
    code = """
        import argparse, re, sys, click_log
        parser = argparse.ArgumentParser()
        click_log.add_arguments(parser)
        with click_log.opened(parser.parse_args()) as log:
            rows = sum(map(len, log.chunks()))
        print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    peaks = []
    for rows in (300_000, 3_000_000):
        path = saved(tmp_path / "log.csv", "user,label\n" + f"{'u' * 60},1\n" * rows)
        count, peak = np.int64(run_python(code, path, PYTHONPATH=str(EXAMPLES)).split())
        assert count == rows
        peaks.append(peak)
    assert peaks[1] < 1.15 * peaks[0]
