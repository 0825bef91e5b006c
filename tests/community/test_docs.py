from pathlib import Path

import pytest

import popsim
from benchmarks import replications
from benchmarks.page_tables import fill_tables
from popsim.config.loading import read_config
from popsim.studies.config import build_conditions, read_study
from tests.pages import DOCS, read_code_blocks

SHORT_RUN = {
    "rounds": 2,
    "batch": 4,
    "survey": {"items": 2, "agents": 0, "pairs": 4},
    "placement.analysts": 0,
}


@pytest.mark.slow
def test_communities_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    popsim.run("quickstart", SHORT_RUN, out="runs/quickstart", runtime="inline", quiet=True)
    examples = read_code_blocks(DOCS / "communities.md", "yaml")
    assert examples
    for index, example in enumerate(examples):
        Path("changes.yaml").write_text(example)
        config = read_config("quickstart", read_config("changes.yaml"))
        assert (
            popsim.run(config, SHORT_RUN, out=f"runs/{index}", runtime="inline", quiet=True).state
            == "finished"
        )


@pytest.mark.parametrize(
    "name", ["li", "li-full", "ren", "ren-full", "rita", "rita-full", "scale", "scale-full"]
)
@pytest.mark.slow
def test_replication_config_trains(tmp_path, name):
    job = build_conditions(read_study(f"replication-{name}"))[-1].job
    overrides = SHORT_RUN | {"community.replicates": 2}
    if job.community.turnover:
        overrides["community.turnover.every"] = 1
    if job.community.turnover and job.community.turnover.imitation:
        overrides["community.turnover.imitation.steps"] = 2
    status = popsim.run(
        job.model_dump(mode="json"), overrides, out=tmp_path / "run", runtime="inline", quiet=True
    )
    assert (status.state, status.round) == ("finished", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [("replication-li", "replication-li-teaching"), ("letters-first", "letters-transfer")]
)
def test_a_second_study_finds_its_source_runs(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in names:
        overrides = SHORT_RUN | {"community.replicates": 1, "seeds": 1}
        summary = popsim.study(name, overrides, runtime="inline", quiet=True)
        assert set(summary["finished"].to_pylist()) == {1}


def test_replications_page_matches_stored_results():
    page = replications.PAGE.read_text(encoding="utf-8")
    assert (
        page.count("<!-- table") == len(replications.TABLES)
        and fill_tables(page, replications.TABLES) == page
    )
