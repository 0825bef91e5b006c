"""Turns the workers' sums into metrics rows, TensorBoard events and the terminal's progress."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from popsim.data.worlds.world import World
from popsim.errors import RunFailed
from popsim.evaluation.pair_scores import PairScores
from popsim.evaluation.survey import PanelMessages
from popsim.evaluation.survey_panel import SurveyPanel
from popsim.evaluation.survey_summary import (
    SurveySummarizer,
    SurveySummary,
    average_measures,
    build_metric_rows,
)
from popsim.random_streams import RandomStream
from popsim.runs.session import Session
from popsim.simulation.config import CommunityConfig
from popsim.storage.chance import format_chance, read_chance_level
from popsim.storage.config_keys import flatten_keys
from popsim.storage.corpus.rows import PADDING, Rows, to_table
from popsim.storage.corpus.turns import group_turns
from popsim.storage.kept_checkpoints import BEST_ROUND_KEY
from popsim.training.block_results import BlockMetrics, MetricName
from popsim.training.reporting.diagnosis import check_accuracy, check_messages
from popsim.training.reporting.snapshots import draw_captioned_pictures, draw_crossplay

TENSORBOARD_MEASURES = [
    "topsim",
    "probe_accuracy",
    "probe_chance",
    "posdis",
    "bosdis",
    "message_entropy",
    "message_length",
    "agreement",
    "dialects",
    "largest_dialect",
    "drift",
]
SAMPLE_ITEM_COUNT, SAMPLE_SENDER_COUNT = 8, 4


class MetricsLogger:
    """Logs the results of workers and analysts, and maintains the `status` that checkpoints save."""

    def __init__(self, config: CommunityConfig, world: World, session: Session) -> None:
        self._config, self._session, self._writer = config, session, session.tensorboard
        self.world = world
        self.panel = SurveyPanel(config, self.world)
        self._chance_level = read_chance_level(session.run_directory)
        self._summarizer = SurveySummarizer(config, world, self.panel, self._chance_level.chance)
        self.status: dict[str, Any] = {
            "accuracy": None,
            "games_per_second": None,
            **session.checkpoint.figures,
        }
        """The metrics that are saved with the next checkpoint."""
        self._update_convergence()
        self._game_count = 0.0
        self._logged_round = self._recorded_round = session.checkpoint.round
        self._unlogged: list[tuple[int, dict[MetricName, np.ndarray]]] = []
        """Counts of rounds, each with its [rounds, replicates] sums."""
        self._training_accuracy: float | None = None
        self._start_time = time.perf_counter()

    def start_logging(self) -> None:
        """Log the config, and start the timer of `games_per_second`."""
        self._writer.add_settings(flatten_keys(self._config.model_dump(mode="json")))
        self._start_time = time.perf_counter()

    def record_training(self, by_worker: Sequence[BlockMetrics]) -> None:
        """Take the next block's metrics from each worker, and log each interval that it completes."""
        rounds = by_worker[0].rounds
        sums: dict[MetricName, np.ndarray] = {}
        for metrics in by_worker:
            sums |= {name: sums.get(name, 0) + values for name, values in metrics.sums.items()}
        seconds = np.full((len(rounds), 1), max(metrics.seconds for metrics in by_worker) / len(rounds))
        self._unlogged.append((len(rounds), sums | {MetricName("seconds"): seconds}))
        self._game_count += float(sums[MetricName("games")].sum())
        self.status["games_per_second"] = self._game_count / (time.perf_counter() - self._start_time)
        self._recorded_round, every = rounds.stop, self._config.log_every
        self._log_intervals(list(range(rounds.start - rounds.start % every + every, rounds.stop + 1, every)))

    def flush_training(self) -> None:
        """Log the rounds since the last interval, as a shorter one."""
        self._log_intervals([self._recorded_round] if self._recorded_round > self._logged_round else [])

    def _log_intervals(self, ends: list[int]) -> None:
        if not ends:
            return
        examples = {name: values for _, sums in self._unlogged for name, values in sums.items()}
        by_round = {
            name: np.concatenate(
                [sums.get(name, np.zeros((count, values.shape[1]))) for count, sums in self._unlogged]
            )
            for name, values in examples.items()
        }
        bounds = [end - self._logged_round for end in (self._logged_round, *ends)]
        # [intervals, replicates]. The order of a sum's terms does not depend on the blocks.
        totals = {
            name: np.add.reduceat(values[: bounds[-1]], bounds[:-1]) for name, values in by_round.items()
        }
        remainder = {name: values[bounds[-1] :] for name, values in by_round.items()}
        self._unlogged, self._logged_round = [(self._recorded_round - ends[-1], remainder)], ends[-1]

        games, seconds = totals.pop(MetricName("games")), totals.pop(MetricName("seconds"))
        means = {name: total / games for (name, kind), total in totals.items() if kind == "sum"}
        if not (is_finite := np.isfinite(list(means.values())).all((0, 2))).all():
            raise RunFailed(
                f"The loss stopped being a finite number before round {ends[is_finite.argmin()]:,}; "
                f"agents.learning_rate is {self._config.agents.learning_rate}. Lower it."
            )
        means["games_per_second"] = games.sum(1, keepdims=True) / seconds
        self._store_metrics(ends, means)
        curves = {
            "accuracy/training" if name == "training_accuracy" else f"training/{name}": values.mean(
                1
            ).tolist()
            for name, values in means.items()
        }
        for index, round in enumerate(ends):
            self._writer.add_metrics({tag: values[index] for tag, values in curves.items()}, round)
        for name in sorted(name for name, kind in totals if kind == "logged"):
            self._log_loss_metric(
                name, ends, totals[MetricName(name, "logged")], totals[MetricName(name, "count")]
            )
        self._training_accuracy = curves["accuracy/training"][-1]
        self._show_progress(ends[-1])

    def record_survey(
        self,
        round: int,
        by_worker: list[list[Rows]],
        scores: list[PairScores],
        descriptions: list[PanelMessages],
    ) -> None:
        """Store and show a survey's means. Each list holds the result of each worker."""
        summary = self._summarizer.summarize(round, by_worker, scores, descriptions)
        self._session.append_rows("metrics", *summary.metric_rows)
        self._update_status(round, summary)
        for split, means in self.status["survey"].items():
            self._writer.add_metrics({f"{name}/{split}": value for name, value in means.items()}, round)
        self._update_convergence()
        self._show_progress(round)
        splits = self.panel.games.split_slices
        split = "test" if "test" in splits else "train"
        pairs = summary.crossplay.filter(
            (pc.field("split") == split) & (pc.field("replicate") == 0) & ~pc.field("extra")
        )
        self._writer.add_image("crossplay", draw_crossplay(pairs, split), round, dataformats="HWC")
        if descriptions:
            self._log_samples(round, descriptions[0], splits[split])

    def log_transcripts(self, round: int, rows: Rows) -> None:
        """Show some held-out dialogues among `rows` of `surveys`, from `DialogueSurveyRunner.score_pairs`."""
        splits = self.panel.games.split_slices
        items = _select_sample_items(splits.get("test", splits["train"]))
        dialogues = group_turns(to_table("surveys", rows).filter(pc.field("item").isin(items)))
        captions = []
        for turns in dialogues[: len(items)]:
            first = turns[0]
            lines = [f"meaning: {self.world.format_meaning(np.array(first['meaning']))}"]
            lines += [f"question: {first['question']}"] * (first["question"] is not None)
            lines += [f"agent {turn['sender']}: {' '.join(map(str, turn['message']))}" for turn in turns]
            lines += [f"answer: {first['answer']} ({'correct' if first['correct'] else 'wrong'})"]
            captions.append("\n".join(lines))
        self._writer.add_preformatted_text("messages", "\n\n".join(captions), round)

    def _update_status(self, round: int, summary: SurveySummary) -> None:
        means, self.status["survey"] = summary.means, summary.average_replicates()
        if "test" in means:
            self.status["accuracy"] = float(means["test"]["accuracy"].mean())
        if "validation" in means:  # `stop_at` waits for the last replicate
            self.status["validation_accuracy"] = float(means["validation"]["accuracy"].min())
        if self._config.keep_best_checkpoint:
            accuracy = self.status["survey"]["validation"]["accuracy"]
            if accuracy > self.status.get("best_validation_accuracy", -1):
                self.status |= {BEST_ROUND_KEY: round, "best_validation_accuracy": accuracy}
        warnings, train = [], means.get("train", next(iter(means.values())))
        if "weighted_chance" in train:
            warnings.append(check_accuracy(train["weighted_accuracy"], train["weighted_chance"]))
        # Without weights, a skewed world's rare meanings would hide that the frequent ones are learned.
        elif self.world.sample_by_frequency(RandomStream.create_single(0), "train", 1) is None:
            shuffled = train.get("shuffled_accuracy", np.zeros_like(train["accuracy"]))
            warnings.append(
                check_accuracy(train["accuracy"], shuffled.clip(min=self._chance_level.chance or 0))
            )
        if self._config.channel.has_symbols and summary.messages is not None:
            meaning_count = self._summarizer.compute_answer_codes().max() + 1
            warnings.append(check_messages(summary.messages, meaning_count, self._config.message))
        self.status["warnings"] = list(filter(None, warnings))

    def read_logged_surveys(self) -> set[int]:
        """Return the rounds whose measures TensorBoard has."""
        return self._writer.read_rounds(tuple(f"{name}/" for name in TENSORBOARD_MEASURES))

    def record_measures(self, tables: list[pa.Table]) -> None:
        """Log the analysts' metrics, as a mean and a standard deviation over the agents."""
        for table in filter(len, tables):
            means = average_measures(table)
            shown = [
                tag
                for tag in means
                if tag.partition("/")[0] in TENSORBOARD_MEASURES or tag.startswith("listening")
            ]
            self._writer.add_metrics(means, table["round"][0].as_py(), shown)

    def _show_progress(self, round: int) -> None:
        if self._training_accuracy is None:  # a resumed run may have only a survey left
            return
        parts, level = [f"train {self._training_accuracy:.1%}"], self._chance_level
        if validation := self.status.get("survey", {}).get("validation"):
            parts.append(f"validation {validation['accuracy']:.1%}")
        if level.chance is not None:
            loss = f"; loss on {level.training_candidates:,}" if level.training_candidates else ""
            weighted_chance = self._summarizer.weighted_chances.get("train", level.chance)
            skew = (
                f", by frequency {format_chance(weighted_chance)}" if weighted_chance != level.chance else ""
            )
            parts.append(f"({level.describe()}{skew}{loss})")
        self._session.progress.update(
            round, "  ".join([*parts, f"{self.status['games_per_second']:,.0f} games/s"])
        )

    def _log_loss_metric(self, name: str, ends: list[int], sums: np.ndarray, counts: np.ndarray) -> None:
        """In each interval, it is a mean over the pairings for which a loss has logged it."""
        is_defined = np.isfinite(sums) & (counts > 0)
        means = np.where(is_defined, sums / counts.clip(min=1), np.nan)
        for index in np.flatnonzero(counts.any(1)):
            note = (
                None if is_defined[index].all() else "null where the loss logged nothing, or no finite number"
            )
            self._store_metrics([ends[index]], {name: means[index, None]}, note=note)
            if is_defined[index].any():
                self._writer.add_scalar(
                    f"training/{name}", means[index, is_defined[index]].mean(), ends[index]
                )

    def _store_metrics(
        self, rounds: list[int], metrics: dict[str, np.ndarray], **columns: str | None
    ) -> None:
        self._session.append_rows("metrics", build_metric_rows(rounds, metrics, **columns))

    def _update_convergence(self) -> None:
        threshold, accuracy = self._config.stop_at, self.status.get("validation_accuracy") or 0
        self.status["converged"] = None if threshold is None else accuracy >= threshold

    def _log_samples(self, round: int, descriptions: PanelMessages, split: slice) -> None:
        items = _select_sample_items(split)
        captions, messages = [], self._config.channel.stored(descriptions.messages)
        for item in items:
            utterances = zip(descriptions.senders[:SAMPLE_SENDER_COUNT], messages[:, item], strict=False)
            lines = [
                f"sender {sender}: {' '.join(map(str, message[message != PADDING]))}"
                for sender, message in utterances
            ]
            captions.append(
                "\n".join([f"meaning: {self.world.format_meaning(self.panel.meanings[item])}", *lines])
            )
        self._writer.add_preformatted_text("messages", "\n\n".join(captions), round)
        if len(self.world.shape) == 3:
            pictures = (
                self.world.render(self.panel.descriptions[items], torch.device("cpu")).movedim(1, 3).numpy()
            )
            self._writer.add_image(
                "stimuli", draw_captioned_pictures(pictures, captions), round, dataformats="HWC"
            )


def _select_sample_items(split: slice) -> np.ndarray:
    return np.unique(np.linspace(split.start, split.stop - 1, SAMPLE_ITEM_COUNT).astype(int))
