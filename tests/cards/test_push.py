"""`card --push` and `verify`, with the real client against a stand-in Hub."""

import io
import itertools
import json
import re
import shutil

import datasets
import pytest
from hub_client import TOKEN, client_of, run_command
from huggingface_hub import ModelCard
from stand_in_hub import serve
from support import FORMATS, PROJECT, files_in

import freqaudit
from freqaudit.cards.published import published_results
from freqaudit.report.layout import load_results

pytestmark = pytest.mark.slow

CARD = b"---\r\nlanguage: no  # Norwegian\r\n---\r\n# Mine"
numbers = itertools.count()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve() as hub, client_of(hub, tmp_path_factory.mktemp("hf")) as client:
        yield hub, client


@pytest.fixture
def hub(served):
    served[0].fault = lambda method, path: None
    served[0].pull_requests.clear()
    return served[0]


@pytest.fixture
def command(served):
    def command(*arguments, status=0, client=served[1]):
        ended, printed, messages = client.submit(run_command, arguments).result()
        assert ended == status, printed + messages
        assert TOKEN not in printed + messages
        return messages if status == 2 else printed

    return command


@pytest.fixture
def repo(hub, timm_folder):
    name = f"owner/model{next(numbers)}"
    hub.publish(name, files_in(timm_folder) | {"README.md": CARD})
    return name


@pytest.fixture
def push(command, finished_run, repo):
    return lambda *options, **how: command("card", finished_run.folder, "--push", "--repo", repo, *options, **how)


def test_one_pull_request_holds_the_card_figures_and_results(hub, repo, push, finished_run, timm_folder):
    main = hub.refs[repo]["main"]
    assert "+## Frequency bias" in push("--dry-run")
    assert not hub.pull_requests
    assert push().strip() == f"{hub.endpoint}/{repo}/discussions/1"
    ((_, parent, files),) = hub.pull_requests
    assert parent == main == hub.refs[repo]["main"]
    card = files["README.md"].decode()
    assert card.startswith("---\r\nlanguage: no  # Norwegian\r\nmodel-index:\r\n")
    assert ModelCard(card).data.eval_results
    figures = re.findall(r"\]\((.*)\)", card)
    (results,) = files.keys() - {*figures, "README.md", *files_in(timm_folder)}
    assert len(set(figures) & files.keys()) == 6
    published, own = json.loads(files[results]), json.loads((finished_run.folder / "results.json").read_text())
    assert (published["probes"], published["left_out"]) == (own["probes"], [])

    hub.publish(repo, files)  # The owner merges it.
    assert "Nothing changed" in push()
    assert len(hub.pull_requests) == 1


def test_no_file_name_is_uploaded_and_a_dry_run_lists_all_that_is(
    hub, repo, served, timm_folder, images_folder, tmp_path
):
    images = shutil.copytree(images_folder, tmp_path / "trial")
    (images / "red" / "record-4471.png").write_bytes(b"")
    report = freqaudit.audit(timm_folder, images, probes=["band-importance"], out=tmp_path / "run")
    assert "red/record-4471.png" in report.results.dataset.unreadable
    push = ("card", report.folder, "--push", "--repo", repo)
    listed = re.findall(r"Would upload (\S+)", served[1].submit(run_command, (*push, "--dry-run")).result()[2])
    assert served[1].submit(run_command, push).result()[0] == 0
    ((_, _, files),) = hub.pull_requests
    assert sorted(listed) == sorted(files.keys() - files_in(timm_folder).keys())
    assert not [name for name in listed if b"record-4471" in files[name] or b"00.png" in files[name]]
    (results,) = (json.loads(files[name]) for name in listed if name.endswith(".json"))
    assert results["dataset"]["unreadable_causes"] == {"empty or not an image": 1}


def test_published_results_stay_small_and_keep_every_metric():
    results = load_results(PROJECT / "model_cards" / "resnet18.a1_in1k")
    by_image = results.probes["robust-ratio"].model_copy(update={"tables": {"worst": [{"id": "private.png"}]}})
    content = published_results(results.model_copy(update={"probes": results.probes | {"mine": by_image}}))
    assert len(content) < 200_000 < len(results.model_dump_json())
    assert b"private" not in content
    published = json.loads(content)
    assert {"probes.fourier-sensitivity.tables.map", "probes.mine.tables.worst"} <= set(published["left_out"])
    assert published["probes"]["band-importance"]["tables"]["bands"]
    for name, probe in results.probes.items():
        assert published["probes"][name]["metrics"] == probe.model_dump()["metrics"]


def test_a_repository_without_a_card_gets_one(hub, repo, push, timm_folder):
    hub.publish(repo, files_in(timm_folder))
    push()
    assert hub.pull_requests[0][2]["README.md"].startswith(b"---\nmodel-index:")


def test_a_card_that_moved_meanwhile_keeps_its_change(hub, repo, push, timm_folder):
    def move(method, path):
        if "/commit/" in path:
            hub.publish(repo, files_in(timm_folder) | {"README.md": CARD + b", edited"})

    hub.fault = move
    push()
    ((_, parent, files),) = hub.pull_requests
    assert parent == hub.refs[repo]["main"]
    assert b"# Mine, edited\r\n" in files["README.md"]


def test_other_weights_are_refused(hub, repo, push, cropping_folder):
    hub.publish(repo, files_in(cropping_folder))
    assert "holds other weights" in push(status=2)
    assert not hub.pull_requests


def test_no_token_is_refused(hub, push, tmp_path):
    with client_of(hub, tmp_path, HF_TOKEN="") as client:
        assert "hf auth login" in push(status=2, client=client)
    assert not hub.pull_requests


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "valid token"), (403, "token that may write, or its owner has turned pull requests off")],
)
def test_a_token_that_may_not_write_is_explained(hub, push, status, message):
    hub.fault = lambda method, path: (status, "") if "/commit/" in path else None
    assert message in push(status=2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda results: results["dataset"].update(origin="built-in"), ["--repo", "a/b"], "demonstration"),
        (
            lambda results: results["probes"]["robust-ratio"].update(error="x"),
            ["--repo", "a/b"],
            "'robust-ratio' failed",
        ),
        (lambda results: None, [], "--repo OWNER/NAME"),
        (lambda results: None, ["--repo", "owner/absent"], "no such repository"),
    ],
)
def test_what_must_not_be_published_is_refused(hub, command, finished_run, tmp_path, change, options, message):
    results = json.loads((finished_run.folder / "results.json").read_text())
    change(results)
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert message in command("card", tmp_path, "--push", *options, status=2)
    assert not hub.pull_requests


def test_from_audit_to_a_verified_card_on_the_hub(hub, repo, command, images_folder, cropping_folder, tmp_path):
    table = io.BytesIO()
    images = datasets.load_dataset("imagefolder", data_dir=images_folder, split="train")
    images.map(lambda row: {"image": row["image"].copy()}).to_parquet(table)
    hub.publish("owner/colours", {"data/test-00000-of-00001.parquet": table.getvalue()})
    command(
        "run", repo, "--dataset", "owner/colours", "--probe", "band-importance", "--processes", 1, "--out", tmp_path
    )
    command("card", tmp_path, "--push")
    merged = hub.pull_requests[0][2]
    hub.publish(repo, merged)
    assert " 0 do not" in command("verify", repo, "--processes", 1)

    hub.publish(repo, merged | files_in(cropping_folder))  # The card no longer describes what the repository holds.
    assert "Weights" in command("verify", repo, "--processes", 1, status=1)


def test_an_experiments_section_is_pushed_without_metrics_and_is_not_verified(hub, repo, command):
    run = FORMATS / "1-experiment"
    command("card", run, "--push", "--repo", repo)
    ((_, _, files),) = hub.pull_requests
    assert files["README.md"].startswith(CARD)
    assert b"about no published weights" in files["README.md"]
    assert "Repeat it with the command that it shows" in command("verify", run / "README.md", status=2)
