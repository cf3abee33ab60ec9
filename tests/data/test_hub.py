"""The real clients against a stand-in Hub."""

import io
import itertools
import json
import shutil
import tarfile
import zipfile

import datasets
import numpy as np
import pytest
from hub_client import TOKEN, client_of, run_command
from stand_in_hub import DROP, serve
from support import CLASSES, files_in, textures

from freqaudit import Report
from freqaudit.data.labels import imagenet
from freqaudit.testing import image_dataset

pytestmark = pytest.mark.slow

CARD = b"""---
configs:
- config_name: other
  data_files:
  - {split: test, path: other/test-*}
- config_name: colours
  data_files:
  - {split: train, path: colours/train-*}
  - {split: test, path: colours/test-*}
---
"""
numbers = itertools.count()


def colours(count, withheld=False):
    """Its classes are in the opposite order to the model's."""
    labels = np.arange(count) % 3
    pixels = textures(count) + 0.1 * np.eye(3)[labels][:, None, None]
    table = image_dataset(pixels, [-1] * count if withheld else (2 - labels).tolist())
    return table.cast_column("label", datasets.ClassLabel(names=CLASSES[::-1]))


def parquet(count, **options):
    buffer = io.BytesIO()
    colours(count, **options).to_parquet(buffer)
    return buffer.getvalue()


def pngs(count):
    table = colours(count).cast_column("image", datasets.Image(decode=False))
    return [(CLASSES[::-1][row["label"]], row["image"]["bytes"]) for row in table]


def _load_with_datasets(repo):
    return len(datasets.load_dataset(repo, revision="pinned")["test"])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("hf")
    with serve() as hub, client_of(hub, home) as client:
        yield hub, client, home


@pytest.fixture
def hub(served):
    served[0].fault = lambda method, path: None
    served[0].downloads.clear()
    return served[0]


@pytest.fixture
def repo():
    return f"owner/pictures{next(numbers)}"


@pytest.fixture
def run(served, timm_folder, tmp_path):
    """Returns the results, or for a refusal the message."""

    def run(*options, model=timm_folder, client=served[1], refused=False):
        out = tmp_path / f"run{next(numbers)}"
        arguments = ["run", model, *options, "--probe", "band-importance", "--processes", 1, "--out", out]
        status, printed, messages = client.submit(run_command, arguments).result()
        assert status == (2 if refused else 0), messages
        assert TOKEN not in printed + messages
        assert not [name for name, content in files_in(out).items() if TOKEN.encode() in content]
        assert "--debug" in options or "Traceback" not in messages
        return messages.splitlines()[-1] if refused else Report.load(out).results

    return run


def test_only_the_chosen_split_is_downloaded_and_the_commit_is_recorded(hub, repo, run):
    sizes = {"other/test-0.parquet": 3, "colours/train-0.parquet": 5, "colours/test-0.parquet": 11}
    commit = hub.publish(repo, {"README.md": CARD} | {name: parquet(count) for name, count in sizes.items()})
    assert "'other', 'colours'" in run("--dataset", repo, refused=True)
    results = run("--dataset", repo, "--config", "colours")
    assert {name for name in hub.downloads if name.endswith(".parquet")} == {"colours/test-0.parquet"}
    dataset = results.dataset
    assert (dataset.id, dataset.revision, dataset.split, dataset.images) == (repo, commit, "test", 11)
    assert results.baseline.accuracy.value == 1
    assert f"--dataset {repo}@{commit} --config colours" in " ".join(results.run.command)
    assert f"Bearer {TOKEN}" in hub.tokens


def test_a_revision_stays_pinned_when_the_branch_moves(hub, repo, run):
    first = hub.publish(repo, {"test.parquet": parquet(5)})
    assert run("--dataset", repo).dataset.images == 5

    def move_once_asked(method, path):
        if "/tree/" in path:
            hub.publish(repo, {"test.parquet": parquet(9)})

    second = hub.publish(repo, {"test.parquet": parquet(7)})
    hub.fault = move_once_asked
    latest, pinned = (run("--dataset", name).dataset for name in (repo, f"{repo}@{first}"))
    assert (latest.revision, latest.images, pinned.revision, pinned.images) == (second, 7, first, 5)
    assert "no such revision" in run("--dataset", f"{repo}@nope", refused=True)


def test_a_withheld_split_is_refused_naming_the_labelled_ones(hub, repo, run):
    files = {"train": parquet(5), "validation": parquet(4), "test": parquet(3, withheld=True)}
    hub.publish(repo, {f"data/{split}-00000-of-00001.parquet": data for split, data in files.items()})
    assert run("--dataset", repo).dataset.split == "validation"
    assert "'train', 'validation'" in run("--dataset", repo, "--split", "test", refused=True)


def test_of_an_image_folder_only_the_sample_is_downloaded(hub, repo, run):
    images = {f"{name}/test_{index}.png": data for index, (name, data) in enumerate(pngs(19))}
    hub.publish(repo, {f"data/{split}/{name}": data for split in ("train", "val") for name, data in images.items()})
    results = run("--dataset", repo, "--limit", 11)
    assert (results.dataset.split, results.dataset.available, results.baseline.accuracy.value) == ("val", 19, 1)
    assert len(hub.downloads) == 11


@pytest.mark.parametrize("options", [[], ["--streaming"]], ids=["downloaded", "streamed"])
@pytest.mark.parametrize("kind", ["parquet", "webdataset", "zip"])
def test_packed_formats_work_and_a_damaged_image_does_not_end_them(kind, options, hub, repo, run):
    images = [*pngs(23)[:11], ("red", b"not an image"), *pngs(23)[11:]]
    buffer = io.BytesIO()
    if kind == "parquet":
        columns = {"img": [{"bytes": data, "path": None} for _, data in images], "labels": [n for n, _ in images]}
        datasets.Dataset.from_dict(columns).cast_column("img", datasets.Image()).to_parquet(buffer)
    elif kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for index, (name, data) in enumerate(images):
                archive.writestr(f"{name}/{index}.png", data)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for index, (name, data) in enumerate(images):
                for suffix, content in {"jpg": data, "cls": b"%d" % CLASSES.index(name)}.items():
                    member = tarfile.TarInfo(f"{index:02}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    hub.publish(repo, {f"test.{kind.replace('webdataset', 'tar')}": buffer.getvalue()})
    results = run("--dataset", repo, *options)
    assert (results.dataset.images, results.dataset.skipped, results.baseline.accuracy.value) == (23, 1, 1)
    assert not results.dataset.partial


def test_a_loading_script_gives_way_to_its_parquet_conversion(hub, repo, run):
    hub.publish(repo, {f"{repo.split('/')[1]}.py": b"raise SystemExit('the script ran')"})
    assert "loading script" in (message := run("--dataset", repo, refused=True))
    assert "no Parquet conversion" in message
    files = {"plain/train/0000.parquet": parquet(5), "plain/partial-test/0000.parquet": parquet(7)}
    commit = hub.publish(repo, files | {".gitattributes": b""}, "refs/convert/parquet")
    for name in (repo, f"{repo}@{commit}"):
        results = run("--dataset", name)
        dataset = results.dataset
        assert (dataset.revision, dataset.config, dataset.split, dataset.images) == (commit, "plain", "test", 7)
        assert "converted only the start" in results.notes[0]


FAULTS = {
    "401": ((401,), "valid token (401). Check HF_TOKEN"),
    "gated, no token": ((401, "GatedRepo"), "gated, and no valid token was sent (401). Accept its terms"),
    "gated, no access": ((403, "GatedRepo"), "no access (403). Ask for access"),
    "403": ((403,), "denies access (403)"),
    "404": ((404, "RepoNotFound"), "no such repository (404). Check the path or id"),
    "429": ((429,), "limiting your requests (429). Wait"),
    "503": ((503,), "failing (503). Try again"),
    "dropped": (DROP, "connection to the Hub failed"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stage", ["model", "listing", "download"])
def test_a_failure_is_one_line_with_the_cause_and_the_next_step(stage, fault, hub, repo, run, timm_folder):
    answer, message = FAULTS[fault]
    hub.publish(repo, files_in(timm_folder) if stage == "model" else {"test.parquet": parquet(3)})
    hub.fault = lambda method, path: answer if stage != "download" or path.endswith(".parquet") else None
    refusal = run(model=repo, refused=True) if stage == "model" else run("--dataset", repo, refused=True)
    assert refusal.startswith("Error: ")
    assert repo in refusal
    assert message in refusal


def test_a_token_that_the_server_repeats_is_not_in_the_traceback(hub, repo, run):
    hub.fault = lambda method, path: (400,)
    assert "Refused Bearer ***" in run("--dataset", repo, "--debug", refused=True)


@pytest.mark.parametrize("answer", [(429,), DROP])
def test_a_download_that_fails_once_goes_on(answer, hub, repo, run):
    hub.publish(repo, {"test.parquet": parquet(5)})
    answers = [answer]
    hub.fault = lambda method, path: answers.pop() if answers and method == "GET" and "test.parquet" in path else None
    assert run("--dataset", repo).dataset.images == 5
    assert not answers


def test_a_model_is_pinned_by_its_revision(hub, repo, run, timm_folder, images_folder):
    files = files_in(timm_folder)
    first = hub.publish(repo, files, "v1")
    config = json.loads(files["config.json"]) | {"label_names": ["a", "b", "c"]}
    hub.publish(repo, files | {"config.json": json.dumps(config).encode()})
    results = run("--dataset", images_folder, model=f"{repo}@v1")
    assert (results.model.id, results.model.revision, results.baseline.accuracy.value) == (repo, first, 1)
    assert "not among the model's" in run("--dataset", images_folder, model=repo, refused=True)


def test_cached_inputs_work_with_no_network_and_in_offline_mode(served, hub, repo, run, timm_folder, tmp_path):
    model, folder, loaded = f"{repo}-model", f"{repo}-folder", f"{repo}-loaded"
    hub.publish(model, files_in(timm_folder))
    hub.publish(repo, {"test.parquet": parquet(5)})
    hub.publish(folder, {f"{name}/{index}.png": data for index, (name, data) in enumerate(pngs(5))})
    commit = hub.publish(loaded, {"test.parquet": parquet(7)}, "pinned")
    assert served[1].submit(_load_with_datasets, loaded).result() == 7
    online = {name: run("--dataset", name, model=model) for name in (repo, folder)}

    hub.fault = lambda method, path: DROP
    home = shutil.copytree(served[2], tmp_path / "hf", symlinks=True)
    with client_of(hub, home, HF_HUB_OFFLINE=1) as offline:
        for client, (name, expected) in itertools.product((served[1], offline), online.items()):
            results = run("--dataset", name, model=model, client=client)
            assert (results.model, results.dataset) == (expected.model, expected.dataset)
        assert run("--dataset", loaded, client=offline).dataset.revision == commit
        assert "HF_HUB_OFFLINE" in run("--dataset", f"{loaded}@other", client=offline, refused=True)
        assert "HF_HUB_OFFLINE" in run(model="owner/never-seen", client=offline, refused=True)


def test_a_datasets_card_cannot_name_local_files(hub, repo, run, tmp_path):
    (tmp_path / "mine.parquet").write_bytes(parquet(7))
    card = f"---\nconfigs:\n- config_name: default\n  data_files: {tmp_path}/mine.parquet\n---\n"
    hub.publish(repo, {"README.md": card.encode()})
    assert "don't belong to" in run("--dataset", repo, refused=True)


def shard(samples):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for index, sample in enumerate(samples):
            for suffix, content in sample.items():
                member = tarfile.TarInfo(f"s{index:07}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def numbered(order, **more):
    return shard({"png": png, "cls": b"%d" % order.index(name)} | more for name, png in pngs(11))


def in_parquet(table):
    table.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def svhn():
    def about(name, features):
        files = [{"split": split, "path": f"{name}/{split}-*"} for split in ("train", "test", "extra")]
        return {"config_name": name, "data_files": files}, {"config_name": name, "features": features}

    image, label = (
        {"name": "image", "dtype": "image"},
        {"name": "label", "dtype": {"class_label": {"names": CLASSES[::-1]}}},
    )
    configs, infos = zip(
        about("cropped_digits", [image, label]),
        about("full_numbers", [image, {"name": "digits", "sequence": [label]}]),
        strict=True,
    )
    files = {
        f"{name}/{split}-00000-of-00001.parquet": parquet(11)
        for name in ("cropped_digits", "full_numbers")
        for split in ("train", "test", "extra")
    }
    return files | {"README.md": f"---\n{json.dumps({'configs': configs, 'dataset_info': infos})}\n---\n".encode()}


def cifar_100():
    table = colours(11).rename_columns({"image": "img", "label": "fine_label"}).add_column("coarse_label", [0] * 11)
    return {
        "cifar100/test-00000-of-00001.parquet": in_parquet(
            table.cast_column("coarse_label", datasets.ClassLabel(names=["a", "b"]))
        )
    }


LAYOUTS = {
    "clip-benchmark": lambda: {
        "test/0.tar": numbered(CLASSES[::-1]),
        "test/nshards.txt": b"1\n",
        "train/0.tar": b"not wanted",
        "train/nshards.txt": b"1\n",
        "classnames.txt": "\n".join(CLASSES[::-1]).encode() + b"\n",
        "zeroshot_classification_templates.txt": b"a photo of a {c}.\n",
    },
    "timm": lambda: {
        "imagenet1k-validation-00.tar": numbered(CLASSES, json=b'{"label": 1, "filename": "a.JPEG"}'),
        "imagenet1k-train-0000.tar": numbered(CLASSES, json=b"{}"),
        "imagenet1k-train-0001.tar": numbered(CLASSES, json=b"{}"),
        "_info.json": b'{"name": "imagenet1k", "splits": {}}',
    },
    "SVHN": svhn,
    "CIFAR-100": cifar_100,
    "a table": lambda: (
        {f"images/{n}.png": png for n, (_, png) in enumerate(pngs(11))}
        | {"labels.csv": "".join(f"{n}.png,{name}\n" for n, (name, _) in enumerate(pngs(11))).encode()}
    ),
}


@pytest.mark.parametrize(
    ("layout", "options"), [*((name, []) for name in LAYOUTS), ("clip-benchmark", ["--streaming"])]
)
def test_popular_layouts_work_and_only_we_speak(layout, options, hub, repo, served, timm_folder, tmp_path):
    hub.publish(repo, {"README.md": b"No metadata block."} | LAYOUTS[layout]())
    arguments = ["run", timm_folder, "--dataset", repo, "--probe", "image-quality", "--out", tmp_path, *options]
    status, _, messages = served[1].submit(run_command, arguments).result()
    assert (status, [line.split()[0] for line in messages.splitlines()]) == (0, ["Split:", "Images:", "Classes:"]), (
        messages
    )
    results = Report.load(tmp_path).results
    assert (results.dataset.labelled, results.dataset.images, results.baseline.accuracy.value) == (True, 11, 1)
    assert results.dataset.split in ("test", "validation", None)


def test_tiny_imagenets_ids_from_another_wordnet_are_left_out_with_a_caution(hub, repo, run, timm_folder, tmp_path):
    wnids = imagenet.wnids_1k()
    model = shutil.copytree(timm_folder, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"label_names": wnids[:3]}))
    table = colours(11).cast_column("label", datasets.Value("int64")).map(lambda row: {"label": 2 - row["label"]})
    extra = image_dataset(textures(1, seed=9), [3])
    table = datasets.concatenate_datasets([table, extra]).cast_column(
        "label", datasets.ClassLabel(names=[*wnids[:3], "n02666347"])
    )
    hub.publish(repo, {"data/valid-00000-of-00001-70d5.parquet": in_parquet(table)})
    results = run("--dataset", repo, model=model)
    assert (results.dataset.images, results.baseline.accuracy.value) == (11, 1)
    assert "Left out, since the model has no such class: 'n02666347'." in results.cautions
