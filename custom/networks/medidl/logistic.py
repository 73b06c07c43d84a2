"""The classical baseline, as a network, so that it shares MedIDL's folds, results and report."""

import torch
from torch import Tensor, nn

from custom.errors import InputError
from custom.networks.medidl.fixed_encoders import FixedEncoder
from custom.networks.numbers import calibration_for


class LogisticBaseline(nn.Module):
    """scikit-learn's L2 logistic regression, with inverse penalty `c`, on a fixed encoder's unscaled features.

    For a number, which has one output, it is a ridge regression whose penalty is chosen by leave-one-out.
    """

    fixed, embeddings = True, ("disease",)

    def __init__(self, encoder: FixedEncoder, classes: int, c: float = 1.0) -> None:
        super().__init__()
        if not isinstance(encoder, FixedEncoder):
            raise InputError("The logistic baseline needs a fixed encoder: tangent, edges, pixels or imagenet.")
        self.encoder, self.c = encoder, c
        self.linear = nn.Linear(encoder.width, classes)
        self.calibration = calibration_for(classes)

    def fit_features(self, encoded: Tensor, labels: Tensor) -> None:
        from sklearn.linear_model import LogisticRegression, RidgeCV

        number = labels.is_floating_point()
        model = RidgeCV(torch.logspace(-2, 5, 15).tolist()) if number else LogisticRegression(C=self.c, max_iter=2000)
        model.fit(encoded.double().cpu().numpy(), labels.cpu().numpy())
        rows = 1 if number else len(model.coef_)  # one for two classes, against a first logit of zero
        self.linear.weight.zero_()[-rows:] = torch.as_tensor(model.coef_)
        self.linear.bias.zero_()[-rows:] = torch.as_tensor(model.intercept_)

    def _logits(self, image: Tensor) -> Tensor:
        with torch.autocast(image.device.type, enabled=False):  # as it was fitted; and a GPU's eigh takes no bfloat16
            return self.linear(self.encoder(image.float()))

    def forward(self, image: Tensor) -> Tensor:
        return self.calibration(self._logits(image))

    def outputs(self, image: Tensor, covariates: Tensor | None = None) -> dict[str, Tensor]:
        logits = self._logits(image)
        return {"disease": logits} | self.calibration.outputs(image, logits)
