"""MedIDL: an encoder, and heads for the disease, the covariates and the individual."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from custom.errors import InputError
from custom.networks.calibration import Calibration
from custom.networks.medidl.covariates import CovariateDesign, Harmoniser
from custom.networks.medidl.erasure import BlockScaling, CovariateEraser, RidgeDiscriminant
from custom.networks.medidl.fixed_encoders import FixedEncoder, PixelEncoder
from custom.networks.medidl.learned_encoders import NodeFeatures, mlp
from custom.networks.statistics import global_moments


class BatchStandardisation(nn.Module):
    """(z − mean) / (std + 1e-4) over the batch; outside training with running values, so subjects are independent."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.zeros(width))

    def forward(self, z: Tensor) -> Tensor:
        mean, variance = self.mean, self.variance
        if self.training:
            mean, variance, _ = global_moments(z)
            rate = torch.where(self.variance.any(), 0.1, 1.0)
            self.mean.lerp_(mean.detach(), rate)
            self.variance.lerp_(variance.detach(), rate)
        return (z - mean) / ((variance + 1e-12).sqrt() + 1e-4)


class MedIDL(nn.Module):
    """Gives class logits (B, classes) for graphs (B, 1, N, N + F) or images (B, 1, *spatial).

    Args:
        encoder: gives (B, `encoder.width`).
        inputs: from `describe_inputs`.
        classes: how many.
        covariates: from `infer_covariates`.
        latent_size: of each embedding.
        erasure: project the covariates' directions out before the disease head.
        ridge_penalty: after a fixed encoder, the disease head reads a ridge regression's scores; 0 for all features.
        covariate_head, individual_head: whether these exist. With neither there is no decoder.
        reconstruction_size: the decoder rebuilds an image at this many cells an axis; 0 for all its pixels.
        harmonisation: a baseline that needs covariates to predict: `regression` or `combat`.
    """

    control_mean: Tensor

    def __init__(
        self,
        encoder: Any,
        inputs: Mapping[str, Any],
        classes: int,
        covariates: Sequence[Mapping[str, Any]] = (),
        latent_size: int = 64,
        erasure: bool = True,
        ridge_penalty: float = 0.0,
        covariate_head: bool = True,
        individual_head: bool = True,
        reconstruction_size: int = 0,
        harmonisation: str | None = None,
    ) -> None:
        super().__init__()
        if type(latent_size) is not int or latent_size < 1:
            raise InputError(f"latent_size is {latent_size!r}, but must be a whole number, 1 or more.")
        shape, width, d = inputs["shape"], encoder.width, latent_size
        self.encoder, self.fixed = encoder, isinstance(encoder, FixedEncoder)
        self.register_buffer("control_mean", torch.zeros(shape))  # what explanations compare a subject with
        self.design = CovariateDesign(covariates)
        self.harmoniser = Harmoniser(harmonisation, width, self.design) if harmonisation else None
        self.scaling = BlockScaling(encoder.blocks) if self.fixed else nn.Identity()
        self.discriminant = RidgeDiscriminant(width, classes, ridge_penalty) if self.fixed and ridge_penalty else None
        self.eraser = CovariateEraser(width, self.design.rank if erasure and self.discriminant is None else 0)
        self.erasure = erasure
        self.evidence_width = classes if self.discriminant else width
        self.disease, self.classifier = mlp(self.evidence_width, d, d), mlp(d, d, classes)

        self.others = nn.ModuleDict()
        if covariate_head:
            self.others["covariate"] = mlp(width, d, d)
        if individual_head:
            self.others["individual"] = nn.Sequential(mlp(width, d, d), BatchStandardisation(d))
        self.projections = nn.ModuleList(nn.Linear(d, d) for _ in (covariates if covariate_head else ()))
        graph = "names" in inputs
        self.original = NodeFeatures(shape) if graph else PixelEncoder(shape, reconstruction_size or max(shape))
        self.decoder = mlp((1 + len(self.others)) * d, d, self.original.width) if self.others else None
        self.calibration = Calibration(classes)
        self.embeddings = ["disease", *self.others] + ["projections"] * bool(self.projections)

    def encode(self, image: Tensor) -> Tensor:
        if not self.fixed:
            return self.encoder(image)
        with torch.autocast(image.device.type, enabled=False):  # the scaling would magnify any rounding
            return self.encoder(image.float())

    def adjust(self, encoded: Tensor, covariates: Tensor | None = None) -> Tensor:
        """z, which the heads read. Only a harmoniser uses the `covariates` (B, K)."""
        if self.harmoniser is not None and covariates is not None:
            encoded = self.harmoniser(encoded, self.design(covariates))
        return self.scaling(encoded)

    def evidence(self, z: Tensor) -> Tensor:
        """What the disease head may see of z."""
        with torch.autocast(z.device.type, enabled=False):
            return self.eraser(z.float()) if self.discriminant is None else self.discriminant(z.float())

    def fit_features(self, encoded: Tensor, covariates: Tensor, labels: Tensor, folds: Tensor) -> Tensor:
        """Fit all that lies between the encoder and the heads, and return the `evidence` to train on.

        The arguments are the training subjects' (N, width), (N, K), (N,) and inner folds (N,).
        """
        self.design.fit_values(covariates)
        design = self.design(covariates)
        if self.harmoniser is not None:
            self.harmoniser.fit_features(encoded, design)
            encoded = self.harmoniser(encoded, design)
        if isinstance(self.scaling, BlockScaling):
            self.scaling.fit_features(encoded)
        z = self.scaling(encoded)
        if self.discriminant is not None:
            widths = self.design.widths if self.erasure else []
            return self.discriminant.fit_features(z, design[:, : sum(widths)], widths, labels, folds)
        self.eraser.fit_features(z, design, labels)
        return self.eraser(z)

    def forward(self, image: Tensor) -> Tensor:
        return self.decide(self.encode(image))

    def heads(self, z: Tensor, evidence: Tensor) -> dict[str, Tensor]:
        outputs = {"disease": self.disease(evidence)} | {name: head(z) for name, head in self.others.items()}
        if self.projections:
            outputs["projections"] = torch.stack([project(outputs["covariate"]) for project in self.projections], 1)
        return {"logits": self.classifier(outputs["disease"]), **outputs}

    def decide(self, encoded: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Calibrated logits from the encoder's output."""
        return self.calibration(self.classifier(self.disease(self.evidence(self.adjust(encoded, covariates)))))

    def outputs(self, image: Tensor, covariates: Tensor | None = None) -> dict[str, Tensor]:
        """`logits`; the embeddings `disease`, `covariate` and `individual` (B, d); `projections` (B, K, d)."""
        z = self.adjust(self.encode(image), covariates)
        outputs = self.heads(z, self.evidence(z))
        return outputs | self.calibration.outputs(image, outputs["logits"])


class MedIDLOutputs(nn.Module):
    """What an engine runs, on images and their covariates' values (B, K).

    In training it adds what the loss needs: `covariates` scaled to [0, 1], and the decoder's `residual` (B, size).
    With a fixed encoder, a row (B, size) of z, the evidence and the decoder's target can stand for an image.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, covariates: Tensor | None = None) -> dict[str, Tensor]:
        network, original = self.network, None
        if inputs.ndim == 2:
            z, evidence, original = inputs.split(
                [network.encoder.width, network.evidence_width, network.original.width], dim=1
            )
            outputs = network.heads(z, evidence)
        else:
            outputs = network.outputs(inputs, covariates)
        if self.training and "projections" in outputs:
            outputs["covariates"] = network.design.scaled(covariates)
        if self.training and network.decoder is not None:
            rebuilt = network.decoder(torch.cat([outputs[name] for name in ("disease", *network.others)], dim=1))
            outputs["residual"] = rebuilt - (network.original(inputs).flatten(1) if original is None else original)
        return outputs
