"""A survey: every sender describes the panel, and pairs are scored, greedily and without learning.

Shapes: S senders, I scored items of the panel, T steps, V symbols, C candidates, H hidden units.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from popsim.community.seats import ROLES
from popsim.evaluation.noise_control import NoiseControl
from popsim.evaluation.pair_scores import PairScores, ScoreRecorder
from popsim.evaluation.survey_panel import SurveyPanel
from popsim.games.game import DeviceDeal, Game
from popsim.games.receiver_inference import encode_message, judge_states
from popsim.games.reconstruction import Reconstruction
from popsim.games.referential import Referential
from popsim.models.channels import Channel
from popsim.models.outcome import Outcome
from popsim.models.sampling import TokenSampler
from popsim.models.stacking.agent_batch import AgentBatch
from popsim.simulation.population import CHUNK_FLOATS, Population
from popsim.simulation.sections import StackPlan
from popsim.simulation.survey_settings import sample_indices
from popsim.storage.corpus.rows import Rows

# Cross-play encodes equal messages only once, so its chunks hold this many times more games.
CROSSPLAY_CHUNK_FACTOR = 16


class PanelMessages(NamedTuple):
    """The messages of one worker's senders for the panel's scored items.

    Attributes:
        senders: [S] agent ids, in seat order.
        messages: [S, I, T] symbols.
        vectors: [S, I, T, V], only on a channel without symbols.
        candidates: [I, C, H] features, only if a shared eye encodes the receivers' candidates.
        noise_control: The same for the stimuli of `NoiseControl`, only with `survey.noise_control`.
    """

    senders: np.ndarray
    messages: np.ndarray
    vectors: np.ndarray | None
    candidates: np.ndarray | None
    noise_control: "PanelMessages | None" = None


class PairBatch(NamedTuple):
    """The receivers' inputs for some pairs, with one lane for each pair."""

    indices: np.ndarray
    """[lanes] indices of the pairs."""
    receivers: AgentBatch
    deal: DeviceDeal
    states: Tensor
    """[lanes, I, H] encodings of the messages."""
    candidates: Tensor | None
    """[lanes, I, C, H] features."""


class SurveyRunner:
    """Runs surveys on one worker's `population`: `describe_panel`, and then `score_pairs`.

    `panel` is by default that of the population's config and world.
    """

    def __init__(self, population: Population, panel: SurveyPanel | None = None) -> None:
        self._population, self._config, self._device = population, population.config, population.device
        self._seats = self._config.community.seats
        self._panel = panel or SurveyPanel(self._config, population.world)
        # Only these games are known to answer with a meaning.
        names_meaning = is_judged_as(self._config.game, Reconstruction, Referential)
        self._scored_attributes = population.world.descriptive_attributes if names_meaning else ()

    @torch.no_grad()
    def describe_panel(self, round: int) -> tuple[Rows, list[Rows], PanelMessages]:
        """Generate the message of each of this worker's senders for every item of the panel.

        Args:
            round: The value of the rows' `round` column.

        Returns:
            The rows of `surveys`, the senders' rows of `representations`, and the input of `score_pairs`.
        """
        config, panel = self._config, self._panel
        panel_messages, all_messages, representations = self._describe_stimuli(round, None)
        if config.survey.noise_control:
            noise_messages = self._describe_stimuli(round, panel.noise_control)[0]
            panel_messages = panel_messages._replace(noise_control=noise_messages)
        rows = {
            "replicate": self._seats.replicate[self._seats.get_indices(panel_messages.senders)].repeat(
                len(panel)
            ),
            "round": round,
            "sender": panel_messages.senders.repeat(len(panel)),
            "item": np.tile(np.arange(len(panel)), len(all_messages)),
            "split": np.tile(panel.splits, len(all_messages)),
            "message": config.channel.stored(all_messages).reshape(-1, config.message.length),
            "meaning": np.tile(panel.meanings, (len(all_messages), 1)),
        }
        return rows, representations, panel_messages

    @torch.no_grad()
    def score_pairs(
        self, round: int, pairs: np.ndarray, columns: dict[str, np.ndarray], by_worker: list[PanelMessages]
    ) -> tuple[list[Rows], list[Rows], list[Rows], PairScores]:
        """Score the cross-play of the pairs whose receivers are on this worker.

        Args:
            round: The value of the rows' `round` column.
            pairs: [pairs, 2] sender and receiver seats, over all workers.
            columns: Further [pairs] columns of the `crossplay` table.
            by_worker: The messages from `describe_panel` of every worker that holds senders, in seat order.

        Returns:
            The rows of `crossplay`, the receivers' rows of `representations`, the rows of `answers`, and the
            local pairs' other scores.
        """
        config, panel, population = self._config, self._panel, self._population
        senders = np.concatenate([result.senders for result in by_worker])
        messages = _DistinctMessages(by_worker, self._device)
        is_local = np.isin(pairs[:, 1], population.seats)
        is_answered = self._select_answered_pairs(pairs, columns)[is_local]
        pairs, receivers = pairs[is_local], np.zeros(is_local.sum(), np.int64)
        for plan, indices in population.group_by_stack(pairs[:, 1]):
            stack = population.stacks[plan.name]
            receivers[indices] = stack.agent_ids[stack.get_rows(pairs[indices, 1])]
        pair_columns = {
            "replicate": self._seats.replicate[pairs[:, 1]],
            "sender": senders[pairs[:, 0]],
            "receiver": receivers,
        }
        answer_rows: list[Rows] = []
        recorder = ScoreRecorder(panel, len(pairs))
        shuffle = torch.tensor(panel.shuffled_indices, device=self._device)
        for batch in self._iterate_batches(pairs, messages, None):
            outcome = self._judge(batch)
            answers, correct = outcome.answer.cpu().numpy(), outcome.correct.cpu().numpy()
            shuffled = self._judge(batch._replace(states=batch.states[:, shuffle]))
            recorder.record_accuracy(batch.indices, correct, shuffled.correct.cpu().numpy())
            for index, attribute in enumerate(self._scored_attributes):
                has_value = answers[..., index] == panel.deal["meanings"][..., index]
                recorder.record_means(f"attribute_accuracy/{attribute.name}", batch.indices, has_value)
            if (lanes := is_answered[batch.indices]).any():
                answered = {name: column[batch.indices[lanes]] for name, column in pair_columns.items()}
                answer_rows.append(
                    {"round": round, **self._build_answer_rows(answered, answers[lanes], correct[lanes])}
                )
        if noise_by_worker := [result.noise_control for result in by_worker if result.noise_control]:
            noise_messages = _DistinctMessages(noise_by_worker, self._device)
            for batch in self._iterate_batches(pairs, noise_messages, panel.noise_control):
                recorder.record_means(
                    "noise_accuracy", batch.indices, self._judge(batch).correct.cpu().numpy()
                )

        local_columns = {name: column[is_local] for name, column in columns.items()}
        crossplay, scores = recorder.build_rows({"round": round, **pair_columns, **local_columns})

        # In each replicate, the nth sampled receiver encodes the nth sampled sender's messages.
        sender_seats, receiver_seats = (
            config.survey.sample_seats(config.community, role, config.seed) for role in ROLES
        )
        sender_seats = sender_seats[
            :, np.arange(receiver_seats.shape[1]) % max(1, sender_seats.shape[1])
        ].reshape(-1)
        representations = []
        for plan, indices in population.group_by_stack(receiver_seats.reshape(-1)):
            stack = population.stacks[plan.name]
            for part in _split_range(len(indices), population.get_chunk_size(plan) // len(panel.games)):
                seats, source_seats = receiver_seats.reshape(-1)[indices[part]], sender_seats[indices[part]]
                message_ids = messages.ids[source_seats, : len(panel.games)]
                states = self._encode_messages(
                    plan, population.select_for_evaluation(stack, seats), messages, message_ids
                )
                agent_ids = stack.agent_ids[stack.get_rows(seats)]
                representations.append(
                    self._build_vector_rows(round, "receiver", agent_ids, senders[source_seats], states)
                )
        return crossplay, representations, answer_rows, scores

    def iterate_batches(self, pairs: np.ndarray, by_worker: list[PanelMessages]) -> Iterator[PairBatch]:
        """Yield the receivers' inputs for local `pairs`. The arguments are those of `score_pairs`."""
        return self._iterate_batches(pairs, _DistinctMessages(by_worker, self._device), None)

    def _select_answered_pairs(self, pairs: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        """Return [pairs] flags of a fixed sample of `survey.answers` pairs in each replicate."""
        config, is_selected = self._config, np.zeros(len(pairs), bool)
        # Pairs ascend by sender, and so by replicate.
        uniform = np.flatnonzero(~columns["extra"]).reshape(config.community.replicates, -1)
        sample = sample_indices(*uniform.shape, config.survey.answers, config.seed, "answered pairs")
        is_selected[np.take_along_axis(uniform, sample, 1)] = True
        return is_selected

    def _build_answer_rows(self, pair_columns: Rows, answers: np.ndarray, correct: np.ndarray) -> Rows:
        """Return `answers` rows for [pairs] columns, [pairs, I, any] `answers` and [pairs, I] `correct`."""
        panel, items, pair_count = self._panel, self._panel.scored_items, len(answers)
        return {
            **{name: column.repeat(len(items)) for name, column in pair_columns.items()},
            "item": np.tile(items, pair_count),
            "split": np.tile(panel.splits[items], pair_count),
            "meaning": np.tile(panel.meanings[items], (pair_count, 1)),
            "answer": answers.reshape(pair_count * len(items), -1),
            "correct": correct.reshape(-1),
        }

    def _describe_stimuli(
        self, round: int, noise: NoiseControl | None
    ) -> tuple[PanelMessages, np.ndarray, list[Rows]]:
        """Run the senders on the panel, or on `noise` instead of its scored items.

        Returns:
            The messages for the scored items, the [S, items, T] messages for all, and `representations` rows.
        """
        config, panel, population = self._config, self._panel, self._population
        descriptions = noise.descriptions[: len(panel.scored_items)] if noise else panel.descriptions
        scored_items = np.arange(len(descriptions)) if noise else panel.scored_items
        sampled_seats = config.survey.sample_seats(config.community, "sender", config.seed)
        senders, messages, vectors, representations = [], [], [], []
        for plan in population.get_plans("sender"):
            stack, chunk_size = population.stacks[plan.name], population.get_chunk_size(plan)
            for part in _split_range(len(plan.seats), chunk_size // len(descriptions)):
                agents = population.select_for_evaluation(stack, plan.seats[part])
                agent_ids = stack.agent_ids[part]
                features = population.encode_descriptions(
                    agents, descriptions, noise.render if noise else None
                )
                chunks = [
                    self._generate_messages(agents, features[:, items])
                    for items in _split_range(len(descriptions), chunk_size)
                ]
                states, symbols, relaxed = (torch.cat(field, 1) for field in zip(*chunks, strict=True))
                senders.append(agent_ids)
                messages.append(symbols.int().cpu().numpy())
                vectors.append(relaxed.cpu().numpy()[:, scored_items])
                sampled_lanes = np.flatnonzero(np.isin(plan.seats[part], sampled_seats) & (noise is None))
                for space, values in (("visual", features), ("sender", states)) if len(sampled_lanes) else ():
                    ids, stored = agent_ids[sampled_lanes], values[:, : len(panel.games)][sampled_lanes]
                    representations.append(self._build_vector_rows(round, space, ids, ids, stored))
        order = self._seats.get_indices(np.concatenate(senders)).argsort()
        candidates = None
        if population.shares_candidate_eye:
            first_lane = population.select_for_evaluation(stack, plan.seats[:1])
            candidates = self._encode_candidates(first_lane, noise)[0].cpu().numpy()
        all_messages = np.concatenate(messages)[order]
        panel_messages = PanelMessages(
            np.concatenate(senders)[order],
            all_messages[:, scored_items],
            None if config.channel.has_symbols else np.concatenate(vectors)[order],
            candidates,
        )
        return panel_messages, all_messages, representations

    def _encode_candidates(self, agents: AgentBatch, noise: NoiseControl | None) -> Tensor:
        """Return the [lanes, I, C, H] features of the panel's candidates, or of those of `noise`."""
        if noise is None:
            return self._population.encode_descriptions(agents, self._panel.deal["shown"][0], role="receiver")
        features = self._population.encode_descriptions(agents, noise.descriptions, noise.render, "receiver")
        return features[:, noise.candidate_indices]

    def _generate_messages(self, agents: AgentBatch, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the final states, the messages and, without symbols, the vectors, as [lanes, items, ...]."""
        message, channel = self._config.message, self._config.channel
        sampler = TokenSampler.create_greedy(message, len(agents), features.shape[1], self._device)
        if type(channel).choose_at_rest is not Channel.choose_at_rest:
            sampler = TokenSampler(message, channel.choose_at_rest, sampler.noise)
        states, output = agents.run("speaker", features, sampler), sampler.get_output()
        vectors = output.vectors[:, :0] if channel.has_symbols else output.vectors
        return states, message.truncate(output.symbols).mT, vectors.movedim(3, 1)

    def _judge(self, batch: PairBatch) -> Outcome:
        game, world = self._config.game, self._population.world
        return judge_states(batch.receivers, game, world, batch.deal, batch.states, batch.candidates)

    def _iterate_batches(
        self, pairs: np.ndarray, messages: "_DistinctMessages", noise: NoiseControl | None
    ) -> Iterator[PairBatch]:
        """Yield batches of bounded size that cover `pairs`, whose receivers must be on this worker."""
        population, scored_count = self._population, len(self._panel.scored_items)
        shown = self._panel.deal.get("shown")
        for plan, indices in population.group_by_stack(pairs[:, 1]):
            pair_count = population.get_chunk_size(plan) * CROSSPLAY_CHUNK_FACTOR // scored_count
            indices = indices[pairs[indices, 1].argsort(kind="stable")]
            candidate_floats = shown[0, ..., 0].size * plan.settings.hidden if shown is not None else 1
            receiver_count = CHUNK_FLOATS[self._device.type] * CROSSPLAY_CHUNK_FACTOR // candidate_floats
            for chunk in _split_at_changes(pairs[indices, 1], pair_count, receiver_count):
                for batch in self._encode_chunk(plan, pairs[indices[chunk]], messages, noise):
                    yield batch._replace(indices=indices[chunk][batch.indices])

    def _encode_chunk(
        self, plan: StackPlan, pairs: np.ndarray, messages: "_DistinctMessages", noise: NoiseControl | None
    ) -> Iterator[PairBatch]:
        """As `_iterate_batches`, for pairs of one stack whose encoded messages fit in memory together."""
        population, panel, device = self._population, self._panel, self._device
        seats, lanes = np.unique(pairs[:, 1], return_inverse=True)
        receivers = population.select_for_evaluation(population.stacks[plan.name], seats)
        # Each receiver encodes each distinct message once.
        keys, inverse = np.unique(
            lanes[:, None] * messages.count + messages.ids[pairs[:, 0]], return_inverse=True
        )
        key_lanes, key_ids = np.divmod(keys, messages.count)
        positions = np.arange(len(keys)) - key_lanes.searchsorted(key_lanes)
        message_ids = np.zeros((len(seats), positions.max() + 1), np.int64)
        message_ids[key_lanes, positions] = key_ids
        states = self._encode_messages(plan, receivers, messages, message_ids).flatten(0, 1)
        rows = torch.tensor((key_lanes * message_ids.shape[1] + positions)[inverse], device=device)

        candidates = None
        if (shared := messages.candidates) is not None:
            candidates = torch.tensor(shared, device=device).expand(len(seats), *shared.shape)
        elif "shown" in panel.deal:
            candidates = self._encode_candidates(receivers, noise)
        tensors = {
            name: torch.tensor(array, device=device)
            for name, array in panel.deal.items()
            if array.dtype.kind in "biuf"
        }
        candidate_count = 1 if candidates is None else candidates[0, 0, ..., 0].numel()
        chunk_size = population.get_chunk_size(plan) * CROSSPLAY_CHUNK_FACTOR
        for part in _split_range(len(pairs), chunk_size // (rows.shape[1] * candidate_count)):
            agents = population.select_for_evaluation(receivers.stack, pairs[part, 1])
            deal = DeviceDeal(
                {
                    name: np.broadcast_to(array, (len(agents), *array.shape[1:]))
                    for name, array in panel.deal.items()
                },
                {name: tensor.expand(len(agents), *tensor.shape[1:]) for name, tensor in tensors.items()},
            )
            features = None if candidates is None else candidates[lanes[part]]
            yield PairBatch(
                np.arange(len(pairs))[part], agents, deal, torch.embedding(states, rows[part]), features
            )

    def _encode_messages(
        self, plan: StackPlan, agents: AgentBatch, messages: "_DistinctMessages", message_ids: np.ndarray
    ) -> Tensor:
        """Return the receivers' [lanes, any, H] states for [lanes, any] `message_ids`."""
        message, states = self._config.message, []
        for part in _split_range(message_ids.shape[1], self._population.get_chunk_size(plan) // len(agents)):
            indices = torch.tensor(message_ids[:, part], device=self._device)
            symbols = messages.symbols[indices].mT
            vectors = (
                message.encode_one_hot(symbols)
                if messages.vectors is None
                else messages.vectors[indices].movedim(1, 3)
            )
            states.append(encode_message(agents, vectors, message.get_step_mask(symbols))[1])
        return torch.cat(states, 1)

    def _build_vector_rows(
        self, round: int, space: str, agents: np.ndarray, senders: np.ndarray, vectors: Tensor
    ) -> Rows:
        """Return `representations` rows for [agents, items of `SurveyPanel.games`, H] `vectors`."""
        item_count = len(self._panel.games)
        return {
            "replicate": self._seats.replicate[self._seats.get_indices(agents)].repeat(item_count),
            "round": round,
            "agent": agents.repeat(item_count),
            "sender": senders.repeat(item_count),
            "space": space,
            "item": np.tile(np.arange(item_count), len(agents)),
            "vector": vectors.flatten(0, 1).cpu().numpy(),
        }


class _DistinctMessages:
    """All senders' messages on the device, deduplicated. [S, I] `ids` indexes `symbols` and `vectors`."""

    def __init__(self, by_worker: list[PanelMessages], device: torch.device) -> None:
        messages = np.ascontiguousarray(np.concatenate([result.messages for result in by_worker]))
        rows, self.vectors = messages.reshape(-1, messages.shape[2]), None
        if vectors := [result.vectors for result in by_worker if result.vectors is not None]:
            first_indices = ids = np.arange(len(rows))
            self.vectors = torch.tensor(np.concatenate(vectors), device=device).flatten(0, 1)
        else:
            _, first_indices, ids = np.unique(
                rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True
            )
        self.symbols = torch.tensor(rows[first_indices], device=device)
        self.ids, self.count = ids.reshape(messages.shape[:2]), len(first_indices)
        self.candidates = by_worker[0].candidates


def is_judged_as(game: Game, *classes: type[Game]) -> bool:
    """Return whether `game` is of one of the built-in `classes`, and no user's `judge` replaces theirs."""
    return isinstance(game, classes) and type(game).judge.__module__.startswith("popsim.")


def _split_range(count: int, size: int) -> list[slice]:
    return [slice(start, start + max(1, size)) for start in range(0, count, max(1, size))]


def _split_at_changes(values: np.ndarray, size: int, distinct_count: int) -> Iterator[slice]:
    """Yield slices of at most `size` sorted `values`, of which at most `distinct_count` differ.

    Equal values stay together where they fit.
    """
    start, size, ranks = 0, max(1, size), np.unique(values, return_inverse=True)[1]
    while start < len(values):
        stop = len(values) if start + size >= len(values) else int(values.searchsorted(values[start + size]))
        stop = min(stop, int(ranks.searchsorted(ranks[start] + max(1, distinct_count))))
        yield slice(start, stop := stop if stop > start else start + size)
        start = stop
