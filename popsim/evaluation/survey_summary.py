"""Reduces the results of a survey's pairs to metrics, in training and in `evaluate` alike."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popsim.analysis.population.pair_scores import get_flag_column
from popsim.community.seats import ROLES
from popsim.community.settings import CommunitySettings
from popsim.data.worlds.world import World
from popsim.evaluation.pair_scores import PairScores
from popsim.evaluation.survey import PanelMessages
from popsim.evaluation.survey_panel import SurveyPanel
from popsim.games.reconstruction import Reconstruction
from popsim.simulation.config import CommunityConfig
from popsim.simulation.survey_settings import count_pairs
from popsim.storage.corpus.rows import PADDING, Rows, to_table

SPREAD_SUFFIX = "_spread"


class SurveySummary(NamedTuple):
    """The result of `SurveySummarizer.summarize`."""

    means: dict[str, dict[str, np.ndarray]]
    """By split and name, the [replicates] values of the metrics that are defined."""
    metric_rows: list[Rows]
    crossplay: pa.Table
    messages: np.ndarray | None
    """[senders, scored items, length] symbols, as the corpus stores them. A dialogue has none."""

    def average_replicates(self) -> dict[str, dict[str, float]]:
        """Return `means` averaged over the replicates, as in `Status.survey`."""
        return {
            split: {name: float(values.mean()) for name, values in own.items()}
            for split, own in self.means.items()
        }


class SurveySummarizer:
    """Averages each replicate's scores over its pairs.

    Args:
        config: The run's config.
        world: The run's world.
        panel: The surveyed items.
        chance: The accuracy of a uniform guess, if it is known.
        partners: The community of the receivers, if it is another.

    Attributes:
        weighted_chances: The chance level of `weighted_accuracy`, for each split that has one.
    """

    def __init__(
        self,
        config: CommunityConfig,
        world: World,
        panel: SurveyPanel,
        chance: float | None,
        partners: CommunitySettings | None = None,
    ) -> None:
        self._config, self._world, self._panel = config, world, panel
        self._pair_count = count_pairs(config.community, partners)
        self.weighted_chances: dict[str, float] = {}
        for split, shares in panel.weights.items():
            if isinstance(config.game, Reconstruction):  # the best receiver that ignores the message
                self.weighted_chances[split] = float(np.bincount(self.compute_answer_codes(), shares).max())
            elif chance is not None:
                self.weighted_chances[split] = chance

    def compute_answer_codes(self) -> np.ndarray:
        """Return a number for each scored item, equal where the game does not tell their meanings apart."""
        meanings = self._panel.meanings[self._panel.scored_items]
        if isinstance(self._config.game, Reconstruction):
            meanings = meanings[:, : len(self._world.descriptive_attributes)]
        return np.unique(meanings, axis=0, return_inverse=True)[1].reshape(-1)

    def summarize(
        self,
        round: int,
        crossplay_rows: list[list[Rows]],
        scores: list[PairScores],
        descriptions: list[PanelMessages],
    ) -> SurveySummary:
        """Summarize the survey of `round`. Each list holds a result of `SurveyRunner` for each worker."""
        community, panel = self._config.community, self._panel
        crossplay = pa.concat_tables(
            to_table("crossplay", rows) for parts in crossplay_rows for rows in parts
        )
        messages = None
        if descriptions:
            senders = np.concatenate([one.senders for one in descriptions])
            messages = self._config.channel.stored(np.concatenate([one.messages for one in descriptions]))
        summary = SurveySummary({}, [], crossplay, messages)

        def add_rows(metrics: dict[str, np.ndarray], **columns: str | None) -> None:
            by_round = {name: values[None] for name, values in metrics.items()}
            summary.metric_rows.append(build_metric_rows([round], by_round, **columns))

        for split, items in panel.games.split_slices.items():
            pairs = crossplay.filter(pc.field("split") == split)
            indices: np.ndarray = np.flatnonzero(~np.array(pairs["extra"]))
            # In seat order, so that rounding does not depend on how receivers are spread over workers.
            seats = [community.seats.get_indices(np.array(pairs[role])[indices]) for role in ROLES]
            indices = indices[np.lexsort(seats[::-1])].reshape(community.replicates, -1)
            by_pair = {name: np.array(pairs[name]) for name in ("accuracy", "shuffled_accuracy")}
            for name in dict.fromkeys(name for one in scores for name, own in one if own == split):
                by_pair[name] = np.concatenate([one.get((name, split), np.zeros(0)) for one in scores])
            means = {name: values[indices].mean(1) for name, values in by_pair.items()}
            if items.stop - items.start == 1:
                undefined = {"shuffled_accuracy": means.pop("shuffled_accuracy")}
                add_rows(undefined, split=split, note="one item cannot be shuffled")
            scored, possible = indices.shape[1], self._pair_count
            note = None if scored == possible else f"a sample of {scored:,} of {possible:,} pairs"
            add_rows(means, split=split, note=note)

            others = {}
            if split in self.weighted_chances:
                others["weighted_chance"] = np.full(community.replicates, self.weighted_chances[split])
            if (is_self_play := get_flag_column(pairs, "self_play")).any():
                accuracies = by_pair["accuracy"][is_self_play]
                own_replicates = np.array(pairs["replicate"])[is_self_play]
                others["self_play_accuracy"] = np.bincount(own_replicates, accuracies) / np.bincount(
                    own_replicates
                )
            shares = panel.weights.get(split)
            if shares is not None and messages is not None and self._config.channel.has_symbols:
                replicates = community.seats.replicate[community.seats.get_indices(senders)]
                lengths = (messages != PADDING).sum(2) @ shares
                others["weighted_message_length"] = np.bincount(replicates, lengths) / community.senders
            sample = {"panel_items": panel.sample_sizes[split], "panel_complete": panel.is_complete[split]}
            add_rows(others | {name: np.full(1, value, float) for name, value in sample.items()}, split=split)
            summary.means[split] = means | others
        return summary


def build_metric_rows(rounds: list[int], metrics: dict[str, np.ndarray], **columns: str | None) -> Rows:
    """Return rows of `metrics`.

    Args:
        rounds: The rounds of the values.
        metrics: [rounds, replicates] values by name. A [rounds, 1] metric of the whole run is stored under
            the first replicate.
        columns: Further columns, each with one value.
    """
    sizes = [values.shape[1] for values in metrics.values()]
    return {
        "replicate": np.tile(np.concatenate([np.arange(size) for size in sizes]), len(rounds)),
        "round": np.repeat(rounds, sum(sizes)),
        "name": np.tile(np.repeat(list(metrics), sizes), len(rounds)),
        "value": np.hstack(list(metrics.values())).reshape(-1),
        **columns,
    }


def average_measures(measures: pa.Table) -> dict[str, float]:
    """Return the mean of each defined measure in one survey's rows of `metrics`, by `name/space/split`.

    A measure of several agents also has their standard deviation, under its tag plus `SPREAD_SUFFIX`.
    """
    defined = measures.filter(pc.field("value").is_valid() & (pc.field("name") != "dialect"))  # an identifier
    summaries = [("value", "mean"), ("value", "stddev"), ("agent", "count")]
    means = {}
    for row in (
        defined.group_by(["name", "space", "split"], use_threads=False).aggregate(summaries).to_pylist()
    ):
        tag = "/".join(filter(None, (row["name"], row["space"], row["split"])))
        means[tag] = row["value_mean"]
        if row["agent_count"] > 1:
            means[tag + SPREAD_SUFFIX] = row["value_stddev"]
    return means
