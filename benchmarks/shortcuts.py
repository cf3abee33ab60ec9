"""How often `shortcuts` finds a planted artefact, and how often it accuses an honest network. See docs/validation.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/shortcuts.py design|report FOLDER

FOLDER keeps the trained networks. The probe was designed on one set of them, and the figures come from the other.
"""

import argparse
import itertools
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from planted import ARTEFACTS, MEAN, STD, Case, as_inputs

import freqaudit
from freqaudit.base.allocator import tune_process
from freqaudit.testing import image_dataset

RELIED_ON = 0.3
FIRST_SEED = {"design": 0, "report": 1000}


def cases(kind):
    """Those with an artefact in their training images, and the honest ones."""
    seeds, repeats = itertools.count(FIRST_SEED[kind]), 2 if kind == "report" else 1
    kinds = list(itertools.product((32, 64), ARTEFACTS, (1, 0.8))) * repeats
    kinds += [(224, "stripes off the grid", 1)] + [(224, "JPEG", 0.8)] * (kind == "report")
    honest = [(32, None, 1), (64, None, 1)] * (2 * repeats) + [(224, None, 1)] * (kind == "report")
    return [Case(*own, next(seeds)) for own in kinds], [Case(*own, next(seeds)) for own in honest]


@torch.no_grad()
def recall(network, case, *, planted):
    pixels, labels = case.images("test", planted=planted)
    return float((network(as_inputs(pixels[labels == case.target])).argmax(dim=1) == case.target).float().mean())


def audited(network, case):
    pixels, labels = case.images("test")
    preprocessing = freqaudit.Preprocessing(case.side, (MEAN,) * 3, (STD,) * 3)
    images = image_dataset(pixels / 255, [case.classes[label] for label in labels])
    results = freqaudit.audit(
        network, images, preprocessing=preprocessing, class_names=case.classes, probes=["shortcuts"], progress=False
    ).results
    table = pd.DataFrame(results.probes["shortcuts"].tables["classes"]).set_index("class")
    flagged, target = set(table.index[table["verdict"] == "relied on"]), case.classes[case.target]
    found = vars(case) | {"with": recall(network, case, planted=True), "without": recall(network, case, planted=False)}
    found |= {"right": target in flagged, "others": len(flagged - {target})}
    found |= dict(table.loc[target, ["verdict", "lost", "gained", "pattern"]])
    found |= {"passes": results.run.forward_passes / len(labels) - 1}
    print(*(f"{value:.2f}" if isinstance(value, float) else value for value in found.values()), sep="\t", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=FIRST_SEED)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    tune_process()
    with_artefact, without = cases(options.kind)
    planted = pd.DataFrame([audited(case.trained(options.folder), case) for case in with_artefact])
    honest = pd.DataFrame(
        [
            audited(case.trained(options.folder), replace(case, artefact=artefact))
            for case in without
            for artefact in (None, *ARTEFACTS)
        ]
    )
    reliant = planted[planted["with"] - planted["without"] >= RELIED_ON]
    print(reliant.pivot_table("right", "artefact", "side", ["sum", "size"]))
    alarms = honest["right"] | (honest["others"] > 0)
    print(f"Of {len(reliant)} networks that rely on their artefact, {reliant['right'].sum()} had its class flagged.")
    print(f"In {(reliant['others'] > 0).sum()} of them, another class was flagged too.")
    print(f"Of {len(honest)} audits of honest networks, {alarms.sum()} flagged any class.")
    print(honest.dropna(subset="artefact").groupby(["artefact", "verdict"]).size().unstack(fill_value=0))
    print(f"Passes an image, beyond the clean one: {pd.concat([planted, honest])['passes'].max():.2f} at most.")
    sys.exit(0 if reliant["right"].mean() >= 0.9 and alarms.mean() <= 0.05 else 1)


if __name__ == "__main__":
    main()
