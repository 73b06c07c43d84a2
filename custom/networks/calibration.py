"""What a classifier learns after training: honest probabilities, when to call a class, and what its scans look like."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# What `Calibration.record` holds; `threshold` and `prevalence` are the last class's.
RECORD = (
    *("temperature", "threshold", "prevalence", "required_sensitivity", "validation_subjects", "rarest_cases"),
    "cross_fitted",
)
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_THUMBNAIL = 32
_FEWEST = 5  # patients behind anything that is stored, since a trained bundle is shared
_MAX_VALUES = 50_000
_TIME_ROUGHNESS, _STILL = len(_QUANTILES) + 3, -6.5  # its place among the measures, and a still's value


class Familiarity(nn.Module):
    """How far inputs (B, channels, *spatial) lie from the training inputs.

    It measures the input, not an embedding: embeddings are trained to hide the scanner, and those of training
    subjects lie closer together than any new subject's. Channels that are all zero are absent.
    """

    layout: Tensor
    centre: Tensor
    tolerance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("layout", torch.zeros(channels, _THUMBNAIL**2))
        self.register_buffer("centre", torch.zeros(channels, len(_QUANTILES) + 5))
        self.register_buffer("tolerance", torch.zeros_like(self.centre))  # 0 where nothing was fitted

    @staticmethod
    def summarise(image: Tensor) -> tuple[Tensor, Tensor]:
        """(B, channels, 9): quantiles, spread and the log roughness along three axes; and flat thumbnails."""
        volume = image.float().reshape(*image.shape, *[1] * (5 - image.ndim))
        values = volume.flatten(2)
        values = values[..., :: values.shape[2] // _MAX_VALUES | 1]
        spread = values.std(2, correction=0)
        steps = [volume.diff(dim=axis).abs().flatten(2).mean(2).nan_to_num() for axis in (2, 3, 4)]
        roughness = [(step / spread.clamp(min=1e-12) + 1e-3).log() for step in steps]
        quantiles = values.quantile(values.new_tensor(_QUANTILES), dim=2)
        thumbnails = functional.adaptive_avg_pool2d(volume.mean(4), _THUMBNAIL).flatten(2)
        return torch.stack([*quantiles, spread, *roughness], dim=2), thumbnails - thumbnails.mean(2, keepdim=True)

    def fit(self, summaries: Tensor, thumbnails: Tensor, limits: Tensor) -> None:
        """From what `summarise` gave for the training inputs. `limits[n]` is the allowed z-score given n inputs."""
        self.tolerance.zero_()
        for channel in range(len(self.centre)):
            present = thumbnails[:, channel].any(1)
            described, pictures = summaries[present, channel], thumbnails[present, channel]
            if len(described) < _FEWEST:
                continue
            # Each picture is compared with the mean of the others, as a new one would be.
            likeness = functional.cosine_similarity(pictures, pictures.sum(0) - pictures, dim=1)
            measures = torch.cat([described, likeness[:, None]], dim=1)
            # A measure that happens to be constant must not make every small change strange.
            floor = torch.full_like(measures[0], 0.03)
            floor[: len(_QUANTILES) + 1] *= described[:, len(_QUANTILES)].mean()
            centre, scale = measures.mean(0), measures.std(0).maximum(floor)
            self.layout[channel], self.centre[channel] = pictures.mean(0), centre
            furthest = (measures - centre).abs().topk(_FEWEST, dim=0).values.mean(0)
            self.tolerance[channel] = (limits[len(described)] * scale).maximum(furthest)

    def distance(self, image: Tensor) -> Tensor:
        """(B,); above 1 is unlike the training inputs."""
        return self.judge(image)[0]

    def judge(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The `distance`, and whether an input (B,) is also foreign: not laid out as the training inputs all are."""
        summaries, thumbnails = self.summarise(image)
        likeness = functional.cosine_similarity(thumbnails, self.layout[None], dim=2)
        distance = (torch.cat([summaries, likeness[..., None]], dim=2) - self.centre).abs() / self.tolerance
        present = summaries[..., : len(_QUANTILES) + 1].any(2)
        judged = (present | ~present.any(1, keepdim=True))[..., None] & (self.tolerance > 0)
        distance, usual = torch.where(judged, distance, 0).amax((1, 2)), self.centre[:, -1]
        return distance, (distance > 1) & (judged[..., -1] & (usual > 0.6) & (likeness < 0.4 * usual)).any(1)

    def of_stills(self) -> Tensor:
        """Whether it was fitted to clips whose frames were all the same."""
        return (self.centre[:, _TIME_ROUGHNESS] < _STILL).any()


class Calibration(nn.Module):
    """Turns a classifier's logits (B, classes) into calibrated ones. It changes nothing in training or until fitted.

    Args:
        classes: how many.
        channels: of the classifier's input.
        fit_input_kind: save `cines_only`, which training turns off if its described scans were mostly no heartbeats.
    """

    cines_only: Tensor
    scale: Tensor
    bias: Tensor
    operating_point: Tensor
    floors: Tensor
    humility: Tensor
    record: Tensor

    def __init__(self, classes: int, channels: int = 1, fit_input_kind: bool = False) -> None:
        super().__init__()
        self.register_buffer("cines_only", torch.tensor(True), persistent=fit_input_kind)
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(classes))
        # The class called is the one whose probability is the largest multiple of its entry here.
        self.register_buffer("operating_point", torch.full((classes,), 1 / classes))
        # A class whose probability is below its floor is no candidate.
        self.register_buffer("floors", torch.zeros(classes))
        # The share of the probability that is given out blindly, since a small cohort cannot vouch for 0.999.
        self.register_buffer("humility", torch.zeros(()))
        self.register_buffer("record", torch.zeros(len(RECORD)))
        self.familiarity = Familiarity(channels)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if f"{prefix}record" in state and f"{prefix}floors" not in state:  # formats 1 and 2
            state[f"{prefix}record"] = functional.pad(state[f"{prefix}record"], (0, 1))
            state |= {f"{prefix}floors": torch.zeros_like(self.floors), f"{prefix}humility": torch.zeros(())}
        super()._load_from_state_dict(state, prefix, *others)

    def reset(self) -> None:
        """Let logits pass unchanged."""
        self.scale.fill_(1)
        self.bias.zero_()
        self.humility.zero_()

    def store(self, **values: Any) -> None:
        """Set the buffers of these names."""
        for name, value in values.items():
            self.get_buffer(name).copy_(torch.tensor(value))

    def note(self, **record: Any) -> None:
        """Set the `record`. What is not given is 0."""
        self.store(record=[float(record.get(name, 0)) for name in RECORD])

    def side(self, calibrated: Tensor) -> Tensor:
        """(B,): the class that is called, from what `forward` gave."""
        return (calibrated.softmax(dim=1) / self.operating_point).argmax(dim=1)

    def scaled(self, logits: Tensor) -> Tensor:
        """The linear part of the calibration, which explanations follow since it does not level off."""
        return logits if self.training else logits.float() * self.scale + self.bias

    def forward(self, logits: Tensor) -> Tensor:
        if self.training:
            return logits
        scaled = self.scaled(logits)
        blind = (self.humility * self.operating_point).log() + scaled.logsumexp(1, keepdim=True)
        return torch.logaddexp(scaled + (1 - self.humility).log(), blind)

    def outputs(self, image: Tensor, logits: Tensor) -> dict[str, Tensor]:
        """The calibrated `logits`; once fitted also the `operating_point`, the `floors`, the `calibration` record,
        each input's `unfamiliarity`, whether it is `foreign`, and whether the classifier is for `cines_only`."""
        if self.training or not self.record.any():
            return {"logits": self(logits)}
        with torch.no_grad(), torch.autocast(image.device.type, enabled=False):
            unfamiliarity, foreign = self.familiarity.judge(image)
        return {
            "logits": self(logits),
            "operating_point": self.operating_point.expand(len(logits), -1),
            "floors": self.floors.expand(len(logits), -1),
            "calibration": self.record.expand(len(logits), -1),
            "unfamiliarity": unfamiliarity,
            "foreign": foreign,
            "cines_only": (self.cines_only & ~self.familiarity.of_stills()).expand(len(logits)),
        }
