"""The graphs of Autofuse's suite, under each template."""

import pytest
import torch
from fusing import TEMPLATES, assert_matches, fused

import keyrow

F16, BF16, I32, I64 = torch.float16, torch.bfloat16, torch.int32, torch.int64

pytestmark = pytest.mark.parametrize("template", TEMPLATES)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def ids(bound, *shape, low=0, dtype=I64):
    return torch.randint(low, bound, shape, dtype=dtype)


def signed(bound, *shape):
    return ids(bound, *shape, low=1 - bound)


def laid_out(make, shape, strides):
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return make(length).as_strided(shape, strides)


def bucket(distance):
    size = distance.abs()
    far = 8 + (torch.log2(size.clamp(min=1) / 8) * 2 + 0.001).long()
    return (distance > 0) * 16 + torch.where(size < 8, size, far.clamp(max=15))


def position_bias(x, t):
    places, heads = torch.arange(256), torch.arange(8)[:, None, None]
    return (x + t[bucket(places[:, None] - places), heads]).exp().sum(1)


def three_outputs(t, i, bias):
    v = t[i]
    return v.exp(), v.abs(), v + bias


def rows_and_norms(t, i):
    v = t[i]
    return v, (v * v).sum(1)


def three_sums(x, i):
    v = x.gather(1, i).abs().exp2()
    return v.sum((2, 3)), v.sum(2), v.sum(3)


def after_gather(axis):
    return lambda x, i: -x.gather(axis, i.abs()).relu().exp2()


def gaps(x_strides, i_strides):
    x = laid_out(floats, (8, 32, 5), x_strides)
    return x, laid_out(lambda n: ids(32, n), (8, 16, 5), i_strides)


ARITHMETIC = {
    "int32 ids": (
        lambda t, i: (2 * (t[i.long()] + 0.1)).sum(1),
        lambda: (floats(64, 32), ids(64, 32, dtype=I32)),
        lambda: (floats(64, 13), ids(64, 32, dtype=I32)),
    ),
    "offset ids": (
        lambda t, i, o: t[i + o].sum(1),
        lambda: (floats(8, 16), ids(7, 4, low=1), torch.tensor([1, -1, -1, 1])),
    ),
    "masked sum": (
        lambda t, i, m: (t[i] * (m >= 0)[..., None]).sum(1),
        lambda: (floats(512, 128), ids(512, 128, 38), signed(3, 128, 38)),
    ),
    "ids with gaps": (
        lambda t, i: t[i].sum(1),
        lambda: (floats(100, 16), ids(100, 4, 8, dtype=I32)[:, :4]),
    ),
    "abs": (lambda t, i: t[i].abs().sum(1), lambda: (floats(16, 8), ids(16, 6))),
    "two outputs": (rows_and_norms, lambda: (floats(1024, 256, dtype=BF16), ids(1024, 8))),
    "three outputs": (
        three_outputs,
        lambda: (floats(32, 16, dtype=BF16), ids(32, 2), floats(16, dtype=BF16)),
    ),
    "position bias": (position_bias, lambda: (floats(8, 256, 256), floats(32, 8))),
    "after a gather": (
        after_gather(1),
        lambda: (floats(5, 160, dtype=F16), signed(160, 4, 137)),
        lambda: (floats(2, 64, dtype=F16), signed(64, 2, 32771)),
    ),
    "negative axis": (after_gather(-2), lambda: (floats(4, 9, dtype=F16), signed(4, 4, 8))),
    "before a gather": (
        lambda x, i: -x.relu().exp2().gather(1, i.abs()),
        lambda: (floats(5, 8), signed(8, 4, 6)),
    ),
    "copysign": (
        lambda x, i, j, a, c, s: ((x.gather(1, i.maximum(j)) - a) / c).copysign(s),
        lambda: (
            *(floats(3, 16, 7), ids(16, 2, 11, 5), ids(16, 2, 11, 5)),
            *(floats(2, 11, 5), floats(2, 11, 5).abs() + 1, floats(2, 11, 5)),
        ),
    ),
    "three sums": (three_sums, lambda: (floats(8, 13, 3, 8), ids(13, 8, 17, 3, 8))),
    "two copysigns": (
        lambda x, z, i, j, a, s, c: c * (x.copysign(z).gather(2, i + j) + a).copysign(s),
        lambda: (
            *(floats(3, 4, 16, 7), floats(3, 4, 16, 7), ids(8, 2, 3, 17, 5), ids(9, 2, 3, 17, 5)),
            *(floats(2, 3, 17, 5) for _ in range(3)),
        ),
    ),
    "zero strides": (
        lambda x, i: x.abs().gather(2, i.abs()).relu(),
        lambda: (
            floats(4, 1, 4, 1, dtype=F16).expand(4, 5, 4, 16),
            signed(4, 1, 5, 1, 16).expand(4, 5, 4, 16),
        ),
    ),
}

COPIES = {
    "where": (
        lambda t, i, j: t[torch.where(i == -1, j, i)],
        lambda: (floats(315511, 32), ids(315511, 6400) | -ids(2, 6400), ids(315511, 6400)),
    ),
    "float ids": (
        lambda t, f: t[f[13::39].int()],
        lambda: (floats(512, 512), ids(512, 128 * 39).float()),
    ),
    "gaps": (
        lambda x, i: x.gather(1, i),
        lambda: gaps((384, 10, 1), (192, 10, 1)),
        lambda: gaps((192, 5, 1), (128, 5, 1)),
    ),
    "integers": (
        lambda t, i: t[i],
        *(
            lambda dtype=dtype: (ids(2**62, 32, 16, low=-(2**62)).to(dtype), ids(32, 8))
            for dtype in (torch.int8, torch.uint8, I64)
        ),
        lambda: (floats(32, 16) > 0, ids(32, 8)),
    ),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_is_near_float64(name, template):
    fn, *makers = ARITHMETIC[name]
    for make in makers:
        assert_matches(fn, make(), fused(fn, template, dynamic=False))


@pytest.mark.parametrize("name", COPIES)
def test_copies_are_exact(name, template):
    fn, *makers = COPIES[name]
    for args in (make() for make in makers):
        assert torch.equal(fused(fn, template, dynamic=False)(*args), fn(*args))


@pytest.mark.parametrize("axes", [{2}, {3}, {2, 3}, {1, 3}, {0, 1}, {1, 2, 3}, None], ids=str)
def test_broadcasts(axes, template):
    full = (4, 5, 4, 16)
    shape = [1 if axis in axes else size for axis, size in enumerate(full)] if axes else []

    def fn(x, i, j):
        values = (
            x.expand(full).gather(2, i.expand(full)),
            x.abs().expand(full).gather(2, i.expand(full)),
            x.expand(full).abs().gather(2, j.expand(full).abs()),
        )
        # The last joins all in one kernel.
        return *values, *(v.sum((2, 3)) for v in values), sum(values)

    args = (floats(*shape, dtype=F16), ids(4, *shape), signed(4, *shape))
    assert_matches(fn, args, fused(fn, template))


def test_alignment_changes_no_bit(template):
    """The kernel for aligned rows must not serve the others."""
    compiled = fused(lambda t, i: (t[i] * t[i]).sum(2), template, dynamic=False)
    table, i = floats(20, 64), ids(20, 6, 5)
    shifted = torch.cat([floats(1), table.flatten()])[1:].view(20, 64)
    assert torch.equal(compiled(table, i), compiled(shifted, i))


def test_two_input_index_with_a_reduce(template):
    """The index's inputs have no buffer of their own, while the reduction has one."""

    def fn(x, i, j):
        return x.gather(1, i + j).sum(2, keepdim=True) * x.gather(1, i + j)

    args = (floats(6, 20, 9).requires_grad_(), ids(10, 6, 7, 9), ids(11, 6, 7, 9))
    assert_matches(fn, args, fused(fn, template))
    (kernel,) = keyrow.explain(fn, *args, template=template).kernels
    home = "a register" if template == "simd" else "a workspace"
    assert any(home in line for line in kernel.rewrites)


def test_cast_of_a_zero_stride_index(template):
    """The int64 copy has the int32 view's zero strides, but none of its padding."""

    def fn(x, i):
        return x.gather(2, i.long())

    i = ids(7, 4, 1, 3, 8, dtype=I32)[..., :5].expand(4, 6, 3, 5)
    args = (floats(4, 6, 7, 5), i)
    assert torch.equal(fused(fn, template)(*args), fn(*args))
    (kernel,) = keyrow.explain(fn, *args, template=template).kernels
    assert any("folded the broadcast" in line for line in kernel.rewrites)
