"""`freqaudit card --into` never costs the owner a byte."""

import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import transformers
import yaml
from huggingface_hub import ModelCard, hf_hub_download
from hypothesis import given, settings, strategies as st
from support import CLASSES, Logits, files_in, invoke, run_module, small_vit, textures, write_folder

import freqaudit
from freqaudit import InputError, Metric
from freqaudit.audits.verify import read_recipe
from freqaudit.cards.card import Card
from freqaudit.cards.edit import edited_text
from freqaudit.testing import image_dataset

SECTION = re.compile(r"^<!-- freqaudit:start \{.*?<!-- freqaudit:end -->", re.DOTALL | re.MULTILINE)
THEIRS = {"task": {"type": "image-classification"}, "dataset": {"type": "colours", "name": "Colours"}}
THEIRS |= {"metrics": [{"type": "accuracy", "value": 0.9}]}


@pytest.fixture(scope="module")
def results(finished_run):
    return finished_run.results


def on(results, **dataset):
    return results.model_copy(update={"dataset": results.dataset.model_copy(update=dataset)})


def with_accuracy(results, value):
    accuracy = results.baseline.accuracy.model_copy(update={"value": value})
    return results.model_copy(update={"baseline": results.baseline.model_copy(update={"accuracy": accuracy})})


def edit(text, results):
    return edited_text(Card.parse(text), results)


def metadata(text):
    start, end = Card.parse(text).front_matter or (0, 0)
    return yaml.load(text[start:end], yaml.BaseLoader) or {}


def split_ours(data):
    """The metadata without our results, and those results."""
    ours = []
    for model in data.get("model-index") or []:
        if isinstance(model, dict) and isinstance(model.get("results"), list):
            ours += [result for result in model["results"] if "freqaudit." in str(result)]
            model["results"] = [result for result in model["results"] if result not in ours]
    return data, ours


def is_subsequence(part, whole):
    letters = iter(whole)
    return all(letter in letters for letter in part)


KEYS = st.lists(
    st.sampled_from(
        [
            "language: no\n",
            "version: 1.10  # not 1.1\n",
            "license:\n",
            "# a comment\n",
            "\n",
            "tags:\n- a\n-   'b: c'\n",
            "note: |+\n  kept\n  # not a comment\n\n",
            "base: &base {a: [1,\n  2]}\ncopy: *base\n",
            'título: "naïve 😀 model-index: \\n"\n',
            "when: 2020-13-45\n",
        ]
    ),
    unique=True,
    max_size=5,
)
RESULTS = st.lists(
    st.sampled_from([THEIRS, {"task": "broken"}, "text", {"metrics": None}, {"a": "b\nc\n"}]), max_size=3
)


@st.composite
def model_indexes(draw):
    models = [{"name": "theirs", "results": json.loads(json.dumps(draw(RESULTS)))}]
    models = draw(st.sampled_from([models, [*models, {"name": "more"}], ["stray", *models], [{"name": "x"}], []]))
    style = {"default_flow_style": draw(st.sampled_from([False, None, True])), "indent": draw(st.sampled_from([2, 4]))}
    value = yaml.safe_dump(models, sort_keys=False, default_style=draw(st.sampled_from([None, "|"])), **style)
    indent = " " * draw(st.sampled_from([0, 2] if value.startswith("-") else [2]))
    written = "model-index:" + draw(st.sampled_from(["", "  # - theirs", " &index"])) + "\n"
    written += "".join(indent + line for line in value.splitlines(keepends=True))
    empty = ["model-index:\n", "model-index:\n- name: x\n  results:  # none yet\n"]
    return draw(st.sampled_from([written] * 6 + empty + [""]))


BODIES = st.lists(
    st.sampled_from(
        [
            "# Title\n",
            "\n",
            "Trailing spaces  \n",
            "Text\n\n---\n",
            "```\n<!-- freqaudit:start -->\n```\n",
            "\n~~~~md\n```\n<!-- freqaudit:start {} -->\nquoted\n<!-- freqaudit:end -->\n~~~~\n",
            "Write `<!-- freqaudit:end -->` to end it.\n",
            "\n    <!-- freqaudit:start -->\n\n",
            "é\x0c\u2028😀\t\n",
        ]
    ),
    max_size=5,
)


@st.composite
def cards(draw):
    keys = draw(KEYS)
    place = draw(st.integers(0, len(keys)))
    front = "---\n" + "".join([*keys[:place], draw(model_indexes()), *keys[place:]]) + "---\n"
    text = draw(st.sampled_from([front, front, front, "\n" + front, ""])) + "".join(draw(BODIES))
    text = text.removesuffix(draw(st.sampled_from(["", "\n"]))).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return draw(st.sampled_from(["", "\ufeff"])) + text


@settings(max_examples=100)
@given(text=cards())
@pytest.mark.slow
def test_nothing_outside_our_section_and_our_entries_changes(results, text):
    after = edit(text, results)
    before, card = Card.parse(text), Card.parse(after)
    (section,) = card.sections
    body_before = text[before.front_matter[1] :] if before.front_matter else text.removeprefix("\ufeff")
    body_after = after[card.front_matter[1] + (0 if before.front_matter else 3 + len(card.newline)) : section.start]
    assert body_after.startswith(body_before)
    assert not (body_after[len(body_before) :] + after[section.end :]).strip("\r\n")
    assert after.startswith("\ufeff") == text.startswith("\ufeff")
    assert "\r\n" not in text or not re.search(r"(?<!\r)\n", after)

    if before.front_matter:  # One insertion, and nothing else.
        old, new = text[: before.front_matter[1]], after[: card.front_matter[1]]
        assert any(new.startswith(old[:cut]) and new.endswith(old[cut:]) for cut in range(len(old) + 1))
    (theirs, ours), was = split_ours(metadata(after)), metadata(text)
    assert len(ours) == 1
    index, earlier = theirs.pop("model-index"), was.pop("model-index", None) or []
    assert theirs == was
    for model, kept in zip(earlier, index, strict=False):
        assert kept == model or kept == model | {"results": model.get("results") or []}

    assert edit(after, results) == after
    assert edit(edit(after, with_accuracy(results, 0.125)), results) == after
    both = edit(after, on(results, id="other"))
    assert is_subsequence(after, both)
    assert len(Card.parse(both).sections) == len(split_ours(metadata(both))[1]) == 2
    assert edit(both, results) == both


def test_a_section_for_the_same_dataset_is_replaced_where_it_stands(results):
    first = edit("# Title\n", results) + "\n## Licence\n"
    second = edit(first, with_accuracy(results, 0.125))
    assert second.endswith("<!-- freqaudit:end -->\n\n## Licence\n")
    assert second.count("Clean accuracy |") == second.count("freqaudit.accuracy") == 1
    assert "| 12.5% |" in second
    assert "value: 0.125" in second


def test_bare_markers_say_where_the_section_goes(results):
    after = edit("Above\n\n<!-- freqaudit:start -->\n<!-- freqaudit:end -->\n\nBelow\n", results)
    assert SECTION.sub("SECTION", after).endswith("---\nAbove\n\nSECTION\n\nBelow\n")


@pytest.mark.parametrize("front", ["{license: mit}\n", "model-index: null\n", "  license: mit\n", "{model-index: }\n"])
def test_unusual_front_matter_takes_the_entries(results, front):
    data = ModelCard(edit(f"---\n{front}---\n", results)).data
    assert "freqaudit.accuracy" in [result.metric_type for result in data.eval_results]
    assert data.license == ("mit" if "mit" in front else None)


@pytest.mark.parametrize("front", ["model-index: {name: x}\n", "model-index: text\n", "a: &a []\nmodel-index: *a\n"])
def test_a_model_index_that_takes_no_results_is_kept_and_the_owner_told(results, front, caplog):
    after = edit(f"---\n{front}---\n", results)
    assert after.startswith(f"---\n{front}---\n\n<!-- freqaudit:start")
    assert "model-index" in caplog.text


@pytest.mark.parametrize("flow", [False, True])
def test_entries_that_the_hubs_client_merged_with_the_owners_are_still_ours(results, flow):
    results = on(results, origin="hub", revision="a" * 40)
    theirs = THEIRS | {"dataset": THEIRS["dataset"] | {"revision": "a" * 40}}
    original = yaml.safe_dump({"model-index": [{"name": "m", "results": [theirs]}]})
    merged = ModelCard(edit(f"---\n{original}---\n", results))
    assert len(merged.data.to_dict()["model-index"][0]["results"]) == 1
    text = f"---\n{yaml.safe_dump(merged.data.to_dict(), default_flow_style=flow)}---\n{merged.text}"
    entries = ModelCard(edit(text, with_accuracy(results, 0.125))).data.eval_results
    assert [(e.metric_type, e.metric_value) for e in entries if e.metric_type.split(".")[-1] == "accuracy"] == [
        ("accuracy", 0.9),
        ("freqaudit.accuracy", 0.125),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n\n<!-- freqaudit:start -->\nmine\n", "line 3 with no end"),
        ("<!-- freqaudit:start -->\nmine\n<!-- freqaudit:start -->\n<!-- freqaudit:end -->", "line 1 with no end"),
        ("a\r\n<!-- freqaudit:end -->\r\n", "line 2 with no start"),
        ("<!-- freqaudit:start {\n} -->\n<!-- freqaudit:end -->", "line 1 must be whole"),
        ("<!-- freqaudit:start { -->\n<!-- freqaudit:end -->", "line 1 is damaged"),
        ("---\na: 1\nb: c: d\n---\n", "YAML, on line 3"),
        ("---\r\na: 1\r\n\r\nb: \x01\r\n---\r\n", "YAML, on line 4"),
        ("---\na: 1\n# Title\n", "line 1 and never closes"),
        ("---\n- a\n---\n", "line 2, must be keys"),
        ("# Title\n```python\nprint()\n", "fence on line 2"),
        ("# Title".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_broken_card_is_refused_and_untouched(finished_run, tmp_path, text, message):
    content = text if isinstance(text, bytes) else text.encode()
    (tmp_path / "README.md").write_bytes(content)
    done = invoke("card", finished_run.folder, "--into", tmp_path / "README.md")
    assert (done.exit_code, files_in(tmp_path)) == (2, {"README.md": content})
    assert message in done.stderr


def test_a_card_past_the_limit_is_refused(tmp_path):
    (tmp_path / "README.md").write_bytes(b"a" * 10_000_001)
    with pytest.raises(InputError, match="limit is 10,000,000"):
        Card.read(tmp_path / "README.md")


def test_names_stay_text_in_the_marker_and_the_metadata(results):
    name = "=a|b --> <script> $x$ #c: 'd'\n---\n../é"
    after = edit("", on(results, id=name, split=name))
    (section,) = Card.parse(after).sections
    assert read_recipe(section).dataset.id == name
    assert not re.search("-->|<script>", section.recipe + section.body)
    entry = ModelCard(after).data.eval_results[0]
    assert entry.dataset_name == " ".join(name.split())
    assert re.fullmatch(r"[\w-]+", entry.dataset_type)
    assert all(re.fullmatch(r"freqaudit/[\w-]+/[\w-]+\.png", path) for path in re.findall(r"\]\((.*)\)", after))
    assert edit(after, on(results, id=name, split=name)) == after


def test_a_demonstration_adds_no_results_to_the_metadata(results):
    assert edit("", on(results, origin="built-in")).startswith("<!-- freqaudit:start")


@pytest.mark.slow
def test_the_command_edits_the_card_and_copies_the_figures_without_torch(finished_run, tmp_path):
    card = tmp_path / "README.md"
    card.write_text("# Mine\n")
    card.chmod(0o640)
    assert invoke("card", finished_run.folder).stdout == (finished_run.folder / "section.md").read_text()
    preview = invoke("card", finished_run.folder, "--into", card, "--dry-run").stdout
    assert files_in(tmp_path) == {"README.md": b"# Mine\n"}

    done = run_module("freqaudit", "card", finished_run.folder, "--into", card, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)
    assert re.search(r"\| +markdown_it$", done.stderr, re.MULTILINE)
    after, lines = files_in(tmp_path), card.read_text().splitlines()
    assert preview.splitlines() == list(
        difflib.unified_diff(["# Mine"], lines, "a/README.md", "b/README.md", lineterm="")
    )
    assert after.keys() == {"README.md", *re.findall(r"\]\((.*)\)", card.read_text())}
    assert card.stat().st_mode & 0o777 == 0o640
    values = {entry.metric_type: entry.metric_value for entry in ModelCard.load(card).data.eval_results}
    expected = finished_run.results.probes["fourier-sensitivity"].metrics["error_low"].value
    assert values["freqaudit.fourier-sensitivity.error_low"] == pytest.approx(expected, rel=1e-3)

    assert "Nothing changed" in invoke("card", finished_run.folder, "--into", tmp_path).stdout
    assert files_in(tmp_path) == after


def test_figures_that_only_the_old_section_showed_are_removed(finished_run, results, tmp_path):
    invoke("card", finished_run.folder, "--into", tmp_path)
    (figures,) = (tmp_path / "freqaudit").iterdir()
    (figures / "my_figure.png").write_text("mine")
    (tmp_path / "run").mkdir()
    fewer = results.model_copy(update={"probes": {"robust-ratio": results.probes["robust-ratio"]}})
    (tmp_path / "run" / "results.json").write_text(fewer.model_dump_json())
    assert invoke("card", tmp_path / "run", "--into", tmp_path).exit_code == 0
    assert files_in(figures).keys() == {"my_figure.png", "robust-ratio_ratios.png"}


@pytest.mark.parametrize(
    "repo",
    [
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/resnet50.tv_in1k",
        "timm/mobilenetv3_small_100.lamb_in1k",
        "google/vit-base-patch16-224",
    ],
)
@pytest.mark.slow
def test_real_cards_take_a_section_and_still_load(results, repo):
    text = Path(hf_hub_download(repo, "README.md")).read_bytes().decode()
    before, after = ModelCard(text), ModelCard(edit(text, results))
    assert after.text.startswith(before.text)
    assert before.data.to_dict().items() <= after.data.to_dict().items()
    assert "freqaudit.accuracy" in [entry.metric_type for entry in after.data.eval_results]


class TestNothingIsLost:
    @pytest.fixture
    def card(self, tmp_path):
        (tmp_path / "model").mkdir()
        return tmp_path / "model" / "README.md"

    @pytest.fixture
    def run_on(self, timm_folder, tmp_path):
        def run_on(name, seed, probes=("band-importance", "robust-ratio"), **options):
            images = write_folder(tmp_path / name, textures(7, seed=seed), CLASSES * 2 + ["red"])
            out = Path(tempfile.mkdtemp(dir=tmp_path))
            return freqaudit.audit(timm_folder, images, probes=probes, allow_chance=True, out=out, **options).folder

        return run_on

    @pytest.mark.slow
    def test_two_datasets_of_one_name_keep_a_section_each(self, card, run_on):
        assert invoke("card", run_on("a/test", seed=1), "--into", card).exit_code == 0
        first = files_in(card.parent)
        done = invoke("card", run_on("b/test", seed=2), "--into", card)
        assert "stays: its dataset is also called 'test'" in done.stderr
        assert is_subsequence(first.pop("README.md").decode(), card.read_text())
        assert first.items() < files_in(card.parent).items()
        assert (
            len(Card.read(card).sections) == len(ModelCard.load(card).data.to_dict()["model-index"][0]["results"]) == 2
        )

    @pytest.mark.slow
    def test_another_sample_of_one_dataset_replaces_its_section_and_names_what_goes(self, card, run_on):
        invoke("card", run_on("test", seed=1), "--into", card)
        said = invoke("card", run_on("test", seed=1, probes=["band-importance"], limit=5), "--into", card).stderr
        assert len(Card.read(card).sections) == len(split_ours(metadata(card.read_text()))[1]) == 1
        assert re.search(r"replaces the section on line \d+, an audit of 'tiny-resnet' on 'test'", said)
        assert "drops the results of 'robust-ratio'" in said
        assert re.search(r"deletes freqaudit/test-\w+/robust-ratio_ratios.png", said)

    def test_the_owners_words_between_the_markers_need_overwrite(self, card, finished_run):
        invoke("card", finished_run.folder, "--into", card)
        card.write_text(edited := card.read_text().replace("<details>", "We also tried it at night.\n\n<details>"))
        done = invoke("card", finished_run.folder, "--into", card)
        assert (done.exit_code, card.read_text()) == (2, edited)
        assert "'We also tried it at night.'. Move it outside the markers, or pass --overwrite" in done.stderr
        assert invoke("card", finished_run.folder, "--into", card, "--overwrite").exit_code == 0
        assert "night" not in card.read_text()

    def test_a_card_beside_other_weights_is_refused(self, card, finished_run, timm_folder, cropping_folder):
        shutil.copytree(cropping_folder, card.parent, dirs_exist_ok=True)
        done = invoke("card", finished_run.folder, "--into", card)
        assert (done.exit_code, card.exists()) == (2, False)
        assert "has other weights than this run audited" in done.stderr
        shutil.copytree(timm_folder, card.parent, dirs_exist_ok=True)
        assert invoke("card", finished_run.folder, "--into", card).exit_code == 0
        assert "\n## Frequency bias of tiny-resnet\n" in card.read_text()

    def test_the_weights_of_a_live_model_are_known_where_it_was_saved_without_a_processor(self, card, tmp_path):
        model, processor = small_vit(), transformers.ViTImageProcessor(size=64)
        freqaudit.audit(model, image_dataset(textures(3)), processor=processor, probes=[Logits()], out=tmp_path / "run")
        model.save_pretrained(card.parent)
        assert invoke("card", tmp_path / "run", "--into", card).exit_code == 0

    def test_the_hubs_cache_is_untouched(self, card, finished_run, tmp_path):
        repository = tmp_path / "hub" / "models--owner--model"
        blob, cached = repository / "blobs" / "0a1b", repository / "snapshots" / "c0ffee" / "README.md"
        for file in (blob, cached):
            file.parent.mkdir(parents=True)
        blob.write_text("# Theirs\n")
        for link in (cached, card):
            link.symlink_to(blob)
        done = invoke("card", finished_run.folder, "--into", cached)
        assert (done.exit_code, "in the Hub's cache" in done.stderr) == (2, True)
        assert invoke("card", finished_run.folder, "--into", card).exit_code == 0
        assert set(files_in(repository).values()) == {b"# Theirs\n"}
        assert card.read_text().count("# Theirs") == len(Card.read(card).sections) == 1


def test_a_metric_without_an_interval_adds_no_null(results):
    lone = results.baseline.model_copy(update={"accuracy": Metric(value=0.5, n=1)})
    after = edit("", results.model_copy(update={"baseline": lone}))
    assert ModelCard(after).data.eval_results[0].metric_args == {"n": 1}


@pytest.mark.slow
def test_output_is_utf_8_whatever_the_code_page(finished_run, tmp_path):
    def printed(*arguments):
        command = [sys.executable, "-m", "freqaudit", *map(str, arguments)]
        return subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).decode()

    assert printed("card", finished_run.folder) == finished_run.section
    assert "−" in printed("compare", finished_run.folder, finished_run.folder, "--out", tmp_path)
