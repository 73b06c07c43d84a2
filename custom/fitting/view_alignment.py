"""Removing what MoViD's adversary leaves of the view in the disease embedding."""

import numpy as np
import torch
from sklearn.linear_model import Ridge

from custom.data.datasets import SubjectDataset
from custom.networks.cine.movid import MoViD, spread_over_views

_PENALTY = 0.1
_ROUNDS = 3  # a mean over only some views leans towards those, less so in each round


@torch.no_grad()
def align_views(network: MoViD, dataset: SubjectDataset) -> None:
    """Fit, for each view, the ridge regression from a training subject's embedding to their mean over views.

    An adversary is beaten once the views' differences are small, but a probe that rescales its input still reads them.
    """
    network.eval()
    alignment, embeddings = network.alignment, []
    for index in range(len(dataset)):
        image = dataset.prepared(index)["image"][None].to(alignment.bias.device)
        if (views := network.present(image)).sum() > 1:
            embeddings.append(spread_over_views(network.encode(image[views])["disease"], views)[0].cpu().numpy())
    alignment.weight.zero_()
    alignment.bias.zero_()
    if not embeddings:
        return
    raw = np.array(embeddings, float)
    aligned, present = raw.copy(), np.abs(raw).sum(axis=2) > 0
    for _ in range(_ROUNDS):
        means = aligned.sum(axis=1) / present.sum(axis=1, keepdims=True)
        for view in np.flatnonzero(present.sum(axis=0) > 1):
            own = raw[present[:, view], view]
            ridge = Ridge(_PENALTY).fit(own, means[present[:, view]] - own)
            aligned[present[:, view], view] = own + ridge.predict(own)
            alignment.weight[view].copy_(torch.from_numpy(ridge.coef_))
            alignment.bias[view].copy_(torch.from_numpy(ridge.intercept_))
