"""The results.json that `--push` uploads says what it is, and so does an attempt to open it as a run."""

import json

import pytest
from support import invoke

from freqaudit import InputError, Report
from freqaudit.cards.published import published_results


def test_it_does_not_claim_a_runs_format(finished_run):
    published = json.loads(published_results(finished_run.results))
    assert published["format"] == "published-1"
    assert published["about"].startswith("A summary of a freqaudit run")


@pytest.mark.parametrize("stated_format", ["published-1", 1], ids=["today's", "of 0.3.0"])
def test_opening_it_says_what_it_is(finished_run, tmp_path, stated_format):
    published = json.loads(published_results(finished_run.results))
    (tmp_path / "results.json").write_text(json.dumps(published | {"format": stated_format}))
    with pytest.raises(InputError, match="is the summary that `freqaudit card --push` uploads"):
        Report.load(tmp_path)
    for command in (["card", tmp_path], ["compare", finished_run.folder, tmp_path]):
        done = invoke(*command)
        assert (done.exit_code, "is the summary" in done.output, "upgrade" in done.output) == (2, True, False)


def test_a_run_of_a_later_format_still_asks_for_an_upgrade(finished_run, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(finished_run.results.model_dump(mode="json") | {"format": 2}))
    with pytest.raises(InputError, match="upgrade"):
        Report.load(tmp_path)
