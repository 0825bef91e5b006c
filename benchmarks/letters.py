"""Writes a row for each run of letters studies to docs/results: `python -m benchmarks.letters STUDY...`."""

import argparse
import csv
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

import popsim
from popsim import analysis
from popsim.random_streams import RandomStream

RESULTS = Path(__file__).parent.parent / "docs" / "results"
TRAIN_COUNT, TEST_COUNT = 9000, 1000  # pictures of the training split's letter sets, and of the test split's
BATCH_SIZE = 250
SPACES = ("visual", "sender", "message", "receiver")
PLAIN = "letters-plain"
PROBES = {
    PLAIN: dict.fromkeys(SPACES, ("linear", "lstm")),
    "letters-parts": {"visual": ("linear",), "message": ("linear",)},
    "letters-transfer": {"message": ("linear", "mlp")},
    "letters-questions": {},
}
"""For each study, the probe models by space."""


def sample_meanings(world):
    """Return scenes of the training split, and then of the test split if the world has one."""
    dice = RandomStream(0, 0, np.zeros(1, np.int64), "letters results/")
    return np.concatenate([world.panel(dice, "train", TRAIN_COUNT), world.panel(dice, "test", TEST_COUNT)])


@torch.no_grad()
def compute_representations(agents, sender_id, batches, spaces=SPACES):
    """Return the outputs of the sender's eye, its state, its messages and the first receiver's state."""
    sender, receiver = agents.sender(sender_id), agents.receiver(agents.receivers[0])
    modules = dict(zip(SPACES, (sender.eye, sender.speaker, sender, receiver.listener), strict=True))
    outputs = {space: [] for space in spaces}
    for space, captured in outputs.items():
        modules[space].register_forward_hook(lambda _, inputs, output, to=captured: to.append(output))
    for pictures in batches:
        messages = sender(pictures)
        if "receiver" in spaces:
            receiver(messages, pictures[:1, None])  # the candidates do not affect its state
    return {space: torch.cat(parts).numpy() for space, parts in outputs.items()}


def compute_usage_metrics(messages):
    shares = analysis.symbol_frequencies(messages)["share"].to_pylist()
    yield "five commonest", sum(shares[:5])
    # Shuffling each position among the messages keeps its symbol frequencies, and removes collocations.
    for name, symbols in (("", messages), (" shuffled", np.random.default_rng(0).permuted(messages, axis=0))):
        yield f"repeats{name}", np.mean(symbols[:, 1:] == symbols[:, :-1])
        pairs = analysis.collocations(symbols, min_count=100).to_pylist()
        yield f"top npmi{name}", next(row["npmi"] for row in pairs if len(set(row["symbols"])) == 2)


def compute_sender_metrics(study_name, agents, sender_id):
    """Yield the recall at k of the study's probes and, for `PLAIN`, the metrics of symbol usage."""
    meanings, probes = sample_meanings(agents.world), PROBES[study_name]
    starts = range(0, len(meanings), BATCH_SIZE)
    batches = (agents.show(meanings[start : start + BATCH_SIZE], seed=start) for start in starts)
    spaces = compute_representations(agents, sender_id, batches, probes)
    # Without a test split, the probe holds out letter sets itself.
    is_held_out = np.arange(len(meanings)) >= TRAIN_COUNT if len(meanings) > TRAIN_COUNT else None
    for space, models in probes.items():
        inputs = spaces[space] if space == "message" else analysis.Vectors(spaces[space])
        for model in models:
            result = analysis.probe(inputs, analysis.Scenes(meanings), model=model, held_out=is_held_out)
            yield f"{space} {model} recall", result.scores.recall_at_k
    if study_name == PLAIN:
        yield from compute_usage_metrics(spaces["message"])


def measure_run(study_name, run):
    """Return the row of a study's `run`. A community's values are means over its senders or pairs."""
    values = defaultdict(list)
    for row in popsim.Corpus(run.run).table("crossplay", run.round).to_pylist():
        values[f"{row['split']} accuracy"].append(row["accuracy"])
        if row["split"] == "train":
            values["shuffled accuracy"].append(row["shuffled_accuracy"])
    if PROBES[study_name]:
        agents = popsim.load_agents(run.run)
        for sender_id in agents.senders:
            for name, value in compute_sender_metrics(study_name, agents, sender_id):
                values[name].append(value)
    if study_name == PLAIN:
        (language,) = analysis.analyze(run.run, correlation="pearson")
        for first, second in combinations(SPACES, 2):
            values[f"{first}–{second}"].append(language.figures[f"topsim_{first}_{second}"].value)
    keys = {"condition": run.condition, "seed": run.seed, "rounds": run.round}
    return keys | {name: round(float(np.mean(samples)), 4) for name, samples in values.items()}


def analyze_study(study):
    status = popsim.study_status(study)
    if status.state != "finished":
        raise SystemExit(f"{study} has not finished.")
    rows = [measure_run(study.name, run) for run in status.runs]
    with (RESULTS / f"{study.name}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, {name: None for row in rows for name in row}, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="+", type=Path, help="directories, each named after its bundled study"
    )
    for directory in parser.parse_args().studies:
        analyze_study(directory)
