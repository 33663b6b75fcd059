"""Serve the click model over HTTP, while another process trains it and exports deltas.

    pip install duckdb pyarrow starlette uvicorn prometheus-client
    python examples/serve_http.py
    curl localhost:8000/score --json '{"userId": ["15", "73"], "movieId": ["356", "1"]}'
    curl localhost:8000/metrics

It trains on MovieLens, or on a file as examples/clicks.py does. The server listens on loopback
only, and has no authentication.
"""

import argparse
import asyncio
import itertools
import logging
import multiprocessing
import signal
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import fields
from multiprocessing.connection import Connection

import numpy as np
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import click_log
import keyrow

BATCH = 256
MOST_BYTES = 1 << 20
MOST_SAMPLES = 4096


def train(options: argparse.Namespace, folder: str, server: Connection) -> None:
    """Export the model, tell the server its columns, and add deltas for as long as that lives."""
    import torch

    import clicks

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server ends it.
    torch.set_num_threads(1)
    if options.file is None and not options.ids:
        options.ids = ["userid", "movieid"]
    with click_log.opened(options) as log:
        model = clicks.DeepFM(log.ids, 0, 16)
        optimizer = keyrow.optim.AdamW(model.parameters(), lr=3e-3)
        batches = (batch for _ in itertools.count() for batch in clicks.batches(log, BATCH))
        if next(clicks.batches(log, BATCH), None) is None:
            sys.exit(f"{options.file}: it has no rows")
        example = dict.fromkeys(log.ids, torch.arange(3)), torch.zeros(3, 0)
        keyrow.serve.export(model, example, folder, options.dtype)
        server.send(log.ids)
        for deltas in itertools.count(1):
            due = time.monotonic() + options.interval
            while time.monotonic() < due:
                clicks.step(model, optimizer, next(batches), BATCH)
            if server.poll():  # It has closed its end.
                return
            if deltas % 100 == 0:  # A whole export frees the deltas' space on the disk.
                keyrow.serve.export(model, example, folder, options.dtype)
            else:
                keyrow.serve.export_delta(model, folder)


class TableMetrics(Collector):
    def __init__(self, served: keyrow.serve.Served) -> None:
        self.served = served

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("keyrow_step", "Deltas since the export", self.served.step)
        stats = {name: table.stats() for name, table in self.served.tables.items()}
        for field in fields(keyrow.Stats):
            kind = GaugeMetricFamily if field.name == "bytes" else CounterMetricFamily
            metric = kind(f"keyrow_{field.name}", f"Stats.{field.name}", labels=["table"])
            for table, each in stats.items():
                metric.add_metric([table], getattr(each, field.name))
            yield metric


def keys_of(body: object, features: list[str]) -> dict[str, np.ndarray]:
    if not isinstance(body, dict) or sorted(map(click_log.plain, body)) != features:
        raise ValueError(f"send an object with a list of IDs for each of {features}")
    for column, ids in body.items():
        if not isinstance(ids, list) or not all(isinstance(each, str) for each in ids):
            raise ValueError(f"{column} must be a list of strings")
    sizes = {len(ids) for ids in body.values()}
    if len(sizes) > 1 or not 1 <= min(sizes) <= MOST_SAMPLES:
        raise ValueError(f"the lists must have one length, from 1 to {MOST_SAMPLES}")
    return {click_log.plain(column): keyrow.hash_strings(ids) for column, ids in body.items()}


def application(served: keyrow.serve.Served, features: list[str], interval: float) -> Starlette:
    async def score(request: Request) -> Response:
        try:
            keys = keys_of(await request.json(), features)
        except (ValueError, RecursionError) as error:
            return JSONResponse({"error": str(error)}, 400)
        numbers = np.zeros((len(next(iter(keys.values()))), 0))
        logits = await asyncio.to_thread(served, keys, numbers)
        return JSONResponse({"scores": (0.5 + 0.5 * np.tanh(logits / 2)).tolist()})

    def metrics(_: Request) -> Response:
        return Response(generate_latest(TableMetrics(served)), media_type=CONTENT_TYPE_LATEST)

    async def follow() -> None:
        while True:
            await asyncio.sleep(interval)
            try:
                await asyncio.to_thread(served.refresh)
            except (OSError, ValueError):
                logging.exception("The model stays at step %d", served.step)

    @asynccontextmanager
    async def following(_: Starlette) -> AsyncIterator[None]:
        task = asyncio.create_task(follow())
        yield
        task.cancel()

    routes = [Route("/score", score, methods=["POST"]), Route("/metrics", metrics)]
    return Starlette(routes=routes, lifespan=following, max_body_size=MOST_BYTES)


def main(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the folder goes too.
    listening = socket.create_server(("127.0.0.1", options.port))
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        trainer = spawning.Process(target=train, args=(options, folder, theirs))
        trainer.start()
        theirs.close()
        try:
            features = ours.recv()
            served = keyrow.serve.load(folder)
            print(f"Listening on http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
            app = application(served, features, options.interval)
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
        except EOFError:
            sys.exit("The trainer failed before its first export.")
        except KeyboardInterrupt:
            pass
        finally:
            trainer.terminate()
            trainer.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    click_log.add_arguments(parser, numeric=False)
    parser.add_argument("--dtype", default="int8", help="of the served rows")
    parser.add_argument("--interval", type=float, default=2, help="seconds between deltas")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    main(parser.parse_args())
