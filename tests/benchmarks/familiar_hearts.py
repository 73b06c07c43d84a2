"""Whom MoViD's anatomy branch declines, and how sure it is of the others, in repeated cross-validation.

python -m tests.benchmarks.familiar_hearts $DATA/cardiac/acdc/training [SEED]

The hearts are outlined as training does it, and share its cache. The image branch is left out.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from monai.bundle import ConfigParser
from sklearn.model_selection import StratifiedKFold

from custom.data import SubjectDataset
from custom.data.outlines import given_of
from custom.fitting.discriminant import fit_discriminant, unfitted
from custom.heart.signs import describe_sign, sign_names, study_signs
from custom.heart.structures import LEVELS, LV
from custom.metrics.scores import interval, patient_weights
from custom.networks import CineEncoder, MoViDNet
from custom.results.outlined import unpack
from custom.results.why import unfamiliar_heart
from custom.shipped import BUNDLES
from custom.targets import ClassTarget
from custom.targets.calibrating import HeldOut

NAMES, REPEATS = sign_names(list(LEVELS)), 3
FAULTS = ("none", "no height or weight", "no RV", "base cut off", "no whole-heart measure")


def signs_of(subject):
    """A heart's signs (faults, M), from a sample with its outlines."""
    views = [scan.as_view() for scan in unpack(subject["outlines"])]

    def measured(views):
        last = views[0].masks.shape[2] - 1
        slices = {name: (views[0].kind, round(share * last)) for name, share in LEVELS.items()}
        found = study_signs(views, given_of(subject), slices)[0]
        values = [(found.get(name, np.nan), describe_sign(name).logarithmic) for name in NAMES]
        return np.array([np.log(np.maximum(value, 0.01)) if log else value for value, log in values])

    whole, first = measured(views), min(np.flatnonzero((view.masks == LV).any((0, 1, 3)))[0] for view in views)
    cut = measured([replace(view, masks=view.masks[:, :, first + round(30 / view.spacing[2]) :]) for view in views])
    hidden = [[name.endswith("_m2"), name.startswith("rv_"), name in sign_names(())] for name in NAMES]
    no_body, no_rv, no_whole = np.where(np.transpose(hidden), np.nan, whole)
    return np.stack([whole, no_body, no_rv, cut, no_whole])


def trained(subjects, signs):
    """A MoViD whose image branch says nothing, fitted and calibrated as training does it; and its target."""
    names = sorted({subject["label"] for subject in subjects}, key=lambda name: (name != "NOR", name))
    target, anatomy = ClassTarget({"names": names, "control": "NOR", "positive": None}), unfitted(NAMES, len(names))
    crossed = fit_discriminant(anatomy, signs, target.encode(subjects), torch.arange(len(subjects)))
    network = MoViDNet(CineEncoder("tiny", (16, 16, 2), 2), 1, len(names), anatomy=anatomy, image_weight=0).eval()
    parts, logits = {"train": subjects, "validation": []}, crossed.double().numpy()
    target.calibrate(network.calibration, HeldOut(parts, "train", logits, logits[:0]))
    return network, target


@torch.no_grad()
def answers(network, target, signs):
    """Each heart's answer, and whether it is declined."""
    outputs = network.outputs(torch.rand(len(signs), 1, 16, 16, 2), signs)
    for index in range(len(signs)):
        sample = {"pred": {key: value[index] for key, value in outputs.items()}, "unmeasured": ""}
        answer = target.answer(sample["pred"])
        yield answer, bool(unfamiliar_heart(target, NAMES, sample, answer))


def main(data, seed):
    config = ConfigParser(ConfigParser.load_config_file(BUNDLES / "movid_classification/configs/train.json"))
    config["dataset_dir"] = data
    subjects, outlining, cache = map(config.get_parsed_content, ("cohort", "preprocessing", "cache_dir"))
    samples = SubjectDataset(subjects, outlining, cache_dir=cache)
    signs = torch.tensor(np.stack([signs_of(samples.prepared(i)) for i in range(len(subjects))])).float()
    labels, seen = np.array([one["label"] for one in subjects]), defaultdict(list)
    splits = [StratifiedKFold(5, shuffle=True, random_state=seed + n).split(labels, labels) for n in range(REPEATS)]
    for train, test in (pair for split in splits for pair in split):
        network, target = trained([subjects[i] for i in train], signs[train, 0])
        for number, fault in enumerate(FAULTS):
            for i, (answer, declined) in zip(test, answers(network, target, signs[test, number]), strict=True):
                right, candidates = answer["prediction"] == labels[i], answer["candidates"].split("; ")
                found = {"declined": declined, "right if none were declined": right}
                found[f"declined of the {'healthy' if labels[i] == 'NOR' else 'ill'}"] = declined
                if labels[i] != "NOR":
                    found["ill but called normal"] = answer["prediction"] == "NOR" and not declined
                if not declined:
                    found |= {"right": right, "probability of the call": answer[f"p_{answer['prediction']}"]}
                    found |= {"coverage": labels[i] in candidates, "candidates": len(candidates)}
                for name, value in found.items():
                    seen[f"Fault: {fault}", name].append((i, value))
        for disease in sorted(set(labels) - {"NOR"}):
            others, ill = train[labels[train] != disease], np.flatnonzero(labels == disease)
            network, target = trained([subjects[i] for i in others], signs[others, 0])
            for i, (answer, declined) in zip(ill, answers(network, target, signs[ill, 0]), strict=True):
                normal = answer["prediction"] == "NOR"
                found = {"called normal": normal and not declined, "without the check": normal, "declined": declined}
                for name, value in found.items():
                    seen[f"Left out: {disease}", name].append((i, value))
    for (group, name), rows in sorted(seen.items()):
        patients, values = np.array(rows, float).T
        weights = patient_weights(patients.tolist())
        low, high = interval(weights @ values / weights.sum(1))
        print(f"{group:32}{name:30}{values.mean():.3f} ({low:.2f}-{high:.2f}) of {len(set(patients))} patients")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0)
