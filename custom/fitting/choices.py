"""What each training of MedIDL on graphs chooses on inner folds: the shrinkage, and the two paths' vote.

Both go by what the scores tell beyond the erased covariates. A plain score would favour whichever leaks most.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from monai.optimizers import WarmupCosineSchedule
from torch import Tensor, nn
from torch.nn import functional

from custom.data.datasets import SubjectDataset
from custom.networks.medidl.erasure import residuals
from custom.networks.medidl.model import INNER_FOLDS
from custom.networks.statistics import sum_over_processes
from custom.processes import rank_and_world

SHRINKAGES = (0.3, 0.6, 0.85)
_SHARES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
_TRIALS = 4


def patient_numbers(dataset: SubjectDataset, targets: Tensor) -> Tensor:
    """(N,): patients numbered in the order of their `targets` (N,), so that dealing them gives stratified folds."""
    rows = zip(targets.tolist(), (subject["patient"] for subject in dataset.data), strict=True)
    ordered = dict.fromkeys(patient for _, patient in sorted(rows))
    numbers = {patient: place for place, patient in enumerate(ordered)}
    return torch.tensor([numbers[subject["patient"]] for subject in dataset.data], device=targets.device)


def merit(scores: Tensor, outcomes: Tensor, design: Tensor) -> float:
    """The correlation of scores and outcomes, both (N, outputs), with the covariates (N, K) held equal."""
    first, second = (residuals(values, design).flatten() for values in (scores, outcomes))
    return float(functional.cosine_similarity(first, second, dim=0))


def linear_merit(network: Any, encoded: Tensor, covariates: Tensor, labels: Tensor, patients: Tensor) -> float:
    """The `merit` of the linear path's cross-fitted scores. The arguments are those of `MedIDL.fit_features`."""
    design, outcomes = network.fit_design(covariates, labels, patients)
    design = network.erased_columns(design)
    network.scaling.fit_in_place(encoded)
    return merit(network.discriminant.cross_fit(encoded, design, outcomes, patients % INNER_FOLDS), outcomes, design)


@dataclass
class VoteTrials:
    """Trains copies of the graph encoder and the disease head on inner folds, to see how much they add.

    Args:
        loss: the same as the run's.
        steps: the run's number of updates. A copy has fewer subjects, and takes fewer in proportion.
    """

    loss: Callable[..., Tensor]
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float

    def choose(self, network: Any, z: Tensor, covariates: Tensor, labels: Tensor, patients: Tensor) -> None:
        """Set the vote's share, and the network's `crossed` scores to that vote's. Call it after `fit_features`."""
        design, outcomes = network.fit_design(covariates, labels, patients)
        learned, folds = torch.zeros_like(network.crossed), patients % _TRIALS
        with torch.random.fork_rng([z.device] if z.is_cuda else []):
            for held in (folds == fold for fold in folds.unique() if (folds != fold).any()):
                learned[held] = self._trial(network, z, design, outcomes, labels, held)
        votes = [torch.lerp(network.crossed, learned, share) for share in _SHARES]
        best = max(range(len(votes)), key=lambda k: merit(votes[k], outcomes, network.erased_columns(design)))
        network.vote.share.fill_(_SHARES[best])
        network.crossed = votes[best]

    def _trial(self, network: Any, z: Tensor, design: Tensor, outcomes: Tensor, labels: Tensor, held: Tensor) -> Tensor:
        """The `held` subjects' learned logits, as the vote would scale them, from a copy trained on the others."""
        parts = (network.eraser, network.graph_encoder, network.disease, network.classifier, network.vote)
        copies: Any = copy.deepcopy(nn.ModuleList(parts)).train()
        eraser, encoder, disease, classifier, vote = copies
        eraser.fit_features(z, design, outcomes, ~held)
        encoder.start_from(network.discriminant.solve(z, network.erased_columns(design), outcomes, ~held))

        def embed(rows: Tensor) -> Tensor:
            return disease(encoder(eraser(z[rows]) - eraser.mean))

        steps, (rank, world) = self.steps * (_TRIALS - 1) // _TRIALS, rank_and_world()
        optimizer = torch.optim.AdamW(
            copies.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        schedule, others = WarmupCosineSchedule(optimizer, steps // 8, steps), (~held).nonzero()[:, 0]
        draws = [torch.randperm(len(others)) for _ in range(steps * self.batch_size // len(others) + 1)]
        batches = others[torch.cat(draws)[: steps * self.batch_size].view(steps, self.batch_size)]
        for rows in batches[:, : self.batch_size // world * world][:, rank::world]:
            with torch.enable_grad():
                embedding = embed(rows)
                logits = classifier(embedding)
                vote.matched(logits)  # learns their spread
                logits = logits if network.offset is None else logits + network.offset(design[rows])
                self.loss({"logits": logits, "spread": embedding}, {"target": labels[rows]}).backward()
            for weight in copies.parameters():
                weight.grad = sum_over_processes(weight.grad) / world
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        copies.eval()
        return torch.cat(
            [vote.matched(classifier(embed(rows))) for rows in held.nonzero()[:, 0].split(self.batch_size)]
        )
