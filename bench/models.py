"""Times whole models, from raw IDs to the optimizer's step. docs/performance.md has the method."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import keyrow
from harness import Timings, check, race
from peers import Peer, is_installed
from peers.dense_parts import LR, Din, Dlrm, after_lookup, attend, dense_part, loss_of, trainer

Batch = tuple[Tensor, Tensor, Tensor, Tensor]  # IDs and lengths by feature, numbers, and labels.
LONGEST_HISTORY = 100
DENSE = "the dense part alone"


@dataclass
class Jagged:
    """As much of TorchRec's KeyedJaggedTensor as keyrow needs."""

    ids: Tensor
    counts: Tensor

    def keys(self) -> list[str]:
        return ["history", "f0"]

    def values(self) -> Tensor:
        return self.ids

    def lengths(self) -> Tensor:
        return self.counts


class Workload:
    """DLRM has one ID a sample in each of 26 tables. The other has a history and a candidate."""

    def __init__(self, model: str, samples: int) -> None:
        self.model, self.samples, self.rng = model, samples, np.random.default_rng(0)
        shape = (Dlrm.FEATURES, 1 << 17, Dlrm.DIM) if model == "dlrm" else (1, 1 << 20, Din.DIM)
        self.tables, self.rows, self.dim = shape
        # TorchRec takes no negative ID. They are in order of popularity.
        self.keys = self.rng.integers(2**63 - 1, size=shape[:2])
        self.values = self.rng.standard_normal(shape, dtype=np.float32) / 10

    def draw(self) -> Batch:
        lengths = np.ones((max(self.tables, 2), self.samples), np.int64)
        if self.model == "attention":
            lengths[0] = self.rng.integers(1, LONGEST_HISTORY + 1, self.samples)
        chances = self.rng.random((self.tables, lengths.sum() // self.tables))
        ids = np.take_along_axis(self.keys, (self.rows**chances).astype(np.int64) - 1, 1)
        numbers, labels = torch.randn(self.samples, Dlrm.NUMBERS), torch.rand(self.samples).round()
        return torch.tensor(ids.ravel()), torch.tensor(lengths.ravel()), numbers, labels

    def ours(self, compiles: bool) -> Callable[[Batch], Tensor]:
        dense, dims = dense_part(self.model), {f"f{n}": self.dim for n in range(self.tables)}
        if self.model == "dlrm":
            tables = keyrow.nn.EmbeddingCollection(dims, concat=True)
        else:
            tables = keyrow.nn.EmbeddingCollection(dims, {"history": "f0"}, mode=None)
        for table, keys, values in zip(tables.tables.values(), self.keys, self.values, strict=True):
            keys = self.rng.permutation(keys)
            table.assign(keys, values[keys % self.rows])

        def dlrm(ids: Tensor, lengths: Tensor, *rest: Tensor) -> Tensor:
            return loss_of(dense, tables(ids.view(self.tables, -1).T), *rest)

        def attention(ids: Tensor, lengths: Tensor, *rest: Tensor) -> Tensor:
            rows = tables(Jagged(ids, lengths))
            return loss_of(
                dense, attend(rows["history"], rows["f0"], lengths[: self.samples]), *rest
            )

        loss: Callable[..., Tensor] = dlrm if self.model == "dlrm" else attention
        parameters = [*tables.parameters(), *dense.parameters()]
        return trainer(
            torch.compile(loss, backend="keyrow", fullgraph=True) if compiles else loss,
            keyrow.optim.Adagrad(parameters, LR, fused=True),
        )

    def hashed(self, compiles: bool) -> Callable[[Batch], Tensor]:
        """All tables are one, which is quickest. Inductor cannot make its sparse gradient."""
        weight = torch.tensor(self.values).flatten(0, 1).requires_grad_()
        firsts = torch.arange(self.tables)[:, None] * self.rows
        rest, optimizer = after_lookup(self.model, compiles)

        def loss(ids: Tensor, *others: Tensor) -> Tensor:
            places = (ids.view(self.tables, -1) % self.rows + firsts).T
            return rest(functional.embedding(places, weight, sparse=True).flatten(1), *others)

        return trainer(loss, torch.optim.Adagrad([weight], LR), optimizer)

    def dense(self) -> Callable[[Batch], Tensor]:
        dense = dense_part(self.model)
        pooled = torch.randn(self.samples, max(self.tables, 2) * self.dim) / 10
        loss = torch.compile(loss_of)
        return trainer(
            lambda ids, lengths, *rest: loss(dense, pooled.detach().requires_grad_(), *rest),
            torch.optim.Adagrad(dense.parameters(), LR, fused=True),
        )

    def peer(self, managed: bool) -> Peer:
        def arrays(batch: Batch) -> list[Any]:
            return [x.numpy() for x in batch]

        keys, size = self.keys if managed else None, len(self.draw()[0]) // self.tables
        return Peer("torchrec", "Model", arrays, self.model, self.values, keys, size)


def measure(work: Workload, match: list[str], rounds: int) -> Timings:
    makers: dict[str, Callable[[], Any]] = {
        "keyrow, compiled": lambda: work.ours(compiles=True),
        "keyrow, eager": lambda: work.ours(compiles=False),
        "hashed PyTorch, compiled": lambda: work.hashed(compiles=True),
        "hashed PyTorch, eager": lambda: work.hashed(compiles=False),
    }
    if is_installed("torchrec"):
        makers["hashed TorchRec"] = lambda: work.peer(managed=False)
        makers["TorchRec, managed collisions"] = lambda: work.peer(managed=True)
    makers[DENSE] = work.dense
    contenders = {n: make() for n, make in makers.items() if any(m in n for m in match)}

    # All start with the same weights, but managed collisions give an ID another row.
    batch = work.draw()
    losses = {name: float(train(batch)) for name, train in contenders.items()}
    alike = [name for name in losses if name != DENSE and "managed" not in name]
    for name in alike:
        check(name, losses[name], losses[alike[0]])
    for name, train in contenders.items():
        assert min(float(train(batch)) for _ in range(5)) < losses[name], f"{name} does not learn"
    return race(contenders, work.draw, rounds, calls=4)


def report(model: str, samples: int, timings: Timings) -> None:
    print(f"\n| {model} | samples a second | ms a step | spread | over the first |")
    print("| --- " * 5 + "|")
    first = next(iter(timings.values()))["median"]
    for name, t in timings.items():
        ms, spread = t["median"], (t["q3"] - t["q1"]) / t["median"]
        print(
            f"| {name} | {samples / ms * 1e3:,.0f} | {ms:.3g} | {spread:.0%} | {ms / first:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["dlrm", "attention"])
    parser.add_argument("--match", nargs="+", default=[""], help="only contenders with such a name")
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, default=Path("build/bench/models.json"))
    options = parser.parse_args()
    if not is_installed("torchrec"):
        print("TorchRec is left out: `make bench-peers` installs it")
    torch.sparse.check_sparse_tensor_invariants.disable()  # The default, which warns unless chosen.
    results = {}
    for model in options.models or ["dlrm", "attention"]:
        results[model] = measure(Workload(model, options.samples), options.match, options.rounds)
        report(model, options.samples, results[model])
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
