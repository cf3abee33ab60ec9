"""A table beside the images gives the labels that class folders would, in every form that people save it."""

import json
import re
import shutil

import pandas as pd
import pytest
from support import CLASSES, Logits, brightest_channel, invoke, save_image, textures

import freqaudit
from freqaudit import InputError, Report
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options

TRUTH = {"007": "red", "b 2": "green", "c": "blue", "d": "red"}
WORDS = "007.png,red\nb 2.png,green\nc.png,blue\nd.png,red\n"
ONE_HOT = "007.png,1,0,0\nb 2.png,0,1,0\nc.png,0,0,1\nd.png,1,0,0\n"
SIZE = freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3)


def write(root, images=(), **tables):
    """A table's name has `_` for its dot and `__` for a slash. An image is tinted as its stem's class."""
    for index, file in enumerate(images):
        tint = [TRUTH.get(file.rpartition("/")[2].partition(".")[0]) == name for name in CLASSES]
        save_image(root / file, 0.5 * textures(1, (8, 8), seed=index)[0] + [0.3 * own for own in tint])
    for name, text in tables.items():
        (path := root / ".".join(name.replace("__", "/").rsplit("_", 1))).parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def within(*folders):
    return [f"{folder}/{stem}.png" for folder in folders for stem in TRUTH]


def labels(root, **options):
    request = Options(dataset=root, **options)
    split = open_dataset(request)[0].with_chosen_labels(None, request)
    return split.name, {
        file.rpartition("/")[2].removesuffix(".png"): split.class_names[index]
        for file, index in zip(split.ids, split.classes if split.has_labels else (), strict=False)
    }


def audit(root, **options):
    usual = {"preprocessing": SIZE, "class_names": CLASSES, "probes": [Logits()]}
    return freqaudit.audit(brightest_channel(), root, **usual | options).results


@pytest.mark.parametrize(
    "tables",
    [
        {"labels_csv": WORDS},
        {"labels_csv": "id,colour\n" + WORDS.replace(".png", "")},
        {"labels_csv": "Image,Label\n" + WORDS.replace("007.png", "7").replace("c.png", "C.JPG")},
        {
            "labels_csv": "\ufeffOur photos, 2026\r\n\r\nFile name;Class;\r\n"
            + WORDS.replace(",", "; ").replace("\n", "\r\n;\r\n")
        },
        {"labels_csv": "file,label\ngone.png,red\n" + WORDS + "file,label\nc.png,blue\n"},
        {"labels_csv": "gone.png,red\n" + WORDS},
        {"labels_tsv": "".join(f"{name}\t/home/x/images/{stem}.png\n" for stem, name in TRUTH.items())},
        {"labels_csv": "".join(f"C:\\data\\images\\{stem}.png|{name}\n" for stem, name in TRUTH.items())},
        {
            "labels_csv": ",path,colour,width,score\n"
            + "".join(f"{n},images/{s}.png,{TRUTH[s]},8,0.{n}1\n" for n, s in enumerate(TRUTH))
        },
        {"list_txt": WORDS.replace(",", " ")},
        {"images___classes_csv": "filename, red, green, blue\n" + ONE_HOT.replace(",", ", ")},
        {"truth_csv": "image,red,green,blue\n" + ONE_HOT.replace(",1", ",1.0").replace(",0", ",")},
        {"annotations__all_csv": "id,colour\n" + WORDS},
        {"labels_json": json.dumps(TRUTH)},
        {"labels_jsonl": "".join(json.dumps({"img": stem, "label": [name]}) + "\n" for stem, name in TRUTH.items())},
        {"labels_parquet": pd.Series(TRUTH, name="label").rename_axis("id").to_frame().to_parquet()},
        {"metadata_csv": "file_name,label\n" + WORDS.replace(".png", "")},
        {"labels_csv": WORDS, "sample_submission_csv": WORDS.replace("green", "red"), "classes_txt": "red\ngreen\n"},
        {"labels_csv": WORDS, "order_txt": "007 1\nc 2\nd 3\nb 4\n".replace("b 4", "b 2.png 4"), "config_json": "{"},
    ],
)
def test_every_form_gives_the_same_labels(tmp_path, tables):
    assert labels(write(tmp_path, within("images"), **tables)) == (None, TRUTH)


def test_images_that_are_named_by_number_are_not_joined_by_the_row_number_or_the_label(tmp_path):
    write(tmp_path, [f"{n}.png" for n in range(4)], labels_csv=",id,label\n0,2,1\n1,0,0\n2,3,1\n3,1,1\n")
    assert labels(tmp_path)[1] == {"2": "1", "0": "0", "3": "1", "1": "1"}


class TestTheSplit:
    def test_is_the_one_that_the_table_labels(self, tmp_path):
        write(tmp_path, [*within("train"), "test/x.png"], labels_csv=WORDS, sample_submission_csv="id,label\nx,red\n")
        assert labels(tmp_path) == ("train", TRUTH) == labels(tmp_path, label_column="2")
        with pytest.raises(InputError, match=r"--label-column 3 labels no image"):
            labels(tmp_path, label_column="3")

    def test_is_told_by_the_tables_name_where_splits_share_their_files_names(self, tmp_path):
        assert labels(write(tmp_path, within("train", "test"), trainLabels_csv=WORDS)) == ("train", TRUTH)
        shutil.rmtree(tmp_path / "train")
        with pytest.raises(InputError, match=r"trainLabels.csv \(it names none"):
            labels(tmp_path)

    def test_is_not_guessed_where_nothing_tells(self, tmp_path):
        write(tmp_path, within("train", "test"), labels_csv=WORDS)
        with pytest.raises(InputError, match="several folders have"):
            audit(tmp_path)
        assert labels(tmp_path, split="train", labels="labels.csv") == ("train", TRUTH)

    def test_may_be_a_column(self, tmp_path):
        write(
            tmp_path,
            within("images"),
            all_csv="file,label,split\n" + WORDS.replace("\n", ",val\n").replace("red,val", "red,train"),
        )
        assert labels(tmp_path) == ("val", {"b 2": "green", "c": "blue"})

    @pytest.mark.parametrize(
        ("table", "heading", "cells"),
        [
            ("metadata_csv", "split", ["train", "test", "test", "train"]),
            ("labels_csv", "phase", ["train", "test", "Test", "train"]),
            ("labels_csv", "is_valid", ["False", "True", "True", "False"]),
        ],
    )
    def test_leaves_out_the_training_rows_however_they_are_marked(self, tmp_path, table, heading, cells):
        rows = (f"images/{stem}.png,{TRUTH[stem]},{cell}\n" for stem, cell in zip(TRUTH, cells, strict=True))
        write(tmp_path, within("images"), **{table: f"file_name,label,{heading}\n" + "".join(rows)})
        assert labels(tmp_path)[1] == {"b 2": "green", "c": "blue"}
        assert labels(tmp_path, split="all") == ("all", TRUTH)

    def test_of_kaggles_imagenet_is_the_validation_split(self, tmp_path):
        base = "ILSVRC/Data/CLS-LOC"
        write(
            tmp_path,
            [f"{base}/val/v_1.JPEG", f"{base}/val/v_2.JPEG", f"{base}/test/t_1.JPEG", f"{base}/train/n01440764/a.JPEG"],
            LOC_val_solution_csv="ImageId,PredictionString\nv_1,n01440764 1 2 3 4 \nv_2," + "n01443537 1 2 3 4 " * 2,
            LOC_train_solution_csv="ImageId,PredictionString\na,n01440764 1 2 3 4\n",
            LOC_sample_submission_csv="ImageId,PredictionString\nt_1,n03417042 1 2 3 4\n",
        )
        assert labels(tmp_path) == ("val", {"v_1.JPEG": "n01440764", "v_2.JPEG": "n01443537"})


class TestTheModelsClassNamesSettle:
    def test_which_column_holds_the_labels(self, tmp_path):
        text = "".join(f"{stem}.png\t1\t{name}\t{n % 2}\t2\n" for n, (stem, name) in enumerate(TRUTH.items()))
        results = audit(write(tmp_path, [*within("val/images"), "test/images/x.png"], val__val_annotations_txt=text))
        assert (results.dataset.split, results.baseline.accuracy.value) == ("val", 1)
        assert results.notes == ["The labels are from a table beside the images."]

    def test_that_folders_are_only_parts(self, tmp_path):
        images = ["part_1/007.png", "part_1/c.png", "part_2/d.png", "part_2/b 2.png"]
        assert audit(write(tmp_path, images, all_csv="id,dx\n" + WORDS)).baseline.accuracy.value == 1

    def test_that_folders_are_sites(self, tmp_path):
        images = ["site_A/007.png", "site_A/c.png", "site_B/d.png", "site_B/b 2.png"]
        assert audit(write(tmp_path, images, labels_csv="id,label\n" + WORDS)).baseline.accuracy.value == 1


class TestTwoCandidates:
    def test_are_refused_with_options_that_work(self, tmp_path):
        write(tmp_path, [f"{name}/{stem}.png" for stem, name in TRUTH.items()], old_csv=WORDS.replace("red", "blue"))
        with pytest.raises(InputError, match=r"(?s)--label-folders 1 .*--labels old.csv --label-column 2 "):
            audit(tmp_path)
        assert audit(tmp_path, label_folders=1).baseline.accuracy.value == 1
        assert audit(tmp_path, labels="old.csv", label_column="2").baseline.accuracy.value == 0.5

    def test_are_refused_for_a_model_without_class_names(self, tmp_path):
        images = ["site_A/007.png", "site_A/c.png", "site_B/d.png", "site_B/b 2.png"]
        write(tmp_path, images, labels_csv="id,label\n" + WORDS)
        with pytest.raises(InputError, match="not plain where the labels are"):
            labels(tmp_path)
        assert labels(tmp_path, labels="labels.csv") == (None, TRUTH)

    def test_are_one_if_they_agree(self, tmp_path):
        assert labels(write(tmp_path, within("images"), a_csv=WORDS, b_csv=WORDS)) == (None, TRUTH)

    def test_do_not_include_a_column_of_predictions(self, tmp_path):
        rows = "".join(f"{stem}.png,green,{name}\n" for stem, name in TRUTH.items())
        write(tmp_path, within("images"), labels_csv="file,predicted_label,ground_truth\n" + rows)
        assert audit(tmp_path).baseline.accuracy.value == 1

    def test_do_not_include_flags_beside_the_classes(self, tmp_path):
        rows = "".join(f"{stem}.png,{n % 2},{1 - n % 2},{name}\n" for n, (stem, name) in enumerate(TRUTH.items()))
        write(tmp_path, within("images"), labels_csv="file,indoor,blurred,species\n" + rows)
        assert audit(tmp_path).baseline.accuracy.value == 1

    def test_do_not_include_metadata_without_labels(self, tmp_path):
        rows = "".join(f"{name}/{stem}.png,Leica\n" for stem, name in TRUTH.items())
        write(tmp_path, [f"{n}/{stem}.png" for stem, n in TRUTH.items()], metadata_csv="file_name,camera\n" + rows)
        assert labels(tmp_path) == (None, TRUTH)


class TestCells:
    @pytest.mark.parametrize(("separator", "count"), [(",", ""), (" ", "4\n")])
    def test_under_a_header_that_is_one_short_keep_their_headings(self, tmp_path, separator, count):
        rows = [
            ["Round", "Red"],
            ["1.png", "1", "-1"],
            ["2.png", "1", "1"],
            ["3.png", "-1", "1"],
            ["4.png", "-1", "-1"],
        ]
        text = count + "".join(separator.join(row) + "\n" for row in rows)
        write(tmp_path, [f"{number}.png" for number in range(1, 5)], attributes_txt=text)
        assert labels(tmp_path, label_column="Round")[1] == {"1": "1", "2": "1", "3": "-1", "4": "-1"}
        assert labels(tmp_path, label_column="Red")[1] == {"1": "-1", "2": "1", "3": "1", "4": "-1"}

    def test_in_another_letter_case_are_one_class_and_na_is_none(self, tmp_path):
        cells = ["cat", "cat", "Cat", "dog", "NA"]
        text = "file,label\n" + "".join(f"{number}.png,{cell}\n" for number, cell in enumerate(cells))
        write(tmp_path, [f"{number}.png" for number in range(5)], labels_csv=text)
        request = Options(dataset=tmp_path)
        split = open_dataset(request)[0].with_chosen_labels(None, request)
        assert (split.class_names, split.classes.tolist()) == (["cat", "dog"], [0, 0, 0, 1, -1])

    def test_may_be_one_hot_under_any_heading(self, tmp_path):
        write(tmp_path, within("images"), labels_csv="file,date,X,fig\n" + ONE_HOT)
        assert labels(tmp_path)[1] == {"007": "date", "b 2": "X", "c": "fig", "d": "date"}

    @pytest.mark.parametrize(
        ("cells", "cause"),
        [(["cat|dog", "cat", "dog", "cat"], "several classes"), (["1", "-1", "", "1"], "could mean 'uncertain'")],
    )
    def test_that_are_not_single_classes_are_refused(self, tmp_path, cells, cause):
        text = "file,label\n" + "".join(f"{stem}.png,{cell}\n" for stem, cell in zip(TRUTH, cells, strict=True))
        with pytest.raises(InputError, match=cause):
            labels(write(tmp_path, within("images"), labels_csv=text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"a_csv": "c.png,blue\n"}, "a.csv (it names only 25% of the images"),
        ({"a_csv": "x.png,blue\n"}, "a.csv (it names none of the dataset's images"),
        ({"a_csv": WORDS + "c.png,red\n"}, "more than one label"),
        ({"a_csv": WORDS.encode("utf-16")}, "Save it as UTF-8"),
        ({"a_csv": WORDS.replace("red", "rosé").encode("cp1252")}, "Save it as UTF-8"),
        ({"a_xlsx": "PK"}, "a.xlsx is a workbook"),
        ({"a_csv": "file,red,green,blue\n" + ONE_HOT.replace("1,0,0", "1,1,0")}, "several classes"),
        ({"a_csv": "file,red,green,blue\n" + ONE_HOT + "d.png,1,0,0\n" * 4 + "d.png,?,0,0"}, "other than 0 or 1"),
        ({"predictions_csv": WORDS}, "it holds predictions"),
        ({"a_csv": "file,prediction\n" + WORDS}, "it holds predictions"),
    ],
)
def test_a_table_that_gives_no_labels_is_refused_until_they_are_waived(tmp_path, tables, reason):
    with pytest.raises(InputError, match=re.escape(reason)):
        audit(write(tmp_path, within("images"), **tables))
    assert audit(tmp_path, no_labels=True).dataset.images == 4


def test_only_its_namesake_is_read_of_the_tables_beside_a_dataset(tmp_path):
    write(tmp_path, within("photos"), labels_csv=WORDS)
    with pytest.raises(InputError, match="lies outside the dataset"):
        labels(tmp_path / "photos")
    (tmp_path / "labels.csv").rename(tmp_path / "photos.csv")
    assert labels(tmp_path / "photos") == (None, TRUTH)


def test_a_table_that_was_named_must_fit(tmp_path):
    write(tmp_path, within("images"), a_csv="x.png,blue\n")
    for name, cause in (("a.csv", "names none of the dataset's images"), ("b.csv", "not a file, nor one of .*'a.csv'")):
        with pytest.raises(InputError, match=cause):
            audit(tmp_path, labels=name)


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.slow
def test_a_named_table_is_recorded_and_verified(timm_folder, images_folder, tmp_path, is_inside):
    shutil.copytree(images_folder, data := tmp_path / "data")
    table = (data if is_inside else tmp_path) / "truth.csv"
    table.write_text("".join(f"{file.stem},{file.parent.name}\n" for file in data.glob("*/*.png")))
    done = invoke(
        "run", timm_folder, "--dataset", data, "--labels", table, "--probe", "image-quality", "--out", tmp_path / "run"
    )
    assert done.stderr.splitlines() == [
        "Split:   all of data",
        "Images:  23 of 23, probed at 32×32 pixels",
        "Classes: 3 from the column '2' of truth.csv ('blue', 'green' and 1 more), matched to the model's by name",
    ]
    assert f"--labels {'truth.csv' if is_inside else 'LABELS_FILE'}" in Report.load(tmp_path / "run").section
    verify = ["verify", tmp_path / "run" / "section.md", "--model", timm_folder, "--dataset", data]
    assert invoke(*verify).exit_code == (0 if is_inside else 2)
    assert invoke(*verify, "--labels", table).exit_code == 0
    card = tmp_path / "run" / "section.md"
    card.write_text(
        card.read_text().replace('"labels":"', '"labels":' + json.dumps(str(table))[:-1] + '","image_column":"')
    )
    assert "nor one of the dataset's tables" in invoke(*verify).output
