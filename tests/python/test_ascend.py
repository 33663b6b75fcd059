"""The bucket image, read by NumPy as its description says."""

from pathlib import Path

import numpy as np
import pytest

import keyrow
from helpers import contents, random_keys, train
from keyrow.ascend import from_buckets, to_buckets

HASHES = np.loadtxt(
    Path(__file__).parents[1] / "data/murmur3.csv", np.int64, delimiter=",", skiprows=1
)


def buckets_of(image, dim):
    fields = [("key", "<i8"), ("counter", "<u8"), ("state", "<i4"), ("spare", "u1", 3)]
    return image.view(np.dtype([*fields, ("flags", "u1"), ("values", "<f4", (dim,))], align=True))


@pytest.mark.parametrize("count", [1009, 2**16, 100_003])
def test_a_lone_key_is_at_its_murmur3_home(count):
    for key, hashed in HASHES:
        table = keyrow.Table(1)
        table.lookup([key])
        buckets = buckets_of(to_buckets(table, count).image, 1)
        assert np.flatnonzero(buckets["flags"]).tolist() == [hashed % count]
        assert buckets[hashed % count]["key"] == key


@pytest.mark.parametrize("count", range(len(HASHES), 30))
def test_probing_finds_each_key_in_a_crowded_image(count):
    table = keyrow.Table(3)
    values = table.lookup(np.tile(HASHES[:, 0], 2))
    buckets = buckets_of(to_buckets(table, count).image, 3)
    for (key, at), row in zip(HASHES, values, strict=False):
        while buckets[at % count]["key"] != key:
            assert buckets[at % count]["flags"] == 1
            at += 1
        found = buckets[at % count]
        assert (found["counter"], found["state"], found["flags"]) == (2, 1, 1)
        assert (found["values"] == row).all()


def test_empty_buckets_hold_first_values():
    out = to_buckets(keyrow.Table(8, init=keyrow.Normal(0, 2), optimizer=keyrow.AdamW()), 2000)
    buckets = buckets_of(out.image, 8)
    assert (buckets["key"] == -1).all()
    assert not any(buckets[name].any() for name in ("counter", "state", "flags"))
    assert buckets["values"].std(0) == pytest.approx([2] * 8, abs=0.15)
    assert not out.m.any()
    assert (out.max_v, out.beta1_power, out.beta2_power) == (None, 1, 1)


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("dim", [5, 8])
def test_training_goes_on_after_a_round_trip(dim, amsgrad):
    table = train(keyrow.Table(dim, optimizer=keyrow.AdamW(amsgrad=amsgrad)), range(12))
    out = to_buckets(table, 2 * len(table) + 1)
    assert out.beta2_power == pytest.approx(0.999**12)
    powers = np.float32([[out.beta1_power], [out.beta2_power]])
    # Ascend passes max_v even without amsgrad.
    max_v, options = (out.max_v, {"optimizer": table.optimizer}) if amsgrad else (out.v + 1, {})
    back = from_buckets(out.image.tobytes(), dim, out.m, out.v, max_v, *powers, **options)
    assert contents(train(back, range(12, 15))) == contents(train(table, range(12, 15)))


def test_flags_are_read_and_kept(rng):
    table = keyrow.Table(2)
    table.lookup(random_keys(rng, 5))
    image = to_buckets(table, 5).image
    buckets = buckets_of(image, 2)
    buckets["flags"] = [1 | 2, 1 | 4, 1 | 8, 1, 0]
    buckets["spare"][3, 0] = 8
    back = from_buckets(image, 2, dtype="float16")
    again = buckets_of(to_buckets(back, 2).image, 2)
    assert sorted(again[["flags", "key"]].tolist()) == buckets[["flags", "key"]][:2].tolist()
    new = back.export("new")
    assert (new.keys.tolist(), new.filter_flags.tolist()) == ([buckets["key"][0]], [1])


def test_bad_input_is_named():
    table = train(keyrow.Table(4, optimizer=keyrow.AdamW()), range(3))
    out = vars(to_buckets(table, 1200))
    for changes, message in [
        ({"image": out["image"][:-1]}, "bytes"),
        ({"dim": 6, "m": None, "v": None}, "not an array of buckets of dim 6"),
        ({"image": np.tile(out["image"], 2), "m": None, "v": None}, "two buckets"),
        ({"v": None}, "v must have"),
        ({"m": out["m"][1:]}, "m must have"),
        ({"beta1_power": None}, "step_count"),
        ({"optimizer": keyrow.AdamW(betas=(0.5, 0.999))}, "powers of the betas"),
        ({"optimizer": keyrow.SGD()}, "AdamW"),
        ({"max_rows": 3}, "max_rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_buckets(**out | {"dim": 4} | changes)
    with pytest.raises(ValueError, match="bucket_count"):
        to_buckets(table, len(table) - 1)
