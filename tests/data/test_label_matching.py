"""A dataset's classes are matched to a model's outputs by name, wnid or number, or are refused."""

import numpy as np
import pytest
from support import CLASSES, brightest_channel, textures

from freqaudit import InputError
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.matching import match_labels
from freqaudit.data.labels.names import Outputs
from freqaudit.testing import audit_pixels, image_dataset

LEMMAS, WNIDS = imagenet.lemmas_1k(), imagenet.wnids_1k()


def placeholders(count):
    return [f"LABEL_{index}" for index in range(count)]


def match(dataset_names, model_names):
    return match_labels(dataset_names, range(len(dataset_names)), Outputs(model_names))


def outputs(dataset_names, model_names):
    return [output for (output,) in match(dataset_names, model_names).outputs.values()]


@pytest.mark.parametrize("model", [LEMMAS, WNIDS, placeholders(1000)], ids=["lemmas", "wnids", "nameless"])
class TestAgainstImageNet:
    def test_wnids_match_whatever_their_order(self, model):
        assert outputs(["n03126707", "n01440764", "n02012849", "n02085620-Chihuahua"], model) == [517, 0, 134, 151]

    def test_case_separators_and_synonyms_do_not_matter(self, model):
        assert outputs(["Great_White-Shark", "TINCA TINCA", "goldfish, Carassius auratus"], model) == [2, 0, 1]

    def test_the_full_list_settles_repeated_names(self, model):
        assert outputs([*LEMMAS[:517], "crane2", *LEMMAS[518:]], model) == list(range(1000))
        assert outputs([lemma.split(",")[0] for lemma in LEMMAS], model) == list(range(1000))

    def test_names_win_over_places_in_the_full_list(self, model):
        assert outputs([LEMMAS[1], LEMMAS[0], *LEMMAS[2:]], model)[:3] == [1, 0, 2]

    @pytest.mark.parametrize(
        ("name", "both"), [("crane", (134, 517)), ("maillot", (638, 639)), ("cardigan", (264, 474))]
    )
    def test_a_name_of_two_classes_is_refused(self, model, name, both):
        with pytest.raises(InputError, match=rf"output {both[0]}\).*output {both[1]}\)"):
            outputs(["tench", name], model)

    def test_numbers_are_indices_not_text(self, model):
        assert outputs(["0", "1", "10", "2"], model) == [0, 1, 10, 2]

    def test_other_names_are_refused(self, model):
        with pytest.raises(InputError, match=r"'bird', 'deer'.*--label-map.*--no-labels"):
            outputs(["bird", "deer", "tench"], model)


def test_a_background_class_shifts_the_outputs():
    assert outputs(LEMMAS, ["background", *LEMMAS]) == list(range(1, 1001))
    assert outputs(["n03126707"], ["background", *LEMMAS]) == [518]


def test_assumptions_are_noted():
    assert "taken for ImageNet-1k" in match(["tench"], placeholders(1000)).note
    assert "by index" in match(["cat", "dog"], placeholders(2)).note
    assert match(["cat", "dog"], ["Dog", "Cat"]).note is None


def test_a_nameless_model_with_another_number_of_outputs_is_refused():
    with pytest.raises(InputError, match="not among the model's 3"):
        outputs(["cat", "dog"], placeholders(3))


def test_names_with_commas_are_not_lists_of_synonyms():
    with pytest.raises(InputError, match="apple, scab"):
        outputs(["apple, scab"], ["apple, healthy", "pear, scab"])


def test_names_that_differ_only_in_a_sign_stay_apart():
    assert outputs(["A-", "A"], ["A", "A-"]) == [1, 0]


def test_a_model_whose_names_are_numbers_is_matched_by_name():
    assert outputs(["2", "10"], ["0", "1", "10", "2"]) == [3, 2]
    with pytest.raises(InputError, match="'3'"):
        outputs(["3"], ["0", "1", "10", "2"])


def audit_colours(names, **options):
    """The model always finds the colour; `names` are what the dataset calls red, green and blue."""
    colours = np.arange(61) % 3
    images = image_dataset(
        textures(61, (16, 16)) + 0.3 * np.eye(3)[colours][:, None, None], [names[c] for c in colours]
    )
    return audit_pixels(brightest_channel(), images, probes=["band-importance"], **options).results


def test_labels_follow_names_not_positions():
    assert audit_colours(CLASSES, class_names=CLASSES).baseline.accuracy.value == 1


def test_accuracy_at_chance_is_refused_unless_allowed():
    with pytest.raises(InputError, match=r"chance level.*--allow-chance"):
        audit_colours(["green", "blue", "red"], class_names=CLASSES)
    assert audit_colours(["green", "blue", "red"], class_names=CLASSES, allow_chance=True).baseline.accuracy.value == 0


def test_an_untrained_model_is_not_taken_for_one_in_the_wrong_order():
    images = image_dataset(textures(61, (8, 8)) + np.array([0.3, 0, 0]), [1, 2, 2] * 20 + [0])
    report = audit_pixels(brightest_channel(), images, probes=["band-importance"], allow_chance=True)
    assert report.results.baseline.accuracy.value == 1 / 61


def test_restricting_classes_removes_the_others_from_the_contest():
    pixels = np.clip(textures(8, (16, 16)) + [0.4, 0, 0] + 0.2 * np.eye(3)[[1, 2] * 4][:, None, None], 0, 1)
    images = image_dataset(pixels, ["green", "blue"] * 4)
    options = {"class_names": CLASSES, "probes": ["band-importance"], "allow_chance": True}
    assert audit_pixels(brightest_channel(), images, **options).results.baseline.accuracy.value == 0
    restricted = audit_pixels(brightest_channel(), images, restrict_classes=True, **options)
    assert restricted.results.baseline.accuracy.value == 1
    assert restricted.rows["band-importance"].drop_duplicates("id")["class_name"].tolist() == ["green", "blue"] * 4


def test_no_labels_ignores_names_that_do_not_match():
    results = audit_colours(["x", "y", "z"], class_names=CLASSES, no_labels=True)
    assert (results.dataset.labelled, results.baseline.accuracy.value) == (False, 1)
