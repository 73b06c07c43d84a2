"""What MoViD fits in closed form against the view: how far it gives the class away, and where views disagree."""

from collections.abc import Sequence

import torch

from custom.data.datasets import SubjectDataset
from custom.losses import MoViDLoss
from custom.networks.cine.movid import MoViDNet

_RIDGE = 0.05  # of the embedding's mean variance; fainter directions are not judged
_SHARPNESS = 3
_LEAST_SUBJECTS = 5  # with several views


def count_views(loss: MoViDLoss, dataset: SubjectDataset, classes: Sequence[str], device: str) -> None:
    """Give the loss the share of each class's subjects that has each view. For a number, all are one class."""
    present = torch.stack([dataset.prepared(index)["placement"][:, 0] >= 0 for index in range(len(dataset))])
    members = torch.tensor([[subject.get("label") == name for subject in dataset.data] for name in classes]).float()
    members = members if len(classes) > 1 else torch.ones_like(members)
    # Half a subject more with every view, so that no pairing is impossible.
    loss.view_shares = ((members @ present.float() + 0.5) / (members.sum(dim=1, keepdim=True) + 0.5)).to(device)


@torch.no_grad()
def align_views(network: MoViDNet, dataset: SubjectDataset) -> None:
    """Fit the network's `agreement` to the training subjects' disease embeddings."""
    network.eval()
    agreement = network.agreement
    images = (dataset.prepared(index)["image"].to(agreement.centre.device) for index in range(len(dataset)))
    agreement.matrix.copy_(torch.eye(len(agreement.centre)))
    subjects = [network.encode(image[network.present(image[None])[0]])["disease"].cpu().double() for image in images]
    if sum(len(views) > 1 for views in subjects) >= _LEAST_SUBJECTS:
        agreement.centre.copy_(torch.cat(subjects).mean(dim=0))
        agreement.matrix.copy_(agreeing_directions(subjects))


def agreeing_directions(subjects: Sequence[torch.Tensor]) -> torch.Tensor:
    """The filter (P, P) that keeps each direction as far as a subject's views (V, P) agree on it, as Wiener's would."""
    clips, apart = torch.cat(list(subjects)), torch.cat([views - views.mean(dim=0) for views in subjects])
    ridge = torch.eye(clips.shape[1]) * (_RIDGE * clips.var(dim=0).mean() + 1e-12)
    root = torch.linalg.cholesky(clips.T.cov() + ridge)
    whiten = torch.linalg.inv(root)
    shares, directions = torch.linalg.eigh(whiten @ (apart.T @ apart / (len(clips) - len(subjects)) + ridge) @ whiten.T)
    return whiten.T @ (directions * (1 - shares).clamp(min=0) ** _SHARPNESS) @ directions.T @ root.T
