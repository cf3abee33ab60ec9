"""The sample is what the user meant: every file read or counted, and nothing blank, crushed, repeated or mixed."""

import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import CLASSES, Logits, assert_same_audit, brightest_channel, invoke, recorded_logits, save_image, textures

import freqaudit
from freqaudit import InputError, Report
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options
from freqaudit.testing import image_dataset

AS_IS = freqaudit.Preprocessing(32, (0,) * 3, (1,) * 3)
GREYS = np.clip(np.round(255 * (0.5 + 3 * (textures(11)[..., 0] - 0.5))), 0, 255)


def audit(dataset, size=AS_IS, **options):
    return freqaudit.audit(brightest_channel(), dataset, preprocessing=size, probes=[Logits()], **options)


def saved(folder, images, suffix="tif"):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(folder / f"{index:02}.{suffix}")
    return folder


def layout(root, *files):
    for index, file in enumerate(files):
        save_image(root / file, textures(1, (8, 8), seed=index)[0])
    split, _ = open_dataset(Options(dataset=root))
    return split.name, {
        name: split.class_names[split.classes[row]] if split.has_labels else None for row, name in enumerate(split.ids)
    }


@pytest.fixture
def colours(images_folder, tmp_path):
    return shutil.copytree(images_folder, tmp_path / images_folder.name)


class TestFolders:
    @pytest.mark.parametrize("name", ["predictions.parquet", "red/embeddings.arrow"])
    def test_a_stray_table_changes_nothing(self, name, colours):
        (colours / "red" / "00.png").rename(colours / "red" / "test_0.png")
        before, table = audit(colours, class_names=CLASSES), pd.DataFrame({"score": [1.0]})
        (table.to_feather if name.endswith("arrow") else table.to_parquet)(colours / name)
        assert_same_audit(before, audit(colours, class_names=CLASSES))

    def test_a_stray_table_named_for_a_split_changes_nothing_once_every_image_is_asked_for(self, colours):
        before = audit(colours, class_names=CLASSES, split="all")
        pd.DataFrame({"score": [1.0]}).to_parquet(colours / "test.parquet")
        with pytest.raises(InputError, match="may say which images are for training"):
            audit(colours, class_names=CLASSES)
        assert_same_audit(before, audit(colours, class_names=CLASSES, split="all"))

    def test_pictures_beside_a_table_of_images_are_not_the_data(self, tmp_path):
        image_dataset(textures(7)).to_parquet(tmp_path / "data" / "test-0.parquet")
        for name in ("a", "b"):
            save_image(tmp_path / "assets" / f"{name}.png", textures(1)[0])
        assert audit(tmp_path).results.dataset.images == 7
        (tmp_path / "data" / "test-0.parquet").rename(tmp_path / "all.parquet")
        with pytest.raises(InputError, match="either could be the data"):
            audit(tmp_path)

    @pytest.mark.parametrize("out", [[], ["--out", "."], ["--out", "red/audit"]])
    @pytest.mark.slow
    def test_a_run_inside_the_dataset_does_not_find_its_own_output(self, out, colours, timm_folder, monkeypatch):
        monkeypatch.chdir(colours)
        records = []
        for _ in range(2):
            done = invoke("run", timm_folder, "--dataset", ".", "--probe", "band-importance", *out)
            assert done.exit_code == 0, done.output
            (file,) = colours.rglob("results.json")
            records.append(Report.load(file.parent).results.dataset)
            assert invoke("card", file.parent, "--into", ".").exit_code == 0
        assert records[0] == records[1]
        assert (records[1].images, records[1].skipped, records[1].labelled) == (23, 0, True)

    def test_images_are_read_whatever_their_suffix_and_other_files_are_counted(self, colours):
        before = audit(colours, class_names=CLASSES)
        for file, (suffix, kind) in zip(
            colours.glob("red/*"), [(".tga", "TGA"), (".pnm", "PPM"), ("", "PNG"), (".png_large", "PNG")], strict=False
        ):
            Image.open(file).save(file.with_suffix(suffix), kind)
            file.unlink()
        (colours / "blue").rename(colours / "__background__")
        for name in ("red/scan.dcm", "red/00.txt", "LICENSE", "red/Thumbs.db"):
            (colours / name).write_text("not an image")
        after = audit(colours, class_names=["red", "green", "__background__"])
        np.testing.assert_allclose(recorded_logits(after), recorded_logits(before))
        assert (after.results.dataset.images, after.results.dataset.skipped) == (23, 1)
        assert "Images skipped: 1 in files of a kind that can't be read." in after.results.notes

    @pytest.mark.parametrize(
        ("training", "test"),
        [("seg_train/seg_train", "seg_test/seg_test"), ("training_set", "test_set"), ("TrainData", "TestData")],
    )
    def test_splits_are_known_however_they_are_spelt(self, training, test, tmp_path):
        files = [f"{split}/{name}/a.png" for split in (training, test) for name in ("cat", "dog")]
        name, labels = layout(tmp_path, *files, "seg_pred/seg_pred/a.png")
        assert (name, labels) == (test.partition("/")[0], {files[2]: "cat", files[3]: "dog"})

    def test_splits_within_the_classes_are_kept_apart(self, tmp_path):
        found = layout(tmp_path, "cat/train/a.png", "cat/test/a.png", "dog/train/a.png", "dog/test/a.png")
        assert found == ("test", {"cat/test/a.png": "cat", "dog/test/a.png": "dog"})

    @pytest.mark.parametrize(
        "files",
        [("bullet_train/a.png", "test_tube/a.png"), ("car/a.png", "train/a.png", "train/b.png", "train/steam/c.png")],
    )
    def test_classes_that_sound_like_splits_stay_classes(self, files, tmp_path):
        assert layout(tmp_path, *files) == (None, {file: file.partition("/")[0] for file in files})

    def test_a_few_images_put_aside_do_not_hide_the_rest(self, tmp_path):
        files = ("a.png", "b.png", "c.png", "old/d.png")
        assert layout(tmp_path, *files) == (None, dict.fromkeys(files))


class TestDeepImages:
    @pytest.fixture
    def expected(self, tmp_path):
        return recorded_logits(audit(saved(tmp_path / "plain", GREYS.astype(np.uint8))))

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("kind", "gain"), [(np.int32, 1), (np.uint16, 1), (np.uint16, 257), (np.float32, 1), (np.float32, 1 / 255)]
    )
    def test_in_a_usual_range_read_as_their_8_bit_twins(self, kind, gain, expected, tmp_path):
        report = audit(saved(tmp_path / "deep", (GREYS * gain).astype(kind)))
        np.testing.assert_array_equal(recorded_logits(report), expected)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("kind", "black", "white"),
        [
            (np.uint16, 0, 4080),
            (np.uint16, 0, 32640),
            (np.uint16, 40000, 42550),
            (np.int32, -1020, 1020),
            (np.float32, 0, 0.02),
            (np.float32, -2.5, 2.5),
        ],
    )
    def test_in_another_are_refused_until_it_is_given(self, kind, black, white, expected, tmp_path):
        folder = saved(tmp_path / "deep", (black + GREYS * (white - black) / 255).astype(kind))
        with pytest.raises(InputError, match="--pixel-range LOW,HIGH"):
            audit(folder)
        report = audit(folder, pixel_range=f"{black},{white}")
        np.testing.assert_array_equal(recorded_logits(report), expected)
        assert f"--pixel-range {black},{white}" in " ".join(report.results.run.command)

    def test_a_hot_pixel_does_not_hide_12_bits_nor_a_full_range_a_mix(self, tmp_path):
        hot, mixed = (GREYS * 16).astype(np.uint16), (GREYS * 257).astype(np.uint16)
        hot[:, 0, 0], mixed[:2] = 65535, hot[:2] // 2 * (np.arange(32) > 0)
        for name, images in {"hot": hot, "mixed": mixed}.items():
            with pytest.raises(InputError, match="--pixel-range"):
                audit(saved(tmp_path / name, images))

    def test_the_scale_is_the_samples_so_a_dark_image_stays_dark(self, tmp_path):
        images = [*(np.roll(GREYS, shift, 1) * 257 for shift in range(2))]
        report = audit(
            saved(tmp_path / "deep", [*np.concatenate(images).astype(np.uint16), GREYS[0].astype(np.uint16)])
        )
        assert recorded_logits(report)[-1].max() < 0.01

    def test_nearly_black_8_bit_images_are_refused_too(self, tmp_path):
        folder = saved(tmp_path / "dark", (GREYS // 16).astype(np.uint8))
        with pytest.raises(InputError, match=r"nearly black.*--pixel-range 0,15"):
            audit(folder)
        assert recorded_logits(audit(folder, pixel_range=(0, 15))).mean() == pytest.approx(0.5, abs=0.05)
        assert recorded_logits(audit(folder, pixel_range=(0, 255))).max() < 0.05

    @pytest.mark.parametrize("text", ["4095", "5,1", "a,b", "0,inf", "0,1,2"])
    def test_a_faulty_range_is_refused(self, text, colours):
        with pytest.raises(InputError, match="--pixel-range takes LOW,HIGH"):
            audit(colours, pixel_range=text)


class TestBlankImages:
    def test_drawings_in_the_alpha_channel_need_a_background(self, tmp_path):
        ink = [Image.fromarray(np.dstack([0 * grey] * 3 + [255 - grey]).astype(np.uint8)) for grey in GREYS]
        folder = saved(tmp_path / "ink", ink, "png")
        with pytest.raises(InputError, match=r"11 of 11 .* blank .*--background white"):
            audit(folder)
        on_white, plain = audit(folder, background="white"), audit(saved(tmp_path / "plain", GREYS.astype(np.uint8)))
        np.testing.assert_array_equal(recorded_logits(on_white), recorded_logits(plain))
        with pytest.raises(InputError, match=r"blank, all in RGB \(0, 0, 0\). Check --background"):
            audit(folder, background="black")
        with pytest.raises(InputError, match="--background takes a colour"):
            audit(folder, background="whtie")

    def test_a_mostly_blank_sample_is_refused(self):
        with pytest.raises(InputError, match="4 of 7 sampled images are blank"):
            audit(image_dataset(np.concatenate([textures(3), np.ones((4, 32, 32, 3))])))

    def test_what_was_dropped_from_an_image_is_noted(self, tmp_path):
        first, second, third = (Image.fromarray(grey.astype(np.uint8)) for grey in GREYS[:3])
        first.save(tmp_path / "stack.tif", save_all=True, append_images=[second])
        Image.merge("LA", [second, third]).save(tmp_path / "cut-out.png")
        notes = " ".join(audit(tmp_path).results.notes)
        assert "1 of the images had transparency, which was dropped" in notes
        assert "1 of the images had several frames" in notes


class TestRepeats:
    def test_copies_count_once(self, timm_folder):
        pixels = textures(7)
        once, often = (
            freqaudit.audit(timm_folder, image_dataset(np.tile(pixels, (times, 1, 1, 1))), probes=["band-importance"])
            for times in (1, 10)
        )
        assert often.results.probes == once.results.probes
        assert (often.results.dataset.images, often.results.dataset.skipped) == (7, 63)
        assert "63 that repeat another, pixel for pixel" in often.section

    def test_of_copies_with_two_labels_neither_is_preferred(self):
        images = image_dataset(np.tile(textures(41), (2, 1, 1, 1)), [0] * 41 + [1] * 41)
        assert 10 < audit(images, allow_chance=True).rows["logits"]["label"].sum() < 31

    def test_a_group_gives_one_image_and_large_groups_are_no_likelier(self):
        patients = [f"large {index % 10}" for index in range(300)] + [f"small {index}" for index in range(30)]
        images = image_dataset(textures(330, (8, 8))).add_column("patient", patients)
        report = audit(images, freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3), group_column="patient")
        assert sorted(patients[row] for row in report.rows["logits"]["id"]) == sorted(set(patients))
        assert "--group-column patient" in report.section
        split, _ = open_dataset(Options(dataset=images, group_column="patient"))
        from_large = [row < 300 for seed in range(50) for row in draw_sample(split, 8, seed).rows]
        assert np.mean(from_large) == pytest.approx(0.25, abs=0.06)

    @pytest.mark.parametrize(
        ("column", "cause"), [("patinet", "Did you mean 'patient'"), ("Patient", "1 images have no")]
    )
    def test_a_faulty_group_column_is_refused(self, column, cause):
        with pytest.raises(InputError, match=cause):
            audit(image_dataset(textures(2)).add_column("patient", ["a", None]), group_column=column)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "is_mixed"),
    [([16, 100] * 6, True), ([16] + [100] * 3, True), ([16] + [100] * 11, False), ([70, 300] * 6, False)],
)
def test_clearly_mixed_sizes_are_refused_until_a_resolution_is_given(sides, is_mixed):
    pictures = [Image.fromarray(np.uint8(255 * textures(1, (side, side), n)[0])) for n, side in enumerate(sides)]
    images, size = datasets.Dataset.from_dict({"image": pictures}), freqaudit.Preprocessing(64, (0,) * 3, (1,) * 3)
    if is_mixed:
        with pytest.raises(InputError, match=r"mixes sizes.*--resolution 16 .*--resolution 64"):
            audit(images, size)
    assert audit(images, size, resolution=64 if is_mixed else None).results.dataset.shape == (64, 64)
