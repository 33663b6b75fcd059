import numpy as np
import pytest
import xxhash

import keyrow

TEXTS = ["", "a", "a\0", "user 42", "größe", "用户", "x" * 1000]


def test_keys_are_xxh3_of_utf8():
    expected = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in TEXTS], np.uint64)
    for strings in (TEXTS, iter(TEXTS), [text.encode() for text in TEXTS]):
        keys = keyrow.hash_strings(strings)
        assert keys.dtype == np.int64
        np.testing.assert_array_equal(keys.view(np.uint64), expected)


def test_shapes_are_kept():
    flat = keyrow.hash_strings(["a", "bc", "d", "ef"])
    assert (keyrow.hash_strings(np.array([["a", "bc"], ["d", "ef"]])) == flat.reshape(2, 2)).all()
    assert keyrow.hash_strings("bc") == flat[1]
    assert keyrow.hash_strings([]).shape == (0,)


@pytest.mark.parametrize("value", [None, 7, float("nan"), ["b", "c"]])
def test_what_is_not_text_is_refused(value):
    with pytest.raises(TypeError, match="number 1"):
        keyrow.hash_strings(["a", value])
