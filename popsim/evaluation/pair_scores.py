"""Accumulates the scores of a survey's pairs, for one-message games and dialogues alike."""

from collections import defaultdict

import numpy as np

from popsim.evaluation.survey_panel import SurveyPanel
from popsim.storage.corpus.rows import Rows

CROSSPLAY_METRICS = ("accuracy", "shuffled_accuracy")

PairScores = dict[tuple[str, str], np.ndarray]
"""[pairs] values by metric name and split, for the metrics that are not columns of `crossplay`."""


class ScoreRecorder:
    """The means over each split of `panel`, for `pair_count` pairs that play in batches."""

    def __init__(self, panel: SurveyPanel, pair_count: int) -> None:
        self._panel = panel
        self._scores: PairScores = defaultdict(lambda: np.zeros(pair_count))

    def record_means(self, name: str, indices: np.ndarray, correct: np.ndarray) -> None:
        """Record the metric `name` of the pairs at `indices`, from their [lanes, items] results."""
        for split, items in self._panel.games.split_slices.items():
            self._scores[name, split][indices] = correct[:, items].mean(1)

    def record_accuracy(self, indices: np.ndarray, correct: np.ndarray, shuffled: np.ndarray) -> None:
        """Record the plain and weighted accuracy, and the accuracy of the `shuffled` control."""
        for name, results in zip(CROSSPLAY_METRICS, (correct, shuffled), strict=True):
            self.record_means(name, indices, results)
        for split, weights in self._panel.weights.items():
            self._scores["weighted_accuracy", split][indices] = (correct * weights).sum(1)

    def build_rows(self, pair_columns: Rows) -> tuple[list[Rows], PairScores]:
        """Return each split's rows of `crossplay`, which start with `pair_columns`, and the other scores."""
        crossplay: list[Rows] = []
        for split, items in self._panel.games.split_slices.items():
            means = {name: self._scores[name, split] for name in CROSSPLAY_METRICS}
            game_count = items.stop - items.start
            undefined = {} if game_count > 1 else {"shuffled_accuracy": None}
            crossplay.append({**pair_columns, "split": split, "games": game_count, **means, **undefined})
        return crossplay, {key: one for key, one in self._scores.items() if key[0] not in CROSSPLAY_METRICS}
