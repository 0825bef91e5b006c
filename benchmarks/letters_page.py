"""Writes the tables and charts of docs/experiments/letters.md from docs/results."""

import csv
from functools import cache
from itertools import combinations, product

from benchmarks.letters import PROBES, RESULTS, SPACES
from benchmarks.page_tables import fill_tables
from popsim.report.figures import BLUE, ORANGE, create_subplots, use_report_style
from popsim.studies.intervals import estimate_mean

PAGE, IMAGES = RESULTS.parent / "experiments" / "letters.md", RESULTS.parent / "images"
PLAIN, PARTS, TRANSFER, QUESTIONS = PROBES
LETTERS, PARTNERS, AGENTS = (2, 3, 5), (1, 4, 18), ("one agent", "two agents")
ACCURACIES = {
    "seen letter sets": "train accuracy",
    "unseen letter sets": "test accuracy",
    "messages shuffled": "shuffled accuracy",
}
RECALLS = {"recall, messages": "message linear recall", "recall, eye": "visual linear recall"}


@cache
def read_rows(study):
    with (RESULTS / f"{study}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_conditions(study):
    return list(dict.fromkeys(row["condition"] for row in read_rows(study)))


def estimate_column(study, condition, name):
    """Return the `Estimate` of the column `name` over the seeds that have it. Accuracy is in percent."""
    scale = 100 if name.endswith("accuracy") else 1
    rows = (row for row in read_rows(study) if row["condition"] == condition and row[name])
    return estimate_mean([scale * float(row[name]) for row in rows])


def format_cell(study, condition, name):
    interval, digits = estimate_column(study, condition, name), 1 if name.endswith("accuracy") else 2
    half_width = "" if interval.high is None else f" ± {interval.high - interval.mean:.{digits}f}"
    return f"{interval.mean:.{digits}f}{half_width}"


def tabulate_conditions(study, columns):
    """Yield a table with a row for each condition. `columns` maps headings to the names of stored columns."""
    yield "condition", *columns
    for condition in list_conditions(study):
        yield condition, *(format_cell(study, condition, name) for name in columns.values())


def tabulate_metrics(heading, rows):
    """Yield a table of `PLAIN` with a column for each condition. `rows` maps headings to stored columns."""
    yield heading, *list_conditions(PLAIN)
    for label, name in rows.items():
        yield label, *(format_cell(PLAIN, condition, name) for condition in list_conditions(PLAIN))


def plain():
    return tabulate_conditions(PLAIN, ACCURACIES)


def usage():
    names = "five commonest", "repeats", "repeats shuffled", "top npmi", "top npmi shuffled"
    headings = "five commonest", "repeats", "repeats, shuffled", "top NPMI", "top NPMI, shuffled"
    return tabulate_metrics("metric", dict(zip(headings, names, strict=True)))


def topsim():
    return tabulate_metrics("spaces", {name: name for name in map("–".join, combinations(SPACES, 2))})


def probes():
    models = {"linear": "linear", "the paper's": "lstm"}
    rows = {f"{space}, {label}": f"{space} {models[label]} recall" for label in models for space in SPACES}
    return tabulate_metrics("space, probe", rows)


def parts():
    return tabulate_conditions(PARTS, RECALLS | {"accuracy": "test accuracy"})


def transfer():
    recalls = {"recall, linear": "message linear recall", "recall, MLP": "message mlp recall"}
    return tabulate_conditions(
        TRANSFER, recalls | {"seen pairs": "train accuracy", "unseen pairs": "test accuracy"}
    )


def get_question_condition(agents, letters, partners):
    return f"{agents}, {letters} letters, {partners} rhs"


def questions():
    yield "letters", "#rhs/lhs", "agents", "seen", "unseen", "mirror seen", "mirror unseen"
    splits = "train", "test", "test_mirrored", "test_unmirrored"
    for letters, partners, agents in product(LETTERS, PARTNERS, AGENTS):
        condition = get_question_condition(agents, letters, partners)
        cells = (format_cell(QUESTIONS, condition, f"{split} accuracy") for split in splits)
        yield letters, partners, agents.split()[0], *cells


# Each function has the name of its table's marker in the page, and yields the header and then the rows.
TABLES = plain, usage, topsim, probes, questions, parts, transfer


def plot_questions():
    figure, grid = create_subplots(len(LETTERS), 2.6, sharey=True)
    for axes, letters in zip(grid, LETTERS, strict=True):
        for agents, colour in zip(AGENTS, (BLUE, ORANGE), strict=True):
            for split, label, line in (("train", "seen", "o:"), ("test", "unseen", "o-")):
                conditions = (get_question_condition(agents, letters, partners) for partners in PARTNERS)
                means = [estimate_column(QUESTIONS, one, f"{split} accuracy").mean for one in conditions]
                axes.plot(list(map(str, PARTNERS)), means, line, color=colour, label=f"{agents}, {label}")
        axes.set(title=f"{letters} letters", xlabel="#rhs/lhs", ylim=(50, 101))
    grid[0].set_ylabel("accuracy (%)")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    PAGE.write_text(fill_tables(PAGE.read_text(encoding="utf-8"), TABLES), encoding="utf-8")
    with use_report_style():
        plot_questions().savefig(IMAGES / "letters-questions.png", dpi=130)
