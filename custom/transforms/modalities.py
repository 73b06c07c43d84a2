"""What a cohort's files are, from a sample of them. Export freezes the answer."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from custom.data.atlases import read_atlas, read_region_labels
from custom.data.matrices import Matrix, read_matrix
from custom.data.names import MATRIX_SUFFIXES, modality_named, suffix_of
from custom.data.regions import is_connectome, only_count, read_regions, runs_down
from custom.data.subject import Subject, files_of, is_dicom
from custom.data.volumes import is_volume, read_image
from custom.errors import InputError
from custom.transforms.correlations import pearson
from custom.transforms.graphs import adjacency, correlation_scale, source_of
from custom.transforms.measures import describe_measures

Found = TypeVar("Found")
_GRAPH_ENCODERS = ("region_gin", "gcn", "gat", "sage", "mlp")  # these read the features of the modality's first
# Each modality's encoders: the simplest, the published one, and the others.
ENCODERS = {
    "fmri": ("tangent", "gin", "edges", *_GRAPH_ENCODERS),
    "connectome": ("edges", "gin", "tangent", *_GRAPH_ENCODERS),
    "freesurfer": ("measures", "measures"),
    "t1": ("pixels", "vit", "swin", "cnn", "grey_matter"),
    "xray": ("imagenet", "cnn", "pixels", "vit", "swin", "dino"),
}
MAX_REGIONS = 1200
_SAMPLED = 16


def describe_inputs(
    cohort: Sequence[Subject],
    modality: str | None = None,
    encoder: str | None = None,
    image_side: int | None = None,
    regions: int | None = None,
    atlas: str | None = None,
    atlas_labels: str | None = None,
    tr: float | None = None,
    prefer: Sequence[str] = (),
) -> dict[str, Any]:
    """The `modality`, the network's input `shape`, the `encoder`, by default the first in `prefer` that suits, and
    `features`, the encoder that meets the input. For graphs also:

    `names` of the regions, and any `networks` and `coordinates`;
    `headers`, the names in the files, if any; `timed`, whether repetition times are known;
    `transposed`, whether a square time series has its regions in rows; and `scale`, which is "r" or "z" for
    connectomes of correlations. For FreeSurfer's tables, what `describe_measures` gives.
    """
    subjects = [subject for subject in cohort if "error" not in subject]
    if not subjects:
        raise InputError(*(problem for subject in cohort for problem in subject["problems"]))
    modality = modality_named(modality) if modality else _modality(subjects)
    choices = ENCODERS[modality]
    if modality in ("t1", "xray"):
        side = _whole("image_side", image_side, 16, 1024 if modality == "xray" else 256)
        inputs: dict[str, Any] = {"shape": [1, *[side or 96] * 3] if modality == "t1" else [1, *[side or 224] * 2]}
    elif modality == "freesurfer":
        inputs = describe_measures(subjects)
    else:
        numbers = read_atlas(atlas)[1] if atlas else None
        count = _whole("regions", regions, 2, MAX_REGIONS) if numbers is None else len(numbers)
        inputs = _fmri(subjects, count, tr) if modality == "fmri" else _connectome(subjects)
        if inputs.pop("correlations", False):
            choices = ENCODERS["fmri"]
        if (found := inputs["shape"][1]) > MAX_REGIONS:
            raise InputError(f"The scans have {found} regions, over the limit of {MAX_REGIONS}. Use a coarser atlas.")
        if count not in (None, found):
            raise InputError(f"The scans have {found} regions, but atlas or regions says {count}. Make them agree.")
        unnamed = inputs["headers"] or [str(number) for number in (range(1, found + 1) if numbers is None else numbers)]
        inputs |= read_region_labels(atlas_labels, found, numbers) if atlas_labels else {"names": unnamed}
    if encoder not in (None, "paper", *choices):
        raise InputError(
            f"encoder is {encoder!r}, but those for {modality} are {', '.join(dict.fromkeys(choices))} and paper."
        )
    usual = next((name for name in prefer if name in choices), choices[0])
    encoder = {None: usual, "paper": choices[1]}.get(encoder, encoder)
    features = choices[0] if encoder in _GRAPH_ENCODERS else encoder
    return {"modality": modality, "encoder": encoder, "features": features, **inputs}


def _whole(name: str, value: Any, least: int, most: int) -> int | None:
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise InputError(f"{name} is {value!r}, but must be a whole number from {least} to {most}.")
    return value


def _sample(subjects: Sequence[Subject], read: Callable[[Any], Found], count: int = _SAMPLED) -> list[Found]:
    """What `read` makes of subjects from all over the cohort. Unreadable ones are listed later, unless all are."""
    found, problems = [], []
    for subject in subjects[:: max(len(subjects) // count, 1)]:
        try:
            found.append(read(subject))
        except InputError as error:
            problems.append(f"Subject {subject['subject']}: {error}")
    if not found:
        raise InputError(*problems)
    return found


def _kind(subject: Subject) -> str:
    if "measures" in subject:
        return "freesurfer"
    source: Any = source_of(subject)
    if is_dicom(source):
        return "xray" if sum(map(len, source["images"])) == 1 else "volume"
    return "volume" if is_volume(source) else "matrix" if suffix_of(files_of(source)[0]) in MATRIX_SUFFIXES else "xray"


def _commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def _modality(subjects: Sequence[Subject]) -> str:
    kind = _commonest([_kind(subject) for subject in subjects])
    alike = [subject for subject in subjects if _kind(subject) == kind]
    if kind == "matrix":
        ready = _commonest(_sample(alike, lambda subject: is_connectome(_matrix(subject).values)))
        return "connectome" if ready else "fmri"
    if kind == "volume":
        return "fmri" if _commonest(_sample(alike, lambda s: read_image(source_of(s)).array.shape[3] > 1, 3)) else "t1"
    return kind


def _matrix(subject: Subject) -> Matrix:
    return read_regions(files_of(source_of(subject))[0])


def _connectome(subjects: Sequence[Subject]) -> dict[str, Any]:
    matrices = _sample(subjects, _matrix)
    count = _commonest([len(matrix.values) for matrix in matrices])
    matrices = [matrix for matrix in matrices if matrix.values.shape == (count, count)]
    features = 0
    if featured := [subject for subject in subjects if "node_features" in subject]:
        features = _commonest(_sample(featured, lambda s: read_matrix(s["node_features"]).values.size)) // count
    scales = [correlation_scale(matrix.values) for matrix in matrices]
    # One evident z shows that the doubtful ones are z too, unless others are evidently r.
    scale = None
    if scales and scales.count(None) <= len(scales) / 2:
        scale = "z" if "z" in scales and "r" not in scales else "r"
    return {
        "shape": [1, count, count + features],
        "headers": _usual_names([matrix.rows or matrix.columns for matrix in matrices]),
        "scale": scale,
        "correlations": scale and None not in scales and any((adjacency(m.values) < 0).any() for m in matrices),
    }


def _usual_names(names: Sequence[list[str] | None]) -> list[str] | None:
    """The regions that most files have, in the order of the first."""
    named = [regions for regions in names if regions]
    usual = _commonest([tuple(sorted(regions)) for regions in named] or [()])
    return next((regions for regions in named if tuple(sorted(regions)) == usual), None)


def _fmri(subjects: Sequence[Subject], count: int | None, tr: float | None) -> dict[str, Any]:
    timed, transposed, headers = tr is not None or any("tr" in subject for subject in subjects), False, None
    if tables := [subject for subject in subjects if _kind(subject) != "volume"]:
        matrices = _sample(tables, _matrix)
        if count is None or not any(count in matrix.values.shape for matrix in matrices):
            count = _region_count(matrices)
        matrices = [matrix for matrix in matrices if count in matrix.values.shape]
        across = [matrix.values.shape[1] != count for matrix in matrices]
        transposed = bool(np.mean(across) > 0.5)
        headers = _usual_names([m.rows if by_row else m.columns for m, by_row in zip(matrices, across, strict=True)])
        timed = timed or any(matrix.seconds for matrix in matrices)
    elif count is None:
        raise InputError("The scans are 4D images. Pass --atlas FILE, an image of numbered regions in their space.")
    elif not timed:
        with contextlib.suppress(InputError):
            timed = any(_sample(subjects, lambda subject: read_image(source_of(subject)).frame_seconds, 2))
    if not timed:
        print("No repetition time is given (a tr column, or --tr), so the graphs have edges but no ALFF.")
    return {"shape": [1, count, count + 3 * timed], "headers": headers, "timed": timed, "transposed": transposed}


def _region_count(matrices: Sequence[Matrix]) -> int:
    """The length of the axis that has names, else the length that all series share, else the axis that is not time."""
    named = [names for matrix in matrices for names in (matrix.rows, matrix.columns) if names and not only_count(names)]
    if len(named) == len(matrices) and len({name for names in named for name in names}) <= 1.2 * max(map(len, named)):
        return max(map(len, named))  # some tools leave an empty region out
    lengths = Counter(length for matrix in matrices for length in set(matrix.values.shape)).most_common(2)
    if len(lengths) == 1 or lengths[0][1] > lengths[1][1] + len(matrices) // 8:
        return lengths[0][0]
    shape = _commonest([matrix.values.shape for matrix in matrices])
    alike = [matrix for matrix in matrices if matrix.values.shape == shape]
    if alike[0].rows or alike[0].columns:
        return shape[0] if alike[0].rows else shape[1]
    arrays = [matrix.values for matrix in alike]
    for axis in (0, 1):
        if all(runs_down(array if axis else array.T) for array in arrays):
            return shape[axis]
    return shape[0] if _shared_structure([a.T for a in arrays]) > _shared_structure(arrays) + 0.05 else shape[1]


def _shared_structure(series: Sequence[np.ndarray]) -> float:
    """How well the columns' correlations agree between two halves of the subjects. Regions' do, and frames' do not."""
    if len(series) < 2 or not 3 < series[0].shape[1] <= MAX_REGIONS:
        return 0.0
    halves = []
    for half in (series[::2], series[1::2]):
        mean = np.mean([pearson(one - np.nan_to_num(one).mean(1, keepdims=True)) for one in half], axis=0)
        halves.append(np.concatenate([mean.diagonal(k) - mean.diagonal(k).mean() for k in range(1, len(mean))]))
    return float(np.nan_to_num(np.corrcoef(halves)[0, 1]))
