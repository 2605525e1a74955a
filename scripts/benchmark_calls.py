"""Times one call of a model in mpsrun and in its peers. Each is made ready once, and then they take turns."""

import copy
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import numpy as np
import torch
import torchscript
from benchmark_models import MODELS, Policy
from torch import Tensor, nn

MPSRUN = Path(__file__).parents[1] / "build" / "bin" / "mpsrun"
MODES = {
    "auto": ["--optimize", "auto"],
    "mlx": ["--optimize", "auto", "--engine", "mlx", "--fallback", "error"],
    "portable": ["--optimize", "auto", "--portable"],
}
ROUND_SECONDS = 0.15  # As in `mpsrun bench`.


@dataclass
class Subject:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    path: Path

    @property
    def flags(self) -> list[Any]:
        return [self.path, "-i", self.path.with_suffix(".npz")]


def export(name: str, batch: int, device: str, folder: Path) -> Subject:
    """Traced on the device, since Python cannot move a MiniLM that was traced on the CPU."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](batch)
    subject = Subject(model.eval().to(device), tuple(tensor.to(device) for tensor in inputs), folder / f"{name}.pt")
    np.savez(subject.path.with_suffix(".npz"), *inputs)
    if isinstance(model, Policy):
        torchscript.script(subject.model).save(subject.path)
    else:
        torchscript.trace(subject.model, subject.inputs, check_trace=False).save(subject.path)
    return subject


def save_pt2(subject: Subject) -> Subject:
    exported = replace(subject, path=subject.path.with_suffix(".pt2"))
    torch.export.save(torch.export.export(subject.model, subject.inputs), exported.path)
    return exported


def eager(subject: Subject) -> Callable[[], object]:
    return partial(subject.model, *subject.inputs)


def loaded(subject: Subject) -> Callable[[], object]:
    is_exported = subject.path.suffix == ".pt2"
    model = torch.export.load(subject.path).module() if is_exported else torchscript.load(subject.path)
    return partial(model, *subject.inputs)


def frozen(subject: Subject) -> Callable[[], object]:
    return partial(torchscript.freeze(torchscript.load(subject.path.with_suffix(".pt"))), *subject.inputs)


def compiled(subject: Subject) -> Callable[[], object]:
    return partial(torch.compile(copy.deepcopy(subject.model), mode="reduce-overhead"), *subject.inputs)


def onnx_runtime(subject: Subject) -> Callable[[], object]:
    import onnxruntime

    path = subject.path.with_suffix(".onnx")
    torch.onnx.export(subject.model, subject.inputs, path, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), subject.inputs, strict=True)}
    return partial(session.run, None, feed)


# How each is made ready, and the kind of file that it starts from.
RIVALS: dict[str, tuple[Callable[[Subject], Callable[[], object]], str]] = {
    "eager": (eager, ".pt"),
    "Python": (loaded, ".pt"),
    "Python .pt2": (loaded, ".pt2"),
    "frozen": (frozen, ".pt"),
    "torch.compile": (compiled, ".pt"),
    "ONNX Runtime": (onnx_runtime, ".pt"),
}


@dataclass
class Contest:
    device: str
    batch: int
    rivals: list[str]
    modes: list[str]
    formats: list[str]
    turns: int
    folder: Path

    @property
    def rounds_in_turn(self) -> int:
        """The first only warms up. A CPU needs more, since few of its calls fit in one."""
        return 8 if self.device == "cpu" else 2


class PythonPeer:
    """Timed as mpsrun times itself: with the inputs on the device, and a wait after each call."""

    def __init__(self, call: Callable[[], object], contest: Contest) -> None:
        self.call, self.contest = call, contest
        self.medians: list[float] = []
        for _ in range(5):  # TorchScript and torch.compile do their work in the first calls.
            call()

    def take_turn(self) -> None:
        self.medians += [self.time_round() for _ in range(self.contest.rounds_in_turn)]

    def time_round(self) -> float:
        synchronize = torch.get_device_module(self.contest.device).synchronize
        times, end = [], time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < end:
            self.call()
            synchronize()
            times.append((time.perf_counter() - start) * 1000)
        return statistics.median(times)

    def round_medians(self) -> list[float]:
        return self.medians


class MpsrunPeer:
    """One `mpsrun bench`, which is stopped between its turns."""

    def __init__(self, flags: list[Any], contest: Contest) -> None:
        self.contest = contest
        self.next_round = 1
        self.rounds = contest.turns * contest.rounds_in_turn
        # One more, at whose start the last turn ends.
        command = [MPSRUN, "bench", *flags, "-d", contest.device, "--rounds", self.rounds + 1, "--json", "-v"]
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
        )
        self.stop_at_next_round()

    def stop_at_next_round(self) -> None:
        if not any(f"timing round {self.next_round} of" in line for line in self.process.stderr or []):
            raise RuntimeError(f"mpsrun ended early: {self.process.communicate()[0]}")
        os.killpg(self.process.pid, signal.SIGSTOP)

    def take_turn(self) -> None:
        self.next_round += self.contest.rounds_in_turn
        os.killpg(self.process.pid, signal.SIGCONT)
        self.stop_at_next_round()

    def round_medians(self) -> list[float]:
        os.killpg(self.process.pid, signal.SIGCONT)
        report = json.loads(self.process.communicate()[0])
        if report["exit_code"] != 0:
            raise RuntimeError(f"mpsrun failed: {report['error']}")
        medians: list[float] = report["bench"]["cases"][-1]["round_medians_ms"]
        return medians[: self.rounds]


Peers = dict[str, PythonPeer | MpsrunPeer]
Times = dict[str, Any]  # For each peer, an array of its ms in each turn.


def make_ready(name: str, contest: Contest) -> Peers:
    files = {".pt": export(name, contest.batch, contest.device, contest.folder)}
    if ".pt2" in contest.formats:
        files[".pt2"] = save_pt2(files[".pt"])
    peers: Peers = {}
    for rival in contest.rivals:
        prepare, suffix = RIVALS[rival]
        if suffix in files:
            peers[rival] = PythonPeer(prepare(files[suffix]), contest)
    for mode in contest.modes:
        for suffix in contest.formats:
            peers[f"{mode} {suffix}"] = MpsrunPeer([*files[suffix].flags, *MODES[mode]], contest)
    return peers


def take_turns(peers: Peers, contest: Contest) -> Times:
    """Every other time, they go in the opposite order."""
    for turn in range(contest.turns):
        for peer in list(peers.values())[:: -1 if turn % 2 else 1]:
            peer.take_turn()
    by_turn = {name: np.reshape(peer.round_medians(), (contest.turns, -1)) for name, peer in peers.items()}
    return {name: np.median(rounds[:, 1:], axis=1) for name, rounds in by_turn.items()}


def time_model(name: str, contest: Contest, all_ready: Barrier, alone: Lock) -> Times:
    warnings.simplefilter("ignore")
    with torch.no_grad():
        try:
            peers = make_ready(name, contest)
        finally:
            all_ready.wait()
        with alone:
            return take_turns(peers, contest)


def time_models(names: list[str], contest: Contest, jobs: int) -> Iterator[Future[Times]]:
    """Makes `jobs` models ready at once, each in a process of its own. While one is timed, nothing else runs."""
    context = multiprocessing.get_context("spawn")
    for first in range(0, len(names), jobs):
        group = names[first : first + jobs]
        with context.Manager() as manager, ProcessPoolExecutor(len(group), context) as pool:
            all_ready, alone = manager.Barrier(len(group)), manager.Lock()
            yield from [pool.submit(time_model, name, contest, all_ready, alone) for name in group]
