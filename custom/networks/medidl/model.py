"""MedIDL: an encoder, and heads for the disease, the covariates and the individual."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError
from custom.networks.medidl.covariates import CovariateDesign, CovariateOffset, Harmoniser
from custom.networks.medidl.discriminant import RidgeDiscriminant
from custom.networks.medidl.erasure import BlockScaling, CovariateEraser, span
from custom.networks.medidl.familiarity import Familiarity, GraphProfile, PictureProfile
from custom.networks.medidl.fixed_encoders import FixedEncoder, PixelEncoder
from custom.networks.medidl.learned_encoders import NodeFeatures, mlp
from custom.networks.medidl.measures import MeasureEncoder
from custom.networks.medidl.paths import BatchStandardisation, PrincipalComponents, Vote
from custom.networks.numbers import calibration_for

INNER_FOLDS, _ROWS = 8, 256
# The graph encoder's output beside the linear paths, whose inputs are unit vectors and unit variances.
_COVARIATE_GAIN, _INDIVIDUAL_GAIN = 0.01, 0.1


def outcomes_of(labels: Tensor, classes: int) -> Tensor:
    """(N, `classes`): class indices (N,) in one-hot form, or numbers as one column."""
    return labels[:, None] if classes == 1 else functional.one_hot(labels, classes).float()


class MedIDL(nn.Module):
    """Gives class logits (B, classes) for graphs (B, 1, N, N + F) or images (B, 1, *spatial).

    Args:
        encoder: gives (B, `encoder.width`).
        inputs: from `describe_inputs`.
        classes: how many; 1 for a number, which then takes the place of the logits.
        covariates: from `infer_covariates`.
        latent_size: of each embedding.
        erasure: project the covariates' directions out before the disease head.
        ridge_penalty: of the linear path after a fixed encoder; 0 for none. Without `graph_encoder` the disease head
            reads only its class scores.
        covariate_head, individual_head: whether these exist. With neither there is no decoder.
        reconstruction_size: the decoder rebuilds an image at this many cells an axis; 0 for all its pixels.
        harmonisation: a baseline that needs covariates to predict: `regression` or `combat`.
        graph_encoder: learns from a fixed `encoder`'s erased features, and feeds every head. Each also has a linear
            path: the class scores open the disease embedding, the covariate head reads the features before erasure,
            and the individual embedding adds their principal components after it.
        noise_cost: see `RidgeDiscriminant`.
        scores_decide: without `graph_encoder`, the logits are the linear path's scores. Otherwise they pass through the
            disease head, which can learn to turn any trace of a site in them to its advantage.
        graph_vote: the `graph_encoder`'s share of the vote on the disease. With None, training chooses it.
        judge_preparation: learn how the training scans were prepared, and say of a new one whether it is familiar.
            That is done for graphs, and for images after a fixed encoder.
    """

    control_mean: Tensor
    crossed: Tensor | None = None  # the training subjects' cross-fitted scores or vote, which are never saved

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
        graph_encoder: Any = None,
        noise_cost: float = 0.02,
        scores_decide: bool = False,
        graph_vote: float | None = 1 / 3,
        judge_preparation: bool = False,
    ) -> None:
        super().__init__()
        if type(ridge_penalty) not in (int, float) or ridge_penalty < 0:
            raise InputError(f"ridge_penalty is {ridge_penalty!r}, but must be a number, 0 or more.")
        if graph_vote is not None and (type(graph_vote) not in (int, float) or not 0 <= graph_vote <= 1):
            raise InputError(f"graph_vote is {graph_vote!r}, but must be a number from 0 to 1.")
        learned = graph_encoder is not None
        scores = classes if learned and ridge_penalty else 0
        if type(latent_size) is not int or latent_size <= scores:
            raise InputError(f"latent_size is {latent_size!r}, but must be a whole number, {scores + 1} or more.")
        shape, width, d = inputs["shape"], encoder.width, latent_size
        self.encoder, self.fixed = encoder, isinstance(encoder, FixedEncoder)
        self.register_buffer("control_mean", torch.zeros(shape))  # what explanations compare a subject with
        self.design = CovariateDesign(covariates)
        self.harmoniser = Harmoniser(harmonisation, width, self.design) if harmonisation else None
        self.scaling = BlockScaling(encoder.blocks) if self.fixed else nn.Identity()
        linear, sharpen = self.fixed and ridge_penalty, graph_encoder.sharpen if learned else None
        self.discriminant = RidgeDiscriminant(width, classes, ridge_penalty, noise_cost, sharpen) if linear else None
        self.eraser = CovariateEraser(width, self.design.rank if erasure and (learned or not linear) else 0)
        self.erasure, self.graph_encoder = erasure, graph_encoder
        self.evidence_width = classes if linear else 0 if learned else width
        shared = graph_encoder.width if learned else 0
        self.disease: nn.Module = mlp(shared or self.evidence_width, d, d - scores)
        if learned:
            self.disease = nn.Sequential(self.disease, BatchStandardisation(d - scores))
        self.classifier, self.classes = mlp(d - scores, d, classes), classes
        self.vote = Vote(classes, graph_vote) if scores else Vote(classes, 0) if linear and scores_decide else None
        self.offset = CovariateOffset(sum(self.design.widths), classes) if erasure and covariates else None

        self.others = nn.ModuleDict()
        if covariate_head:
            self.others["covariate"] = mlp(width + shared, d, d)
        if individual_head:
            self.others["individual"] = nn.Sequential(mlp(shared or width, d, d), BatchStandardisation(d))
        self.components = PrincipalComponents(width, d) if learned and individual_head else None
        self.projections = nn.ModuleList(nn.Linear(d, d) for _ in (covariates if covariate_head else ()))
        graph = "names" in inputs
        self.original: Any = NodeFeatures(shape) if graph else PixelEncoder(shape, reconstruction_size or max(shape))
        if "measures" in inputs:
            self.original = MeasureEncoder(shape, waves=0)
        self.decoder = mlp((1 + len(self.others)) * d, d, self.original.width) if self.others else None
        self.target = BatchStandardisation(self.original.width) if learned else nn.Identity()
        self.calibration = calibration_for(classes)
        self.familiarity = None
        if judge_preparation and graph:
            correlations = inputs["modality"] == "fmri" or bool(inputs.get("scale"))
            self.familiarity = Familiarity(GraphProfile(shape, correlations))
        elif judge_preparation and self.fixed and len(shape) > 2:
            self.familiarity = Familiarity(PictureProfile(encoder.kinds))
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
        """The linear path's class scores; without one, what the disease head reads of z itself."""
        with torch.autocast(z.device.type, enabled=False):
            if self.discriminant is not None:
                return self.discriminant(z.float())
            return self.eraser(z.float())[:, : self.evidence_width]

    def fit_design(self, covariates: Tensor, labels: Tensor, patients: Tensor) -> tuple[Tensor, Tensor]:
        """The training subjects' design matrix (N, columns) and outcomes (N, classes); see `fit_features`."""
        covariates = self.design.without_rare_levels(covariates, patients)
        self.design.fit_values(covariates)
        return self.design(covariates), outcomes_of(labels, self.classes)

    def erased_columns(self, design: Tensor) -> Tensor:
        return design if self.erasure else design[:, :0]

    def fit_features(
        self, encoded: Tensor, covariates: Tensor, labels: Tensor, patients: Tensor, ignored: Tensor | None = None
    ) -> Tensor:
        """Fit all that lies between the encoder and the heads, and return the `evidence` to train on.

        The arguments are the training subjects' (N, width), which become z in place, (N, K), (N,) and patients'
        numbers (N,), which count from 0 through one class after another. The linear path is made blind to changes of
        the encoder's output along the `ignored` rows (J, width).
        """
        (design, outcomes), z = self.fit_design(covariates, labels, patients), encoded
        if self.offset is not None:
            self.offset.fit_features(design, outcomes)
        if self.harmoniser is not None:
            self.harmoniser.fit_features(z, design)
            z.copy_(self.harmoniser(z, design))
        if isinstance(self.scaling, BlockScaling):
            self.scaling.fit_in_place(z)
        if self.discriminant is None or self.graph_encoder is not None:
            self.eraser.fit_features(z, design, outcomes)
        if self.components is not None:
            erased = torch.empty_like(z)
            for rows, place in zip(z.split(_ROWS), erased.split(_ROWS), strict=True):
                place.copy_(self.eraser(rows) - self.eraser.mean)
            self.components.fit_features(erased, int(patients.max()) + 1)
        if self.discriminant is None:
            return torch.cat([self.evidence(rows).clone() for rows in z.split(_ROWS)])
        if ignored is not None and isinstance(self.scaling, BlockScaling):
            basis = span((ignored * self.scaling.gain).T).to(z)
            z = z - z @ basis @ basis.T
        widths = self.design.widths if self.erasure else []
        crossed = self.discriminant.fit_features(
            z, self.erased_columns(design), widths, outcomes, patients % INNER_FOLDS
        )
        if self.vote is not None:
            self.vote.spread.copy_((z @ self.discriminant.weight).std(0))
        self.crossed = crossed
        return crossed

    def cross_fitted(self) -> Tensor | None:
        """The training subjects' logits from fits without them. With a fixed vote, they are the linear path's."""
        if self.crossed is None:
            return None
        if self.vote is not None:
            return self.vote.scale * self.crossed + self.vote.bias
        return self.classifier(self.disease(self.crossed))

    def forward(self, image: Tensor) -> Tensor:
        z = self.adjust(self.encode(image))
        return self.calibration(self.heads(z, self.evidence(z))["logits"])

    def heads(self, z: Tensor, evidence: Tensor) -> dict[str, Tensor]:
        if self.graph_encoder is None:
            outputs = {"disease": self.disease(evidence)} | {name: head(z) for name, head in self.others.items()}
            logits = self.classifier(outputs["disease"])
            outputs["logits"] = logits if self.vote is None else self.vote(evidence, logits)
        else:
            outputs = self._graph_heads(z, evidence)
        if self.projections:
            outputs["projections"] = torch.stack([project(outputs["covariate"]) for project in self.projections], 1)
        return outputs

    def _graph_heads(self, z: Tensor, scores: Tensor) -> dict[str, Tensor]:
        with torch.autocast(z.device.type, enabled=False):
            erased = self.eraser(z) - self.eraser.mean
            # Training subjects' covariates are projected out whole. Only new subjects' leave something to cancel.
            if self.discriminant is not None and not self.training:
                erased = erased + self.discriminant.steer(z)
        shared = self.graph_encoder(erased)
        learned = self.disease(shared)
        logits = self.classifier(learned)
        outputs = {"disease": torch.cat([scores, learned], dim=1)}
        outputs["logits"] = logits if self.vote is None else self.vote(scores, logits)
        if self.training:
            outputs["spread"] = learned
        if "covariate" in self.others:
            outputs["covariate"] = self.others["covariate"](torch.cat([z, _COVARIATE_GAIN * shared], dim=1))
        if self.components is not None:
            head, standardise = self.others["individual"].children()
            outputs["individual"] = standardise(self.components(erased) + _INDIVIDUAL_GAIN * head(shared))
        return outputs

    def decide(self, encoded: Tensor, covariates: Tensor | None = None) -> Tensor:
        """The logits that explanations follow, from the encoder's output."""
        z = self.adjust(encoded, covariates)
        return self.calibration.scaled(self.heads(z, self.evidence(z))["logits"])

    def outputs(self, image: Tensor, covariates: Tensor | None = None) -> dict[str, Tensor]:
        """`logits`; the embeddings `disease`, `covariate` and `individual` (B, d); `projections` (B, K, d)."""
        z = self.adjust(encoded := self.encode(image), covariates)
        outputs = self.heads(z, self.evidence(z))
        outputs |= self.calibration.outputs(image, outputs["logits"])
        if "unfamiliarity" in outputs and isinstance(self.encoder, MeasureEncoder):  # a table is no picture
            outputs["unfamiliarity"] = self.encoder.unfamiliarity(image)
        if "unfamiliarity" in outputs and self.familiarity is not None:
            with torch.no_grad(), torch.autocast(image.device.type, enabled=False):
                judged = self.familiarity(image.float() if self.familiarity.of_graphs else encoded)
            outputs["unfamiliar_preparation"], outputs["unfamiliar_measures"] = judged
        return outputs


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
        if self.training and network.offset is not None:
            outputs["logits"] = outputs["logits"] + network.offset(network.design(covariates))
        if self.training and "projections" in outputs:
            outputs["covariates"] = network.design.scaled(covariates)
        if self.training and network.decoder is not None:
            rebuilt = network.decoder(torch.cat([outputs[name] for name in ("disease", *network.others)], dim=1))
            original = network.original(inputs).flatten(1) if original is None else original
            outputs["residual"] = rebuilt - network.target(original)
        return outputs
