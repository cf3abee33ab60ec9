"""Each claim as differences that it says are above zero, and the rule that turns them into a verdict."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from design import BASE, FACTORS, MIXUPS
from freqaudit_noise_fitting.measures import Measure
from runs import Audits, control, distance, fall_and_rise, mean_of, of_next_seed, waves_of

VARIANTS = {"_one_sided": "Authors' measure", "_mirrored": "Mirrored"}
HOLDS, REVERSED, UNCLEAR = "Holds", "Reversed", "Can't be told from noise"


@dataclass(frozen=True)
class Comparison:
    """The claim says that `larger` is above `smaller`."""

    label: str
    larger: Measure
    smaller: Measure
    unit: str = "percent"
    in_controls: Measure | None = None
    dip: Measure | None = None
    """A rise is an upturn only after this fall."""

    @property
    def difference(self):
        return self.larger - self.smaller

    @property
    def verdict(self):
        if (side := self.difference.estimate().metric().side(0, REVERSED, HOLDS)) != HOLDS:
            return side or UNCLEAR
        if self.in_controls and not (self.difference - self.in_controls).estimate().metric().above(0):
            return "No more than in the controls"
        return "No clear dip before it" if self.dip and not self.dip.estimate().metric().above(0) else HOLDS


@dataclass(frozen=True)
class Claim:
    words: str
    source: str
    section: str
    comparisons: list[Comparison]

    @property
    def verdict(self):
        verdicts = [own.verdict for own in self.comparisons]
        held, reversed_ = verdicts.count(HOLDS), verdicts.count(REVERSED)
        if not verdicts:
            return "Not tested"
        if held:
            return "Mixed" if reversed_ else HOLDS if held == len(verdicts) else "Partly holds"
        return REVERSED if reversed_ else verdicts[0] if len(set(verdicts)) == 1 else UNCLEAR


def claims(reports, audits, c_scores):
    groups = _of_waves(reports), _of_paths(reports, audits, c_scores), _of_bands(audits), _of_bands_alone(audits)
    sources = "Fridovich-Keil", "Fridovich-Keil", "Abello", "Ours"
    return [
        Claim(words, source, section, comparisons)
        for source, group in zip(sources, groups, strict=True)
        for words, section, comparisons in group
    ]


def _of_waves(reports):
    def between(pairs):
        lowest = [
            Comparison(
                f"Lowest noise fitting: {label}", *overall(a, b, "min_noise_fitting"), "number", control(a) - control(b)
            )
            for label, a, b in pairs
        ]
        return lowest + [Comparison(f"Mean fit: {label}", *overall(a, b, "mean_fit")) for label, a, b in pairs]

    def overall(first, second, name):
        return first.overall()[name], second.overall()[name]

    def neighbours(name):
        waves = waves_of(reports[name]).items()
        return between([(f"{a.label}, against {b.label}", ours, theirs) for (a, ours), (b, theirs) in pairwise(waves)])

    def upturn(wave, own):
        (fall, rise), last = fall_and_rise(own), Measure(own.by_epoch["noise_fitting"].values[:, :, -1])
        in_control = fall_and_rise(own, "control_noise_fitting")[1]
        return Comparison(f"{wave.label}: last epoch, against the dip", last, last - rise, "number", in_control, fall)

    light, heavy = waves_of(reports["radial"]), waves_of(reports["weight-decay"])
    decays = between([(f"light decay, against heavy, {wave.label}", light[wave], heavy[wave]) for wave in heavy])
    upturns = [upturn(*own) for own in waves_of(reports["long"]).items()]
    yield "A slow wave in the labels is learnt sooner than a fast one", "Label frequencies", neighbours("radial")
    yield (
        "A wave is learnt more readily along coarse image patterns than along fine ones",
        "Directions",
        neighbours("directions"),
    )
    yield "Weight decay delays the learning of a wave", "Weight decay", decays
    yield "In a long training, a wave makes noise fitting turn up again after its dip", "The dip and upturn", upturns


def _of_paths(reports, audits, c_scores):
    def each_variant(label, measure, larger, smaller):
        return [
            Comparison(f"{name}: {label}", measure(larger, variant), measure(smaller, variant))
            for variant, name in VARIANTS.items()
        ]

    def separation(label, larger, smaller):
        return "Separation", each_variant(label, Audits.separation, larger, smaller)

    def roughness(label, larger, smaller):
        return each_variant(label, lambda own, variant: own.mean(f"within_class{variant}"), larger, smaller)

    objects = audits["objects"]
    plain, first, augmented = objects["plain"], Audits(reports["objects"], "plain", 1), objects["augmented"]
    few, student = audits["few-images"]["few"], audits["student"]["student"]
    weak, strong = (objects[f"mixup {strength}"] for strength in (MIXUPS[0], MIXUPS[-1]))
    widens = "Longer training widens the gap in roughness between paths across classes and paths within one"
    yield widens, *separation("last epoch, against first", plain, first)
    yield "More training images widen that gap", *separation("many images, against few", plain, few)
    yield "Augmentation widens that gap", *separation("with augmentation, against without", augmented, plain)
    yield (
        "A little Mixup makes paths within a class smoother",
        "Mixup",
        roughness(f"none, against α = {MIXUPS[0]}", plain, weak),
    )
    yield (
        "Too much Mixup makes them rougher again",
        "Mixup",
        roughness(f"α = {MIXUPS[-1]}, against {MIXUPS[0]}", strong, weak),
    )
    yield (
        "A self-distilled student is smoother within a class than its teacher",
        "Self-distillation",
        roughness("teacher, against student", plain, student),
    )
    accuracies = Comparison("Accuracy: student, against teacher", student.mean("accuracy"), plain.mean("accuracy"))
    yield "The student is more accurate than its teacher", "Self-distillation", [accuracies]
    ranked, coherence = sorted(c_scores, key=c_scores.get), []
    if half := len(ranked) // 2:
        coherence = each_variant("low C-scores, against high", plain.roughness_of, ranked[:half], ranked[-half:])
    yield "Classes whose images are less alike have rougher paths", "Class coherence", coherence


def distance_by_luck(objects, faces):
    """What the two datasets' distance would be if they did not differ: other seeds, and as few images as the faces."""
    count = objects.values("accuracy").shape[1]
    few = np.random.default_rng(0).permutation(count) < min(faces.values("accuracy").shape[1], count // 2)
    return distance(objects.shape(~few), of_next_seed(objects.shape(few)))


def _of_bands(audits):
    def middle_against_ends(source, network):
        middle, ends = network.ratio(network.bands[1:-1]), {"lowest": network.bands[0], "highest": network.bands[-1]}
        return [
            Comparison(f"{source}: middle, against {end}", middle, network.ratio([band]), "number")
            for end, band in ends.items()
        ]

    def dataset_against(name):
        by_dataset = mean_of(distance(shapes["objects"][own], shapes["faces"][own]) for own in (BASE, name))
        by_network = mean_of(distance(own[BASE], own[name]) for own in shapes.values())
        return Comparison(f"Change of shape: other dataset, against {name}", by_dataset, by_network)

    def band(measure, number):
        return Measure(measure.values[..., number - 1])

    middle = middle_against_ends("Many images", audits["objects"]["plain"])
    if "few" in audits["bands-alone"]:
        middle += middle_against_ends("Few lossless images", audits["bands-alone"]["few"])
    yield "Removing a middle band costs the most accuracy for the distortion that it makes", "Bands", middle

    section = "Datasets and architectures"
    shapes = {run: {name: audits[run][name].shape() for name in FACTORS} for run in ("objects", "faces")}
    objects, faces = shapes["objects"][BASE], shapes["faces"][BASE]
    luck = distance_by_luck(audits["objects"][BASE], audits["faces"][BASE])
    differ = Comparison("Change of shape: other dataset, against luck", distance(objects, faces), luck)
    yield "Networks need other bands for faces than for objects", section, [differ]
    yield (
        "The dataset changes which bands are needed more than the architecture does",
        section,
        [*map(dataset_against, ("VGG", "DenseNet"))],
    )
    yield "It changes them more than depth does", section, [dataset_against("Deeper ResNet")]
    yield "It changes them more than normalising each image does", section, [dataset_against("Normalised ResNet")]
    large = audits["large-faces"][BASE].drops()
    second = [
        Comparison(f"Drop on large faces: band 2, against {own}", band(large, 2), band(large, own)) for own in (1, 3)
    ]
    second.append(Comparison("Band 2's share: faces, against objects", band(faces, 2), band(objects, 2)))
    yield "Face recognition leans on the second band", "Faces", second


def _of_bands_alone(audits):
    whole, section = audits["bands-alone"]["whole"], "Each band alone"
    accuracy = {band: audits["bands-alone"][band].mean("accuracy") for band in audits["objects"]["plain"].bands}
    above_chance = [
        Comparison(f"Accuracy: band {band}, against chance", own, whole.chance()) for band, own in accuracy.items()
    ]
    yield "Any one band is enough to learn from", section, above_chance
    lowest, *middle, highest = accuracy.values()
    ends = {"lowest": lowest, "highest": highest}
    against_ends = [Comparison(f"Accuracy: middle, against {end}", mean_of(middle), own) for end, own in ends.items()]
    yield "A middle band alone teaches more than the lowest or the highest", section, against_ends
