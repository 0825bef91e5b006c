"""The letters results: the page matches the stored tables, and the tables match the bundled studies."""

import re

import numpy as np
import pytest

import popsim
from benchmarks import letters, letters_page
from benchmarks.letters_page import PAGE, TABLES
from benchmarks.page_tables import fill_tables
from popsim.analysis import Survey
from popsim.storage.corpus.reader import Corpus
from popsim.studies.config import build_conditions, read_study


def test_page_tables_match_stored_results():
    page = PAGE.read_text(encoding="utf-8")
    assert re.findall(r"<!-- table: (\w+) -->", page) == [table.__name__ for table in TABLES]
    assert page == fill_tables(page, TABLES), "run python -m benchmarks.letters_page"


@pytest.mark.parametrize("study", letters.PROBES)
def test_stored_runs_are_those_of_the_bundled_study(study):
    settings = read_study(study)
    expected = [
        (one.name, seed, one.job.rounds) for one in build_conditions(settings) for seed in settings.seeds
    ]
    runs = [(row["condition"], int(row["seed"]), int(row["rounds"])) for row in letters_page.read_rows(study)]
    assert sorted(runs) == sorted(expected)


@pytest.mark.slow
def test_probed_spaces_match_stored_survey(tmp_path):
    overrides = {"rounds": 2, "batch": 4, "survey.items": 3, "placement.analysts": 0}
    popsim.run("sqoop-plain", overrides, out=tmp_path, runtime="inline", quiet=True)
    (survey,) = Survey.read(Corpus(tmp_path))
    agents = popsim.load_agents(tmp_path)
    spaces = letters.compute_representations(agents, 0, [agents.panel().stimuli])
    assert spaces["message"].tolist() == agents.sender(0).speak(agents.panel().stimuli)
    assert list(survey.get_vector_spaces(0)) == ["visual", "sender", "receiver"]
    for space, stored in survey.get_vector_spaces(0).items():
        np.testing.assert_allclose(spaces[space], stored.values, atol=5e-3)
