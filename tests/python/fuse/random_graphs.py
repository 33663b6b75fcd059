"""Seeded random functions around a gather. Run this file to check a range of seeds."""

import math
import random
import re
import sys

import torch
from fusing import TEMPLATES, assert_matches, fused

FLOATS = [torch.float32] * 5 + [torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 20, 33]

# A jump turns a rounding error into a large one, so those apply only to values that have none.
EXACT = ["-{}", "{}.abs()", "{}.relu()", "({} * 2)", "({} + 1)", "{}.clamp(-0.875, 1.125)"]
JUMPS = ["{}.floor()", "{}.ceil()", "{}.trunc()", "({} > 0.5)", "{}.logical_not()", "({} % 3)"]
SMOOTH = [
    *(f"{{}}.{op}()" for op in ["exp", "exp2", "tanh", "erf", "sigmoid", "square"]),
    *(f"({{}}.abs() + 0.5).{op}()" for op in ["sqrt", "rsqrt", "log", "log2", "log1p"]),
    *["F.gelu({} * 1.0)", "F.gelu({} * 1.0, approximate='tanh')", "F.silu({} * 1.0)"],
    *["({} * 0.1)", "({} / 3)", "({}.abs() + 1) ** 1.7", "2.0 ** {}", "F.softplus({} * 1.0)"],
]
EXACT_PAIRS = ["({} + {})", "({} - {})", "({} * {})", "torch.maximum({}, {})", "{}.minimum({})"]
JUMP_PAIRS = ["({} <= {})", "({} != {})", "{}.logical_xor({})", "{}.copysign({} + 0.125)"]
JUMP_PAIRS += ["torch.where({1} > 0, {0}, {1})", "{}.masked_fill({} == 1, 2)", "({} & {})"]
JUMP_PAIRS += [
    "({} // ({}.abs() + 1))",
    "({} ^ {})",
    "({} * 1 >> {}.abs() * 1)",
    "{}.fmod({}.abs() + 1)",
]
SMOOTH_PAIRS = ["({} / ({}.abs() + 1))", "({}.abs() + 0.5).pow({} * 1.0)"]


class Generator:
    """Writes the function a line at a time, and runs each line to learn its shape."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.rng = random.Random(seed)
        self.values, self.inputs, self.lines = {}, [], []
        self.rounded = set()
        self.special = self.chance(0.2)

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, rank):
        shape = [0 if self.chance(0.02) else self.rng.choice(SIZES) for _ in range(rank)]
        while math.prod(shape) > 3000:
            shape[self.rng.randrange(rank)] = 2
        if rank and math.prod(shape) < 200 and self.chance(0.15):
            shape[self.rng.randrange(rank)] = self.rng.choice([64, 258, 1100])
        return shape

    def dtype(self):
        return self.rng.choice(FLOATS if self.chance(0.8) else [*INTEGERS, torch.bool])

    def input(self, shape, dtype, low=-8, high=9):
        """Add an input that may have gaps, broadcast axes and any order in memory."""
        plain = self.chance(0.6)
        order = list(range(len(shape))) if plain else self.rng.sample(range(len(shape)), len(shape))
        strides, length = [0] * len(shape), 1
        for axis in reversed(order):
            if plain or self.chance(0.8):
                strides[axis] = length * (1 if plain else self.rng.choice([1, 1, 2]))
                length = strides[axis] * max(shape[axis], 1)
        data = torch.randint(low, max(high, low + 1), (length,))
        if dtype.is_floating_point and low == -8:
            data = data / 4
            if self.special:
                data[torch.rand(length) < 0.03] = math.nan
        x = data.to(dtype).as_strided(shape, strides).detach()
        return self.bind(x.requires_grad_(dtype.is_floating_point and self.chance(0.7)))

    def bind(self, tensor):
        self.inputs.append(f"a{len(self.inputs)}")
        self.values[self.inputs[-1]] = tensor
        return self.inputs[-1]

    def emit(self, form, *names, rounds=False):
        """Add a line. If PyTorch refuses it, return its first operand instead."""
        text = form.format(*names)
        try:
            value = eval(text, namespace(False), self.values)
        except (RuntimeError, IndexError, TypeError):
            return names[0]
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.values[name] = value
        if value.is_floating_point() and (rounds or self.rounded.intersection(names)):
            self.rounded.add(name)
        return name

    def choose(self, exact, jumps, smooth, *names):
        floats = any(self.values[name].is_floating_point() for name in names)
        forms = exact * 2 + smooth + ([] if self.rounded.intersection(names) else jumps)
        form = self.rng.choice([f for f in forms if not (floats and "//" in f)])
        narrow = any(self.values[name].dtype in FLOATS[-2:] for name in names)
        return self.emit(form, *names, rounds=form in smooth or (narrow and form in exact))

    def unary(self, x):
        return self.choose(EXACT, JUMPS, SMOOTH, x)

    def binary(self, x, y):
        result = self.choose(EXACT_PAIRS, JUMP_PAIRS, SMOOTH_PAIRS, *self.rng.sample([x, y], 2))
        return x if result == y else result

    def side(self, shape):
        return [1 if self.chance(0.3) else size for size in shape][
            self.rng.randint(0, len(shape)) // 2 :
        ]

    def index(self, shape, size, wraps=False, dtypes=(torch.int64, torch.int32)):
        dtype = self.rng.choice(dtypes)
        i = self.input(shape, dtype, -size if wraps and size != 8 else 0, size)
        kind = self.rng.randrange(8)
        if kind > 3 or not shape:
            return i
        j = self.input(self.side(shape) or [1], dtype, 0, size)
        forms = [
            f"({{}} * 7 + {{}}) % {size}",
            "torch.maximum({}, {})",
            "torch.where({0} < 1, {1}, {0})",
        ]
        return self.emit([*forms, "(({} + {}).abs() * 0.25).long()"][kind], i, j)

    def load(self):
        kind = self.rng.choice(["index", "index", "select", "embedding", "gather", "pair", "bag"])
        rank = 2 if kind in ("embedding", "bag") else self.rng.randint(1 + (kind == "pair"), 4)
        shape = self.shape(rank)
        axis = 0 if kind in ("embedding", "bag") else self.rng.randrange(rank - (kind == "pair"))
        shape[axis] = size = max(shape[axis], 1)
        x = self.input(shape, self.rng.choice(FLOATS) if kind == "bag" else self.dtype())
        if kind != "bag" and self.chance(0.3):
            x = (
                self.unary(x)
                if self.chance(0.6)
                else self.binary(x, self.input(self.side(shape), self.dtype()))
            )
        picked = self.shape(self.rng.randint(1, 2 if rank > 2 else 3))
        while math.prod(picked) * math.prod(shape) > 200_000 * size:
            picked[picked.index(max(picked))] = 3
        skip = ":, " * axis
        if kind == "index":
            return self.emit(f"{{}}[{skip}{{}}]", x, self.index(picked, size, wraps=True))
        if kind == "select":
            return self.emit(f"{{}}.index_select({axis}, {{}})", x, self.index(picked[:1], size))
        if kind == "embedding":
            padding = self.rng.choice([None, None, 0, -1])
            return self.emit(f"F.embedding({{1}}, {{0}}, {padding})", x, self.index(picked, size))
        if kind == "pair" and shape[axis + 1]:
            indices = (
                self.index(picked, size),
                self.index(self.side(picked) or [1], shape[axis + 1]),
            )
            return self.emit(f"{{}}[{skip}{{}}, {{}}]", x, *indices)
        if kind == "bag":
            return self.bag(x, picked[0], size)
        picked = [self.rng.randint(min(n, 1), n) if self.chance(0.3) else n for n in shape]
        picked[axis] = self.rng.choice(SIZES)
        return self.emit(
            f"{{}}.gather({axis}, {{}})", x, self.index(picked, size, dtypes=[torch.int64])
        )

    def bag(self, table, count, size):
        mode = self.rng.choice(["sum", "mean", "max"])
        if not self.values[table].shape[1] or (mode == "max" and self.special):
            return self.emit("{}[{}]", table, self.index([count], size))
        shape = [count] if self.chance(0.7) else [count, self.rng.choice(SIZES)]
        names = [table, self.index(shape, size, dtypes=[torch.int64])]
        padding = self.rng.choice([None, None, 0])
        form = f"F.embedding_bag({{1}}, {{0}}, mode='{mode}', padding_idx={padding}"
        if len(shape) == 1:
            last = self.chance(0.5)
            cuts = sorted(self.rng.randint(0, count) for _ in range(self.rng.choice(SIZES) - 1))
            names.append(self.bind(torch.tensor([0, *cuts, *[count] * last])))
            form += f", offsets={{2}}, include_last_offset={last}"
        if mode == "sum" and self.chance(0.5):
            names.append(self.input(shape, self.values[table].dtype))
            form += f", per_sample_weights={{{len(names) - 1}}}"
        return self.emit(form + ")", *names, rounds=True)

    def reduce(self, x):
        rank = self.values[x].ndim
        axes = self.rng.sample(range(rank), self.rng.randint(1, rank))
        keep = self.chance(0.4)
        forms = [f"{{}}.sum({axes}, {keep})"] * 3 + [f"{{}}.mean({axes}, {keep})"]
        forms += [f"({{}} * 1.0).{self.rng.choice(['', 'log_'])}softmax({axes[0]})"]
        forms += [f"{{}}.norm(dim={axes}, keepdim={keep})"]
        # PyTorch's gradient for a NaN factor depends on whether any other product has a zero.
        if self.values[x].shape[axes[0]] < 6 and not self.special:
            forms += [f"{{}}.prod({axes[0]}, {keep})"]
        extremes = [f"{{}}.amax({axes}, {keep})", f"{{}}.amin({axes}, {keep})"]
        extremes += [f"{{}}.max({axes[0]}, {keep})[{self.rng.randrange(2)}]"]
        return self.choose(extremes if x not in self.rounded else [], [], forms, x)

    def step(self, x, earlier):
        shape = list(self.values[x].shape)
        kind = self.rng.choice("uubbbrrrevcg")
        if kind == "b":
            return self.binary(x, self.input(self.side(shape), self.dtype()))
        if kind == "e":
            return self.binary(x, self.rng.choice(earlier))
        if kind == "r" and shape:
            return self.reduce(x)
        if kind == "v" and 0 < len(shape) < 6:
            forms = [f"{{}}.permute({self.rng.sample(range(len(shape)), len(shape))})"]
            forms += [f"{{}}.unsqueeze(0).expand({[3, *shape]})", "{}[..., None]", "{}.detach()"]
            return self.emit(self.rng.choice(forms), x)
        if kind == "c" and x not in self.rounded:
            dtype = self.rng.choice(FLOATS if self.special else [*FLOATS, torch.int64, torch.int32])
            return self.emit(f"cast({{}}, {dtype})", x)
        if kind == "g" and 0 < len(shape) < 6 and shape[0]:
            return self.emit("{}[{}]", x, self.index([self.rng.choice(SIZES)], shape[0]))
        return self.unary(x)

    def source(self):
        chain = [self.load()]
        for _ in range(self.rng.randint(0, 5)):
            chain.append(self.step(chain[-1], chain))
        outputs = [chain[-1], *[name for name in chain[:-1] if self.chance(0.15)]]
        body = [*self.live_lines(outputs), f"return {', '.join(outputs)}"]
        return f"def f({', '.join(self.inputs)}):\n    " + "\n    ".join(body)

    def live_lines(self, outputs):
        needed, lines = " ".join(outputs) + " ", []
        for line in reversed(self.lines):
            if re.search(rf"\b{line.split()[0]}\b", needed):
                lines.insert(0, line)
                needed += line + " "
        return lines


def namespace(wide):
    def cast(x, dtype):
        return x.to(dtype).double() if wide and dtype.is_floating_point else x.to(dtype)

    return {"torch": torch, "F": torch.nn.functional, "cast": cast}


def check(seed):
    generator = Generator(seed)
    source = generator.source()
    args = [generator.values[name] for name in generator.inputs]
    plain, wide = namespace(False), namespace(True)
    exec(source, plain)
    exec(source, wide)
    template = TEMPLATES[seed % 4 == 0]
    try:
        compiled = fused(plain["f"], template, dynamic=seed % 5 == 0)
        assert_matches(plain["f"], args, compiled, wide["f"], terms=256)
    except Exception as error:
        layouts = [f"{x.dtype} {list(x.shape)} {x.stride()} {x.requires_grad}" for x in args]
        error.add_note("\n".join([f"seed {seed}, {template}", source, *layouts]))
        raise


if __name__ == "__main__":
    seeds, failures = range(int(sys.argv[1]), int(sys.argv[2])), 0
    for seed in seeds:
        torch._dynamo.reset()
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(repr(error)[:600], *getattr(error, "__notes__", []), "", sep="\n", flush=True)
    print(f"{failures} of {len(seeds)} graphs failed")
    sys.exit(failures != 0)
