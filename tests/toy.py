"""The least classifier that exercises the shared wiring: `toy_bundle` names these."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from monai.transforms import Transform
from torch import nn

TOY = Path(__file__).parent / "toy_bundle"
NO_PLOTS = {"report#sections": [], "steps#audit": False}


class LoadVectord(Transform):
    def __call__(self, data):
        return {**data, "image": torch.from_numpy(np.load(data["scans"][0]["source"]))}


class ToyNet(nn.Module):
    def __init__(self, outputs, width=6, dropout=0.2):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, width, bias=False), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(dropout)
        )
        self.head = nn.Linear(width, outputs)

    def outputs(self, image):
        disease = self.body(image)
        return {"disease": disease, "logits": self.head(disease)}

    def forward(self, image):
        return self.outputs(image)["logits"]


class ToyLoss(nn.Module):
    def forward(self, outputs, targets):
        classification = nn.functional.cross_entropy(outputs["logits"], targets["target"])
        self.terms = {"classification": classification.detach()}
        return classification + 0.01 * (outputs["disease"] @ outputs["disease"].T).square().mean()


def count_calls(page):
    """A report section of the toy's own."""
    page.text(f"The toy made {len(pd.read_csv(page.folder / 'predictions.csv'))} calls.")


def write_cohort(folder, subjects=30, classes=("control", "sick"), **columns):
    """Vectors whose first value gives the class away."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    rows = []
    for number in range(subjects):
        label = number % len(classes)
        np.save(folder / f"s{number}.npy", (rng.normal(size=4) + np.array([5 * label, 0, 0, 0])).astype("float32"))
        rows.append({"subject": f"s{number}", "image": f"s{number}.npy", "label": classes[label]})
    pd.DataFrame(rows).assign(**columns).to_csv(folder / "subjects.csv", index=False)
    return folder
