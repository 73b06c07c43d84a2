"""Which cine is which view, from where its plane lies in the chest. Descriptions mislead, so none is read.

The short axis is the stack that runs along the heart. The three long-axis planes contain that axis, stand about 60
degrees apart around it, and meet in one line; right-ventricular planes miss that line. Without a stack, the axis is
the line in which they meet. Vectors are in LPS.

A heart may also point another way: in dextrocardia, or where a converter has lost a sign. The same rules then apply in
a mirror, which is believed only if it explains more of the study.
"""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from custom.data.dicom.series import Series, parallel, parallel_groups

TOWARDS_APEX = np.array([0.63, -0.58, -0.52]) / np.linalg.norm([0.63, -0.58, -0.52])  # left, anterior, inferior
# Each plane's normal, in degrees around the long axis from the direction of the head towards the right ventricle.
_TURNS = {"4ch": 25, "2ch": 88, "3ch": 148}
_TURN_TOLERANCE = 25
_TILT_TOLERANCE = 20  # degrees between a long-axis plane and the long axis
_AXIS_TOLERANCE = 45  # degrees between a heart's axis and the usual one; straight stacks are all further
_LINE_TOLERANCE = 27  # the same for an axis that only the meeting of two planes suggests
_MEETING_MM = 12  # how closely three long-axis planes meet
_OFF_CENTRE_MM = 30  # how far one may pass from the middle of the short-axis pictures
_MIRRORS = {
    "left and right": np.array([-1, 1, 1]),
    "front and back": np.array([1, -1, 1]),
    "both left and right, and front and back": np.array([-1, -1, 1]),
}
_NO_MIRROR = np.ones(3)
Verdicts = dict[Series, tuple[str, str]]  # a view, and a note


def name_views(cines: Sequence[Series]) -> np.ndarray:
    """Decide the view of each series that has none yet, and return the rough direction of the apex.

    `cines` are in order of acquisition.
    """
    for group in parallel_groups(cines):
        _drop_copies(group)

    def explained(verdicts: Verdicts) -> tuple[int, int]:
        """How many views are named, and how long the stack is."""
        views = {series: series.view or verdicts[series][0] for series in cines}
        stack = [series for series in cines if views[series] == "sax"]
        return len(set(views.values()) & {"sax", *_TURNS}), _places(stack) if stack else 0

    best, apex, note = _read_views(cines, _NO_MIRROR), TOWARDS_APEX, ""
    for name, mirror in _MIRRORS.items():
        verdicts = _read_views(cines, mirror)
        views, slices = explained(verdicts)
        # Two planes, or three slices of a long axis beside one other plane, fit some mirror by chance.
        if (views > 2 or (views == 2 and slices > 4)) and (views, slices) > explained(best):
            best, apex = verdicts, TOWARDS_APEX * mirror
            note = f"the heart lies as if {name} were swapped, as in dextrocardia or when a header has lost a sign"
    for series, verdict in best.items():
        series.decide(*verdict)
    for series in [series for series in cines if note and series.view in ("sax", *_TURNS)][:1]:
        series.notes.append(note)
    return apex


def _read_views(cines: Sequence[Series], mirror: np.ndarray) -> Verdicts:
    """The views of the series that have none yet, if the heart lies as usual but for the signs in `mirror`."""
    given = [series for series in cines if series.view == "sax"]
    verdicts = {} if given else _find_short_axis([series for series in cines if not series.view], mirror)
    undecided = [series for series in cines if not series.view and series not in verdicts]
    named = [series for series in cines if series.view in _TURNS]
    if stack := given or [series for series, (view, _) in verdicts.items() if view == "sax"]:
        axis = stack[-1].normal
        if mirror is _NO_MIRROR or parallel(axis, TOWARDS_APEX * mirror, _AXIS_TOLERANCE):
            middle = np.mean([frames[0].centre for series in stack for frames in series.slices], axis=0)
            verdicts |= _long_axes(undecided, named, axis, middle, mirror, stack)
    else:
        verdicts |= _long_axes_alone(undecided, named, mirror)
    otherwise = "uncertain", "fits no standard view" if stack else "no short-axis stack to orient by"
    return dict.fromkeys(undecided, otherwise) | verdicts


def _drop_copies(group: Sequence[Series]) -> None:
    """Derived images give way to their originals, unless those are a small part of the same stack."""
    for series in (series for series in group if not series.view):
        level = series.first.kind.derivation
        better = [other for other in group if other.first.kind.derivation < level]
        if better and 2 * _places(better) >= _places([one for one in group if one.first.kind.derivation == level]):
            series.decide("ignore", f"derived, where series {better[-1].number} is original")


def _places(group: Sequence[Series]) -> int:
    normal = group[0].normal
    depths = sorted(normal @ frames[0].centre for series in group for frames in series.slices)
    return 1 + int((np.diff(depths) > 2).sum())


def _find_short_axis(cines: Sequence[Series], mirror: np.ndarray) -> Verdicts:
    stacks = [
        group
        for group in parallel_groups(cines)
        if _places(group) >= 3 and parallel(group[0].normal, TOWARDS_APEX * mirror, _AXIS_TOLERANCE)
    ]
    if not stacks:
        return {}
    # Of stacks about as long as the longest, the last original; a short one is a scout.
    whole = [group for group in stacks if _places(group) >= 0.7 * max(map(_places, stacks))]
    chosen = max(whole, key=lambda group: (-min(s.first.kind.derivation for s in group), cines.index(group[-1])))
    return {
        series: ("sax", "") if series in chosen else ("ignore", "another short-axis acquisition")
        for series in cines
        if parallel(series.normal, chosen[0].normal, 20)
    }


def _long_axes_alone(undecided: Sequence[Series], named: Sequence[Series], mirror: np.ndarray) -> Verdicts:
    """Each pair of planes that meet along a heart's axis is tried, and the one that names most views is believed."""
    planes = [series.middle for series in (*named, *undecided) if len(series.slices) == 1][-12:]
    best: tuple[tuple[int, float], Verdicts] = ((2, 0), {})
    apex = TOWARDS_APEX * mirror
    for one, other in combinations(planes, 2):
        line = np.cross(one.normal, other.normal)
        if np.linalg.norm(line) > 0.5 and parallel(line := line / np.linalg.norm(line), apex, _LINE_TOLERANCE):
            depths = [one.normal @ one.centre, other.normal @ other.centre, line @ (one.centre + other.centre) / 2]
            middle = np.linalg.solve([one.normal, other.normal, line], depths)
            verdicts = _long_axes(undecided, named, line, middle, mirror)
            views = {view for view, _ in verdicts.values() if view in _TURNS} | {series.view for series in named}
            best = max(best, ((len(views), abs(line @ apex)), verdicts), key=lambda entry: entry[0])
    note = "named by how the long-axis planes meet, as there is no short-axis stack"
    return {series: (view, reason or note) for series, (view, reason) in best[1].items()}


def _long_axes(
    undecided: Sequence[Series],
    named: Sequence[Series],
    axis: np.ndarray,
    middle: np.ndarray,
    mirror: np.ndarray,
    stack: Sequence[Series] = (),
) -> Verdicts:
    """Around the long `axis` through `middle`, which is the centre of the short-axis `stack` if there is one."""
    axis = axis if axis @ (TOWARDS_APEX * mirror) >= 0 else -axis
    up = np.array([0, 0, 1]) - axis[2] * axis
    if np.linalg.norm(up) < 0.3:
        return {}
    basis = np.array([up, mirror.prod() * np.cross(axis, up)]) / np.linalg.norm(up)

    def trace(series: Series) -> tuple[np.ndarray, float]:
        """The line `normal @ point = offset` along which a plane cuts the middle of the stack."""
        normal = series.middle.normal
        length = np.linalg.norm(basis @ normal)
        return basis @ normal / length, float(normal @ (series.middle.centre - middle) / length)

    candidates = {view: [series for series in named if series.view == view] for view in _TURNS}
    for view, turn in _TURNS.items():
        usual = np.array([np.cos(np.radians(turn)), np.sin(np.radians(turn))])
        candidates[view] = candidates[view] or [
            series
            for series in undecided
            if not parallel(series.middle.normal, axis, 90 - _TILT_TOLERANCE)
            and parallel(trace(series)[0], usual, _TURN_TOLERANCE)
        ]

    # The ventricle's centre is where three planes meet; failing that, it is near the middle of the pictures.
    centre, reach, best = np.zeros(2), float(_OFF_CENTRE_MM), float(_MEETING_MM)
    for planes in product(*(found[-8:] for found in candidates.values())):
        normals, offsets = map(np.array, zip(*map(trace, planes), strict=True))
        point = np.linalg.lstsq(normals, offsets)[0]
        if (miss := np.abs(normals @ point - offsets).sum()) < best:
            centre, reach, best = point, _MEETING_MM, miss

    verdicts = {}
    for view, found in candidates.items():
        through = [series for series in found if abs(trace(series)[0] @ centre - trace(series)[1]) < reach]
        # With nothing to say where the left ventricle is, a plane beside another may as well be the right one's.
        rivals = through if stack or reach == _MEETING_MM else found
        flaws = {s: (s.first.kind.derivation, all(s.method != one.method for one in stack)) for s in rivals}
        originals = [series for series in rivals if flaws[series] == min(flaws.values())]
        for series in (series for series in found if not series.view):
            plane = series.middle
            apart = [abs(plane.normal @ (other.middle.centre - plane.centre)) for other in originals]
            if series not in through:
                verdicts[series] = "uncertain", f"turned like a {view}, but misses the left ventricle's axis"
            elif series not in originals:
                verdicts[series] = (
                    "ignore",
                    f"derived or of another pulse sequence, unlike series {originals[-1].number}",
                )
            elif not all(parallel(plane.normal, other.middle.normal, 15) for other in originals) or (
                rivals is found and max(apart) > _MEETING_MM
            ):
                verdicts[series] = "uncertain", f"one of several different planes that could be the {view}"
            elif series is max(reversed(originals), key=lambda s: len(s.slices[0]) >= 0.8 * s.phases):
                verdicts[series] = view, ""
            else:
                verdicts[series] = "ignore", f"a {view} that was repeated"
    return verdicts
