"""Of all that a user has named, only the model, the dataset and the classes reach a section or an upload."""

import json
import shutil
import subprocess
from pathlib import Path

import datasets
import pytest
from PIL import Image
from support import CLASSES, FORMATS, invoke, save_image, textures

import freqaudit
from freqaudit.cards.card import Card
from freqaudit.cards.edit import edit_card
from freqaudit.cards.hub import commit_text
from freqaudit.cards.published import published_results
from freqaudit.report.public import public_results

MARK = "zqsecret"
IMAGES = 24
PLUGIN = f"""
from pathlib import Path
from freqaudit import Probe, Section, hookimpl

class Masked(Probe):
    name = "masked"
    masks: Path | None = None
    notes: str = ""

    def measure(self, batch, model):
        yield {{"first": batch.clean_logits[:, 0]}}

    def summarize(self, rows):
        return Section(finding="Recorded.", tables={{"worst": rows[["id", "first"]].to_dict("records")}})

class Failing(Masked):
    name = "failing"

    def summarize(self, rows):
        raise KeyError(f"{MARK} {{rows['id'][0]}}")

@hookimpl
def freqaudit_probes():
    return [Masked, Failing]
"""


def write_images(root, folder_of):
    """Return each image's path and class. The last is damaged."""
    written = {}
    for number, pixels in enumerate(textures(IMAGES)):
        name = CLASSES[number % 3]
        path = f"{folder_of(number, name)}/{MARK}_patient{number}.png"
        save_image(root / path, pixels + [0.08 * (other == name) for other in CLASSES])
        written[path] = name
    (root / path).write_bytes(b"damaged")
    return written


def split_folders(root):
    write_images(root, lambda number, name: f"{MARK}_wrapper/{MARK}_{'test' if number > 2 else 'train'}/{name}")
    (root / f"{MARK}_costs.csv").write_text(f"{MARK}_item,cost\n{MARK},1\n")
    return root, {}


def named_table(root):
    images = write_images(root, lambda number, name: f"{MARK}_ward{number % 2}")
    rows = [f"{path},{name},{MARK}{number},{MARK}_clinic" for number, (path, name) in enumerate(images.items())]
    (root / f"{MARK}_truth.csv").write_text("\n".join([f"file,{MARK}_dx,{MARK}_person,split", *rows]))
    options = {"labels": f"{MARK}_truth.csv", "label_column": f"{MARK.upper()}_dx", "group_column": f"{MARK}_person"}
    return root, options | {"split": f"{MARK}_clinic"}


def table_outside(root):
    images = write_images(root, lambda number, name: "images")
    table = root.parent / f"{MARK}_outside.csv"
    table.write_text("\n".join(f"{path},{name}" for path, name in images.items()))
    label_map = root.parent / f"{MARK}_map.json"
    label_map.write_text(json.dumps({name: name for name in CLASSES}))
    return root, {"labels": table, "label_map": label_map}


def archive_among_downloads(root):
    for path in write_images(root, lambda number, name: name):
        (root / path).with_suffix(".csv").write_text("x,y\n3.5,4.5\n")
    (root.parent / f"{MARK} test result.csv").write_text("test,result\nflu,negative\n")
    return Path(shutil.make_archive(root, "zip", root)), {}


def declared_config(root):
    images = list(write_images(root.parent / "loose", lambda number, name: name).items())[:-1]
    pictures = [Image.open(root.parent / "loose" / path) for path, _ in images]
    columns = {f"{MARK}_photo": pictures, f"{MARK}_mask": pictures, f"{MARK}_dx": [name for _, name in images]}
    datasets.Dataset.from_dict(columns).to_parquet(root / f"{MARK}.parquet")
    config = {"config_name": f"{MARK}_study", "data_files": [{"split": f"{MARK}_site", "path": f"{MARK}.parquet"}]}
    (root / "README.md").write_text(f"---\nconfigs: {json.dumps([config])}\n---\n")
    return root, {"image_column": f"{MARK}_photo"}


LAYOUTS = [split_folders, named_table, table_outside, archive_among_downloads, declared_config]


def all_that_is_published(report):
    edit = edit_card(Card.parse(""), report.results)
    texts = [report.section, edit.after, edit.figures_folder, *edit.figures, *commit_text(report.results, edit.remarks)]
    return "\n".join([*texts, published_results(report.results).decode()]).lower()


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_marked_name_is_published(layout, timm_folder, tmp_path, monkeypatch):
    home = tmp_path / f"{MARK}_home"
    (home / f"{MARK}_masks").mkdir(parents=True)
    monkeypatch.chdir(home)
    (home / f"{MARK}_probes.py").write_text(PLUGIN)
    dataset, options = layout(home / "scans")
    report = freqaudit.audit(
        shutil.copytree(timm_folder, home / "model"),
        dataset,
        probes=["band-importance", "masked", "failing"],
        settings={"masked": {"masks": f"{MARK}_masks", "notes": f"{MARK}_notes.txt"}},
        plugins=[f"{MARK}_probes.py"],
        out=f"{MARK}_run",
        **options,
    )
    assert list(report.failures) == ["failing"]
    published = all_that_is_published(report)
    assert MARK not in published
    assert "scans" in published
    assert MARK not in (report.folder / "section.md").read_text().lower()
    assert public_results(public_results(report.results)) == public_results(report.results)


@pytest.mark.parametrize("layout", [split_folders, named_table, declared_config])
@pytest.mark.slow
def test_a_card_with_stand_ins_is_verified_and_replaced(layout, timm_folder, tmp_path):
    dataset, options = layout(tmp_path / "scans")
    model = shutil.copytree(timm_folder, tmp_path / "model")
    for seed in (1, 0):
        report = freqaudit.audit(model, dataset, probes=["band-importance"], out=tmp_path / "run", seed=seed, **options)
        assert invoke("card", report.folder, "--into", model).exit_code == 0
    card = Card.read(model / "README.md")
    assert len(card.sections) == card.text.count("type: freqaudit.accuracy") == 1
    assert "stands for a name that is kept private" in card.text
    done = invoke("verify", model, "--dataset", dataset)
    assert done.exit_code == 0, done.output


@pytest.mark.slow
def test_a_run_of_0_3_0_is_published_without_the_names_in_its_notes():
    report = freqaudit.Report.load(FORMATS / "1-from-0.3.0" / "run")
    private = [
        f"Seen and not used: {MARK}.csv (it does not name these images).",
        f"The labels are from the column 'dx' of {MARK}.csv.",
        f"The labels are from the one-hot columns of {MARK}.csv.",
        f"The names in the column '{MARK}' are none of the model's classes.",
        f"No column of labels was found in the dataset. Name one of '{MARK}' with --label-column.",
        f"The sample has at most one image for each value of '{MARK}'.",
    ]
    results = report.results.model_copy(update={"notes": [*private, "Images skipped: 1."], "cautions": private})
    assert public_results(results).notes == ["Images skipped: 1."]
    assert MARK not in all_that_is_published(freqaudit.Report(results, report.rows))


@pytest.mark.slow
def test_git_ignores_the_files_with_images_and_the_owners_rules_stay(finished_run, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / ".gitignore").write_text("notes.txt")
    (tmp_path / "run" / "notes.txt").touch()
    for _ in range(2):
        finished_run.save(tmp_path / "run")
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=tmp_path, text=True)
    assert "run/section.md" in listed.split()
    assert {"run/report.html", "run/examples.parquet", "run/notes.txt"}.isdisjoint(listed.split())
    assert (tmp_path / "run" / ".gitignore").read_text().count("report.html") == 1
