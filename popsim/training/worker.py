"""A worker holds some seats on one device. It trains them a block of rounds for each call."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from torch import nn

from popsim.distributed.communicators import Communicator
from popsim.evaluation.dialogue_survey import DialogueSurveyRunner
from popsim.evaluation.pair_scores import PairScores
from popsim.evaluation.survey import PanelMessages, SurveyRunner
from popsim.models.devices import check_device, get_memory_capacity, open_device, set_matmul_precision
from popsim.models.kernels.interface import Kernels
from popsim.models.kernels.selection import create_kernels
from popsim.models.stacking.agent_batch import ComputeContext, has_stacked_forward
from popsim.simulation.config import CommunityConfig
from popsim.simulation.population import Population, plan_local_stacks
from popsim.storage.checkpoint import Arrays
from popsim.storage.corpus.rows import Rows
from popsim.training.assignment import LaneAssigner
from popsim.training.batches import Block, BlockSampler, find_host_dependency
from popsim.training.block_results import BlockMetrics, UtteranceBlock
from popsim.training.checks.kernels import find_kernel_fault
from popsim.training.checks.memory import MemoryEstimate, check_memory, estimate_memory
from popsim.training.executors.executor import BlockOutputs, Executor
from popsim.training.imitation import collect_recent_rewards, sample_demonstrations, train_by_imitation
from popsim.training.output_conversion import collect_utterances, sum_metrics
from popsim.training.step import train_step
from popsim.training.transport import LocalTransport, RemoteTransport

MAX_BLOCK_BYTES = 2**24  # of the inputs that are sampled at once
RECORDING_MEMORY_SHARE = 0.25

Results = tuple[list[BlockMetrics], list[UtteranceBlock]]


class WorkerSetup(NamedTuple):
    """The arguments that the coordinator computes for one worker."""

    worker_index: int
    worker_indices: np.ndarray
    """For each seat, the worker that holds it."""
    thread_count: int
    typical_pairings: list[np.ndarray]
    """Tables of some rounds on each graph, from which the lanes of each stack are counted."""
    communicator: Communicator | None
    """`None` if the worker holds both roles."""


class _QueuedCall(NamedTuple):
    rounds: range
    blocks: list[tuple[Block, BlockOutputs]]


class Worker:
    """The actor that trains and surveys the agents of some seats.

    Args:
        device: The name of its torch device.
        config: The run's config.
        setup: Its seats, threads and communicator.
        saved: A checkpoint's arrays for its seats, or initial weights under `start/`, and a frozen eye.
    """

    def __init__(self, device: str, config: CommunityConfig, setup: WorkerSetup, saved: Arrays) -> None:
        self._config, self._setup, self._device = config, setup, check_device(device)
        self._notices: dict[str, None] = {}
        self._queued: deque[_QueuedCall] = deque()
        self._block_rounds, self._is_deterministic = 1, False
        seats, world = (
            np.flatnonzero(setup.worker_indices == setup.worker_index),
            config.world.build(config.seed),
        )
        self._memory = estimate_memory(
            config, world, plan_local_stacks(config, seats), *get_memory_capacity(self._device)
        )
        check_memory([self._memory])
        with ExitStack() as cleanup:
            # Workers of one process share torch's flags, so each keeps them set until all are closed.
            cleanup.enter_context(self._activate("float32"))
            self.population = Population(
                config, world, seats, self._device, self._create_compute("float32"), saved
            )
            stacks = [*self.population.stacks.values(), *filter(None, [self.population.common_eye])]
            modules = [module for stack in stacks for module in stack.template.values()]
            host_dependency = find_host_dependency(self.population)
            self._is_deterministic = bool(host_dependency) or not all(
                has_stacked_forward(type(m)) for m in modules
            )
            cleanup.enter_context(self._activate(config.precision))
            self._prepare_training(modules, host_dependency)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Restore the process's settings, and free the device's memory."""
        self._cleanup.close()
        vars(self).clear()

    def connect(self) -> tuple[MemoryEstimate, int]:
        """Join the other workers. Returns the memory that this one needs, and the bytes of its checkpoint."""
        if self._setup.communicator:
            self._setup.communicator.connect(self._device)
        stacks = [*self.population.stacks.values(), *filter(None, [self.population.common_eye])]
        return self._memory, sum(3 * stack.weights.nbytes for stack in stacks)

    def train(self, rounds: range, table: np.ndarray) -> Results:
        """Run `train_step`, through the executor, for each of `rounds`.

        Args:
            rounds: Consecutive round indices.
            table: [rounds, pairings] `PAIRING_DTYPE` records, from `PairSampler.sample`.

        Returns:
            The metrics and utterances of this call or, on a GPU, which is asynchronous, of the previous call.
        """
        if not self._queued:
            self._last_finish = time.perf_counter()
        blocks = []
        with self._activate(self._config.precision):
            for shape, run in self._assigner.split_by_shape(table):
                start = run.start
                while start < run.stop:
                    part = slice(start, start := min(run.stop, start + self._block_rounds))
                    block = self._sampler.sample(rounds[part], table[part], shape)
                    is_stored = np.array(block.rounds) % self._config.store_every == 0
                    blocks.append((block, self._executor.run_block(block, is_stored)))
                    byte_count = sum(array.nbytes for array in block.inputs.values())
                    self._block_rounds = max(1, MAX_BLOCK_BYTES * len(block.rounds) // byte_count)
                    block.inputs.clear()
        self._queued.append(_QueuedCall(rounds, blocks))
        return self._collect(1 if self._device.type == "cuda" else 0)

    def finish_training(self) -> Results:
        """Wait for the device, and return the results that `train` has not."""
        return self._collect(0)

    def sample_demonstrations(
        self, round: int, newborns: np.ndarray, elders: np.ndarray, are_peers: bool = False
    ) -> Rows | None:
        """Return the `imitations` rows of the local seats among [newborns, utterances] `elders`, if any."""
        with self._activate("float32"):
            return sample_demonstrations(self.population, round, newborns, elders, are_peers)

    def collect_recent_rewards(self) -> np.ndarray:
        """Run `imitation.collect_recent_rewards`."""
        with self._activate("float32"):
            return collect_recent_rewards(self.population)

    def imitate_peers(self, round: int, students: np.ndarray, *demonstrations: Rows | None) -> None:
        """The local senders among the ids `students` take one step on the `demonstrations`."""
        with self._activate(self._config.precision):
            rows = [some for some in demonstrations if some]
            train_by_imitation(self.population, self._compute, round, students, rows, are_peers=True)

    def replace_agents(self, round: int, newborns: np.ndarray, *demonstrations: Rows | None) -> None:
        """The newborns take their seats, and the senders among them imitate the `demonstrations`."""
        with self._activate(self._config.precision):
            self.population.replace_agents(newborns)
            if rows := [some for some in demonstrations if some]:
                senders = newborns[self._config.community.seats.is_sender(newborns)]
                train_by_imitation(self.population, self._compute, round, senders, rows)

    def describe_panel(self, round: int) -> tuple[Rows, list[Rows], PanelMessages]:
        """Run `SurveyRunner.describe_panel` in float32."""
        with self._activate("float32"):
            return self._survey.describe_panel(round)

    def score_pairs(
        self, round: int, pairs: np.ndarray, columns: dict[str, np.ndarray], *descriptions: PanelMessages
    ) -> tuple[list[Rows], list[Rows], list[Rows], PairScores]:
        """Run `SurveyRunner.score_pairs` in float32."""
        with self._activate("float32"):
            return self._survey.score_pairs(round, pairs, columns, list(descriptions))

    def export_senders(self, round: int) -> tuple[np.ndarray, Arrays] | None:
        """Return this worker's seats and state for `score_dialogues`, or `None` if it holds both roles."""
        return (
            None if self.population.get_plans("receiver") else (self.population.seats, self.get_state(round))
        )

    def score_dialogues(
        self,
        round: int,
        pairs: np.ndarray,
        columns: dict[str, np.ndarray],
        *exports: tuple[np.ndarray, Arrays] | None,
    ) -> tuple[list[Rows], list[Rows], PairScores]:
        """Run `DialogueSurveyRunner.score_pairs` in float32, with copies of other workers' senders."""
        own = self.population
        with self._activate("float32"):
            copies = [
                Population(self._config, own.world, seats, self._device, own.compute, state)
                for seats, state in filter(None, exports)
            ]
            return self._dialogue_survey.score_pairs(round, pairs, columns, copies or [own])

    def get_state(self, round: int) -> Arrays:
        """Return this worker's arrays of the checkpoint at `round`."""
        with self._activate("float32"):
            return self.population.get_state(round)

    @cached_property
    def _survey(self) -> SurveyRunner:
        return SurveyRunner(self.population)

    @cached_property
    def _dialogue_survey(self) -> DialogueSurveyRunner:
        return DialogueSurveyRunner(self.population)

    @contextmanager
    def _activate(self, precision: str) -> Iterator[None]:
        """Thread counts and the current GPU belong to a thread, and a call may come on any."""
        with open_device(self._device, self._setup.thread_count, self._is_deterministic):
            set_matmul_precision(self._device, precision)
            yield

    def _create_compute(self, precision: str) -> ComputeContext:
        report = self._notices.setdefault
        try:
            return ComputeContext(
                create_kernels(self._device, precision, self._setup.thread_count), precision, report
            )
        except ImportError as error:
            report(f"Agents run as plain modules, since the kernels cannot be imported: {error}.")
            return ComputeContext(Kernels(), precision, report)

    def _prepare_training(self, modules: list[nn.Module], host_dependency: str | None) -> None:
        population, setup, report = self.population, self._setup, self.population.compute.report_slow_path
        self._assigner = LaneAssigner(self._config.community.seats, population.plans, setup.typical_pairings)
        self._sampler = BlockSampler(population, self._assigner, setup.worker_indices)
        self._compute = self._create_compute(self._config.precision)
        if fault := find_kernel_fault(population, self._compute, self._assigner.usual_shape.lane_counts):
            report(f"Agents run as plain modules, and not on the {self._device.type} kernels, since {fault}.")
            self._compute = ComputeContext(Kernels(), self._config.precision, report)
            population.compute = ComputeContext(Kernels(), "float32", report)
        transport = RemoteTransport(setup.communicator) if setup.communicator else LocalTransport()
        step = partial(train_step, population, transport=transport, compute=self._compute)
        max_bytes = int(
            RECORDING_MEMORY_SHARE * self._memory.capacity * len(population.seats) / len(setup.worker_indices)
        )
        self._executor = Executor(step, modules, self._sampler, transport, self._device, max_bytes, report)
        if type(self._compute.kernels) is Kernels:
            self._executor.disable_replay("there are no kernels")
        elif host_dependency:
            self._executor.disable_replay(host_dependency)

    def _collect(self, remaining: int) -> Results:
        metrics, utterances = [], []
        while len(self._queued) > remaining:
            rounds, blocks = self._queued.popleft()
            sums = {}
            for block, (series, event) in blocks:
                if event is not None:
                    event.synchronize()
                start = block.rounds.start - rounds.start
                for name, values in sum_metrics(self._config, block, series).items():
                    if name not in sums:
                        sums[name] = np.zeros((len(rounds), values.shape[1]))
                    sums[name][start : start + len(values)] = values
                utterances += collect_utterances(self._config, block, series)
            now = time.perf_counter()
            metrics.append(BlockMetrics(rounds, now - self._last_finish, sums, list(self._notices)))
            self._last_finish = now
        return metrics, utterances
