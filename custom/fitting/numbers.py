"""Fits a `NumberCalibration`."""

import numpy as np
import torch
from torch import Tensor

from custom.metrics.numbers import interval_margin
from custom.networks.calibration import RECORD
from custom.networks.numbers import NumberCalibration, Warp

_FEWEST = 30  # held-out subjects, from whom a slope and a bias are learned


def fit_number(calibration: NumberCalibration, training: Tensor, truth: Tensor, scores: Tensor, crossed: bool) -> None:
    """Fit the prediction's scale, its interval, and its regression to the mean.

    Args:
        training: the training subjects' true values.
        truth, scores: (N,): the true values of held-out subjects, and what the network gave for them. Without any,
            the interval is as wide as the training values' spread.
        crossed: whether those are the training subjects, each scored by a fit without them.
    """
    warp = Warp().fit(training)
    calibration.warp.load_state_dict(warp.state_dict())
    wanted, given = warp.encode(truth).numpy(), scores.double().numpy()
    scale, bias = 1.0, 0.0
    if crossed or len(given) >= _FEWEST:
        # A falling line would only turn chance into a prediction.
        scale = max(np.cov(given, wanted, bias=True)[0, 1] / max(given.var(), 1e-12), 1e-3)
        bias = wanted.mean() - scale * given.mean()
    predicted = scale * given + bias
    margin = interval_margin(wanted - predicted if len(given) else warp.encode(training).numpy())
    usual = (0.0, 1.0)
    if len(set(wanted)) > 2:
        truths, answers = (warp.decode(torch.from_numpy(values)).numpy() for values in (wanted, predicted))
        slope, intercept = np.polyfit(truths, answers, 1)
        usual = (intercept, slope)
    record = {"temperature": 1 / scale, "validation_subjects": len(given), "cross_fitted": crossed}
    fits = {"scale": scale, "bias": [bias], "margin": max(margin, 1e-3), "usual": list(usual)}
    for name, values in (fits | {"record": [float(record.get(name, 0)) for name in RECORD]}).items():
        calibration.get_buffer(name).copy_(torch.tensor(values))
