"""keyrow.to_bags, against each column's Python values and the xxhash package."""

import gc
import math
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xxhash

import keyrow

TEXTS = ["", "a", "twelve bytes", "thirteen byte", "größe", "用户", "x" * 300]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VALUES = {
    **{pa.type_for_alias(name): [np.iinfo(name).min, 7, np.iinfo(name).max] for name in INTEGERS},
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], TEXTS),
    **{
        kind: [b"\xff\0", *map(str.encode, TEXTS)]
        for kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    },
    pa.binary(3): [b"abc", b"\0\0\0"],
    pa.bool_(): [False, True],
    pa.float32(): [1007.0, -0.0, 1.0 - 2**24, math.nan],
    pa.float64(): [1007.0, 2.0**53 - 1, math.nan],
    pa.null(): [None],
    pa.dictionary(pa.int8(), pa.string()): TEXTS,
    pa.dictionary(pa.int64(), pa.int64()): [5, -(2**63)],
}
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def key_of(value):
    if isinstance(value, str | bytes):
        value = xxhash.xxh3_64_intdigest(value.encode() if isinstance(value, str) else value)
    return (int(value) + 2**63) % 2**64 - 2**63


def assert_bags(column, rows):
    keys, offsets = keyrow.to_bags(column)
    lists = [row if isinstance(row, list) else [row] for row in rows]
    bags = [[key_of(x) for x in row if x is not None and x == x] for row in lists]
    assert keys.dtype == offsets.dtype == np.int64
    assert offsets.tolist() == np.cumsum([0, *map(len, bags)]).tolist()
    assert keys.tolist() == [key for bag in bags for key in bag]


def drawn(rng, values, count):
    return [values[i] for i in rng.integers(len(values), size=count)]


@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_each_type_alone_and_in_lists_with_nulls_slices_and_chunks(kind, rng):
    for nulls in ([], [None]):
        values = VALUES[kind] + nulls
        ragged = [drawn(rng, values, size) for size in (0, 1, 2, 9)] + nulls
        pairs = [drawn(rng, values, 2) for _ in range(5)] + nulls
        shapes = [(kind, values), (pa.list_(kind, 2), pairs), *((f(kind), ragged) for f in LISTS)]
        for whole, choices in shapes:
            rows = drawn(rng, choices, 50)
            column = pa.array(rows, whole)
            assert_bags(column, rows)
            assert_bags(column[13:41], rows[13:41])
            assert_bags(column[50:], [])
            chunks = [column[29:], column[:0], pa.array(rows[:29], whole)]
            assert_bags(pa.chunked_array(chunks), rows[29:] + rows[:29])
            assert_bags(pa.chunked_array([], whole), [])


def test_layouts_that_no_builder_makes():
    values = pa.array([9, 1, 2, 3, 4])[1:]
    hiding = pa.ListArray.from_arrays([0, 1, 3, 4], values, mask=pa.array([False, True, False]))
    overlapping = pa.ListViewArray.from_arrays([2, 0, 1], [2, 4, 1], values)
    categories = pa.array(["unused", "a", None, "b"])[1:]
    null_category = pa.DictionaryArray.from_arrays([2, 1, None, 0], categories)
    few_of_many = pa.DictionaryArray.from_arrays([6, 1], TEXTS)
    odd = pa.py_buffer(b"\0" + np.array([5, -6]).tobytes())[1:]
    unaligned = pa.Array.from_buffers(pa.int64(), 2, [None, odd])
    for column in (hiding, overlapping, null_category, few_of_many, unaligned):
        assert_bags(column, column.to_pylist())
    assert_bags(pa.array([uuid.UUID(int=7).bytes], pa.uuid()), [uuid.UUID(int=7).bytes])


@pytest.mark.parametrize(
    ("rows", "for_pandas", "for_polars"),
    [
        ([1007, None, -3], None, None),  # pandas makes floats of these.
        ([2**62 + 1, None], "Int64", pl.Int64),
        ([*TEXTS, None], None, None),
        ([*TEXTS, None], object, pl.Enum(TEXTS[::-1])),
        (["b", None, "a", "b"], "category", pl.Categorical),
        ([["a", None], None, [], ["b", "c"]], None, None),
        ([[1, 2], [3, 4]], None, pl.Array(pl.Int32, 2)),
        ([None, None], None, None),
    ],
)
def test_pandas_and_polars(rows, for_pandas, for_polars):
    assert_bags(pd.Series(rows, dtype=for_pandas), rows)
    assert_bags(pl.Series(rows, dtype=for_polars), rows)
    assert_bags(pl.Series(rows, dtype=for_polars)[1:], rows[1:])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_long_column(threads, rng):
    keyrow.set_num_threads(threads)
    rows = drawn(rng, [None, [], ["a", None], TEXTS], 30_000)
    assert_bags(pa.chunked_array([rows[:20_000], rows[20_000:]]), rows)
    with pytest.raises(ValueError, match=r"float 0\.5"):
        keyrow.to_bags(pa.array(np.append(np.ones(100_000), 0.5)))


def test_64_bit_integers_are_not_copied():
    ids = np.arange(1000)
    lists = pa.ListArray.from_arrays(np.arange(0, 1001, 10), ids)[3:]
    for column in (pa.array(ids), pa.array(ids.view(np.uint64))[5:], pl.Series(ids), lists):
        bags = keyrow.to_bags(column)
        assert np.shares_memory(bags.keys, ids)
        assert not bags.keys.flags.writeable
        bags.tensors()[0].zero_()
    assert ids.tolist() == list(range(1000))


@pytest.mark.parametrize(("kind", "held"), [(pa.int64(), True), (pa.int32(), False)])
def test_a_column_lives_as_long_as_keys_lie_in_it(kind, held):
    gc.collect()
    before = pa.total_allocated_bytes()
    keys, _ = keyrow.to_bags(pa.chunked_array([range(1000)], kind))
    assert (pa.total_allocated_bytes() > before) == held
    assert keys.tolist() == list(range(1000))
    del keys
    assert pa.total_allocated_bytes() == before


def test_tables_and_modules_take_the_bags():
    bags = keyrow.to_bags(pa.array([["a", "b"], None, ["b"], None]))
    many = keyrow.nn.EmbeddingCollection({"tags": 4})
    pooled = many({"tags": bags.tensors()})["tags"].detach()
    a, b = many.tables["tags"].lookup(keyrow.hash_strings(["a", "b"]), insert=False)
    np.testing.assert_array_equal(pooled, [a + b, 0 * a, b, 0 * a])
    assert torch.equal(pooled, torch.from_numpy(many.tables["tags"].pool(*bags)))


def damaged_list():
    offsets = np.array([0, 2], np.int32)
    column = pa.ListArray.from_arrays(offsets, [1, 2])
    offsets[1] = 3
    return column


@pytest.mark.parametrize(
    ("column", "error", "words"),
    [
        (pa.array([1.5]), ValueError, r"float 1\.5"),
        (pa.array([2.0**53]), ValueError, r"below 2\^53"),
        (pa.array([2.0**24], pa.float32()), ValueError, r"below 2\^24"),
        (pa.array([math.inf]), ValueError, "float inf"),
        (pa.array([], pa.date32()), ValueError, "dates or times"),
        (pa.array([1], pa.decimal128(9)), ValueError, "decimals"),
        (pa.array([[[1]]]), ValueError, "nested"),
        (pl.DataFrame({"a": [1]}), ValueError, "one of its columns"),
        (pa.DictionaryArray.from_arrays([2], ["a"], safe=False), ValueError, "code 2"),
        (damaged_list(), ValueError, "from 0 to 3"),
        ([1, 2], TypeError, "got list"),
        (None, TypeError, "got NoneType"),
    ],
    ids=range(12),
)
def test_what_holds_no_ids_is_refused(column, error, words):
    with pytest.raises(error, match=words):
        keyrow.to_bags(column)
