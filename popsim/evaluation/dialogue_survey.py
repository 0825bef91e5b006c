"""A survey of a dialogue game: pairs talk about the panel, greedily and without learning.

Shapes: P lanes (one for each pair), I items, T steps, V symbols.
"""

from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from popsim.community.seats import OTHER_ROLE, ROLES
from popsim.evaluation.pair_scores import PairScores, ScoreRecorder
from popsim.evaluation.survey_panel import SurveyPanel
from popsim.games.dialogue.game import Dialogue
from popsim.games.dialogue.player import Player, combine_outcomes, update_activity
from popsim.games.game import DeviceDeal
from popsim.models.messages import NOISE_STREAMS
from popsim.models.sampling import TokenSampler
from popsim.models.stacking.agent_batch import AgentBatch
from popsim.random_streams import RandomStream
from popsim.simulation.population import Population
from popsim.storage.corpus.rows import PADDING, Rows
from popsim.storage.corpus.turns import expand_turns

CHUNK_FLOATS = {"cpu": 2**19, "cuda": 2**25}  # of the states of the pairs that play at once


class Transcripts(NamedTuple):
    """The dialogues of P pairs about I items."""

    messages: np.ndarray  # [P, I, turns, T]
    turn_counts: np.ndarray  # [P, I]
    answers: np.ndarray  # [P, I, any]
    correct: np.ndarray  # [P, I]


class DialogueSurveyRunner:
    """Runs surveys for the receivers of one `population`.

    Args:
        population: The receivers, and perhaps their senders.
        panel: The surveyed items, by default the run's.
        noise: The chance that a symbol arrives as another one. A run's own surveys have none.
    """

    def __init__(self, population: Population, panel: SurveyPanel | None = None, noise: float = 0) -> None:
        assert isinstance(population.config.game, Dialogue)
        self._population, self._config, self._game = population, population.config, population.config.game
        self._panel, self._noise = panel or SurveyPanel(self._config, population.world), noise
        self._tensors = {
            name: torch.tensor(array, device=population.device)
            for name, array in self._panel.deal.items()
            if array.dtype.kind in "biuf"
        }

    @torch.no_grad()
    def score_pairs(
        self,
        round: int,
        pairs: np.ndarray,
        columns: dict[str, np.ndarray],
        senders: list[Population],
    ) -> tuple[list[Rows], list[Rows], PairScores]:
        """Play the pairs whose receivers are on this worker.

        Args:
            round: The value of the rows' `round` column.
            pairs: [pairs, 2] sender and receiver seats, over all workers.
            columns: Further [pairs] columns of `crossplay`, and `is_transcribed`, which selects the pairs
                whose dialogues are stored.
            senders: Populations on this device that together hold every sender.

        Returns:
            The rows of `crossplay`, those of `surveys`, and the local pairs' other scores.
        """
        panel, is_local = self._panel, np.isin(pairs[:, 1], self._population.seats)
        pairs, columns = pairs[is_local], {name: column[is_local] for name, column in columns.items()}
        is_transcribed, agent_ids = (
            columns.pop("is_transcribed", np.zeros(len(pairs), bool)),
            np.zeros_like(pairs),
        )
        recorder, surveys = ScoreRecorder(panel, len(pairs)), []
        for indices, agents in self._iterate_batches(pairs, is_transcribed, senders):
            for index, own in enumerate(agents.values()):
                agent_ids[indices, index] = own.stack.agent_ids[own.stack.get_rows(pairs[indices, index])]
            transcripts = self.play(agents)
            shuffled = self.play(agents, replaced_turns=range(self._game.turns))
            recorder.record_accuracy(indices, transcripts.correct, shuffled.correct)
            if is_transcribed[indices[0]]:
                surveys.append({"round": round, **self._build_rows(agents, agent_ids[indices], transcripts)})

        replicates = self._config.community.seats.replicate[pairs[:, 1]]
        shared = {
            "replicate": replicates,
            "round": round,
            **dict(zip(ROLES, agent_ids.T, strict=True)),
            **columns,
        }
        crossplay, scores = recorder.build_rows(shared)
        return crossplay, list(surveys), scores

    def play(self, agents: dict[str, AgentBatch], replaced_turns: Collection[int] = ()) -> Transcripts:
        """Play the panel with each role's `agents`.

        In `replaced_turns`, the listener hears the message of another item of the same split, and the rest
        of the dialogue follows from that.
        """
        game, world, lane_count = self._game, self._population.world, len(agents["sender"])
        deal = DeviceDeal(
            {name: np.broadcast_to(a, (lane_count, *a.shape[1:])) for name, a in self._panel.deal.items()},
            {name: tensor.expand(lane_count, *tensor.shape[1:]) for name, tensor in self._tensors.items()},
        )
        players = {role: Player(own, game, world, role, deal) for role, own in agents.items()}
        device, item_count = self._population.device, len(self._panel)
        shuffle = torch.tensor(self._panel.shuffled_indices, device=device)
        formats = [game.get_message_settings(self._config.message, role) for role in game.get_speakers()]
        messages = np.full(
            (lane_count, item_count, game.turns, max(f.length for f in formats)), PADDING, np.int32
        )
        turn_counts, activity = torch.zeros(lane_count, item_count, device=device), None
        for turn, (role, message) in enumerate(zip(game.get_speakers(), formats, strict=True)):
            sampler = TokenSampler.create_greedy(message, lane_count, item_count, device)
            sent: Tensor = message.truncate(players[role].speak(sampler).symbols)
            heard = sent[..., shuffle] if turn in replaced_turns else sent
            if self._noise:
                dice = RandomStream.create_single(self._config.seed, f"evaluation/turn {turn}/")
                draws = (
                    torch.tensor(dice.uniform(name, *sent.shape[1:]), device=device) for name in NOISE_STREAMS
                )
                heard = message.model_copy(update={"noise": self._noise}).apply_noise(heard, *draws)
            for listener, symbols in ((role, sent), (OTHER_ROLE[role], heard)):
                vectors = message.encode_one_hot(symbols)
                players[listener].hear(
                    vectors, message.get_step_mask(symbols).sum(1), listener == role, activity
                )
            messages[:, :, turn, : message.length] = sent.mT.cpu().numpy()
            turn_counts += 1 if activity is None else activity
            if game.stop_symbol:
                activity = update_activity(activity, message, heard, vectors)
        outcome = combine_outcomes([own for player in players.values() if (own := player.answer())])
        results = turn_counts.int(), outcome.answer.int(), outcome.correct
        return Transcripts(messages, *(tensor.cpu().numpy() for tensor in results))

    def _iterate_batches(
        self, pairs: np.ndarray, is_transcribed: np.ndarray, senders: list[Population]
    ) -> Iterator[tuple[np.ndarray, dict[str, AgentBatch]]]:
        """Yield indices of `pairs` that are equal in `is_transcribed`, with each role's agents."""
        local = self._population
        for remote in senders:
            for (first, first_indices), (second, second_indices), flag in product(
                remote.group_by_stack(pairs[:, 0]), local.group_by_stack(pairs[:, 1]), (False, True)
            ):
                indices = np.intersect1d(first_indices, second_indices)
                indices = indices[is_transcribed[indices] == flag]
                floats = len(self._panel) * max(first.settings.hidden, second.settings.hidden)
                size = max(1, CHUNK_FLOATS[local.device.type] // floats)
                for start in range(0, len(indices), size):
                    part = indices[start : start + size]
                    speakers = remote.select_for_evaluation(remote.stacks[first.name], pairs[part, 0])
                    receivers = local.select_for_evaluation(local.stacks[second.name], pairs[part, 1])
                    yield part, {"sender": speakers, "receiver": receivers}

    def _build_rows(
        self, agents: dict[str, AgentBatch], agent_ids: np.ndarray, transcripts: Transcripts
    ) -> dict[str, np.ndarray]:
        """Return the rows of `surveys` for the [P, 2] `agent_ids`, with the causal test of each turn."""
        panel, seats, turns = self._panel, self._config.community.seats, range(self._game.turns)
        changes = [(self.play(agents, [turn]).answers != transcripts.answers).any(2) for turn in turns]
        by_pair = dict(zip(ROLES, agent_ids.T, strict=True))
        by_pair["replicate"] = seats.replicate[seats.get_indices(agent_ids[:, 0])]
        by_item = {"item": np.arange(len(panel)), "split": panel.splits, "meaning": panel.meanings}
        if "question" in panel.deal:
            by_item["question"] = panel.deal["question"][0]
        contents = [panel.deal.get(f"{role}_content", panel.meanings[None])[0] for role in ROLES]
        width = max(content.shape[1] for content in contents)
        for role, content in zip(ROLES, contents, strict=True):
            padding = (0, 0), (0, width - content.shape[1])
            by_item[f"{role}_content"] = np.pad(content, padding, constant_values=PADDING)
        by_game = {
            "message": transcripts.messages,
            "turn_count": transcripts.turn_counts,
            "answer": transcripts.answers,
            "correct": transcripts.correct,
            "changes_answer": np.stack(changes, 2),
        }
        rows = expand_turns(
            {name: column.repeat(len(panel)) for name, column in by_pair.items()}
            | {name: np.concatenate([column] * len(agent_ids)) for name, column in by_item.items()}
            | {name: column.reshape(-1, *column.shape[2:]) for name, column in by_game.items()},
            np.array(self._game.get_speakers()) == "receiver",
        )
        rows["content"] = rows.pop("sender_content")
        return rows
