"""The outlines of a random heart in a 2ch, 3ch or 4ch plane, at a random moment of its beat.

A point is a complex number in millimetres. The mitral valve lies at 0 and the apex along +i. The septum, or in the
2ch the anterior wall, is on the negative real side. A chamber's outline is open: it runs from one hinge of its valve
to the other.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline

# How often each is drawn. A heart may have several.
CONDITIONS = {
    "dilated": 0.15,
    "hypertrophic": 0.16,
    "infarcted": 0.14,
    "large atria": 0.2,
    "large rv": 0.16,
    "small": 0.1,
    "foreshortened": 0.12,
}
_LEVELS = np.sin(np.linspace(0, np.pi / 2, 24))  # from the base to the apex, closer where the wall turns

Random = np.random.Generator


@dataclass
class Section:
    view: str
    phase: float  # 0 at end-diastole, 1 at end-systole
    scale: float
    lv: np.ndarray
    epicardium: np.ndarray
    valves: list[tuple[complex, complex]] = field(default_factory=list)  # the mitral's hinges come first
    chambers: dict[str, np.ndarray] = field(default_factory=dict)  # la, and as the view has them ra, rv and aorta
    veins: list[np.ndarray] = field(default_factory=list)  # and the appendage: open to the atrium, but no part of it


@cache
def _spline(knots: int, points: int) -> np.ndarray:
    return CubicSpline(np.arange(knots), np.eye(knots), bc_type="natural")(np.linspace(0, knots - 1, points))


def curve(knots: np.ndarray | list, points: int = 32) -> np.ndarray:
    """A smooth line through `knots`, which may be points or plain numbers."""
    return _spline(len(knots), points) @ np.asarray(knots)


def _tangents(line: np.ndarray) -> np.ndarray:
    padded = np.concatenate([line[:1], line, line[-1:]])
    along = padded[2:] - padded[:-2]
    return along / (np.abs(along) + 1e-9)


def outward(line: np.ndarray) -> np.ndarray:
    """The unit normals that point away from what `line` encloses."""
    area = np.vdot(line[:-1], line[1:]) + line[-1].conjugate() * line[0]
    return -1j * np.sign(area.imag) * _tangents(line)


def tube(path: list[complex], widths: list[float]) -> np.ndarray:
    """The outline of a vessel along `path`, open at its start."""
    line, half = curve(path, 14), curve(widths, 14) / 2
    along = _tangents(line)
    cap = line[-1] + half[-1] * along[-1] * np.exp(1j * np.array([0.9, 0, -0.9]))
    return np.concatenate([line + 1j * along * half, cap, (line - 1j * along * half)[::-1]])


def jitter(random: Random, count: int) -> np.ndarray:
    return random.standard_normal(count) + 1j * random.standard_normal(count)


def draw_section(view: str, random: Random) -> Section:
    has = {condition for condition, share in CONDITIONS.items() if random.random() < share}
    phase = float(np.clip(random.uniform(-0.2, 1.25), 0, 1))
    scale = random.uniform(0.62, 0.85) if "small" in has else random.uniform(0.9, 1.1)
    if view == "sax":
        return _short_axis(phase, scale, has, random)
    heart = Section(view, phase, scale, *_left_ventricle(view, phase, has, random))
    {"2ch": _two_chambers, "3ch": _three_chambers, "4ch": _four_chambers}[view](heart, has, random)
    return heart


def _short_axis(phase: float, scale: float, has: set[str], random: Random) -> Section:
    """A ring with the RV beside it. Its outlines are closed."""
    between = random.uniform
    radius = (between(28, 40) if "dilated" in has else between(10, 30)) * (1 - between(0.1, 0.45) * phase)
    wall = (between(10, 20) if "hypertrophic" in has else between(4, 10)) * (1 + 0.5 * phase)
    circle = np.exp(2j * np.pi * np.arange(47) / 47)
    lv = radius * (circle + between(0, 0.13) * np.exp(2j * np.pi * random.random()) * circle.conj())
    epicardium = lv + circle * wall * curve([1, *between(0.75, 1.25, 4), 1], 47)
    depth = between(10, 55 if "large rv" in has else 35) * curve([0, *between(0.5, 1.1, 3), 0], 21)
    rv = epicardium[13:34] + depth * np.exp(1j * random.normal(np.pi, 0.35))
    turn = np.exp(2j * np.pi * random.random())
    return Section("sax", phase, scale, lv * turn, epicardium * turn, chambers={"rv": rv * turn})


def _bump(at: float, width: float) -> np.ndarray:
    return np.exp(-(((_LEVELS - at) / width) ** 2))


def _left_ventricle(view: str, phase: float, has: set[str], random: Random) -> tuple[np.ndarray, np.ndarray]:
    """The endocardium and the epicardium."""
    between = random.uniform
    length, radius, wall, vigour = between(76, 106), between(21, 32), between(4, 9.5), between(0.6, 1.15)
    if "dilated" in has:
        length, radius, vigour = between(88, 116), between(30, 41), between(0.15, 0.6)
    thickened = random.choice(["all", "septum", "apex"], p=[0.45, 0.35, 0.2]) if "hypertrophic" in has else None
    if thickened == "all":
        wall, radius = between(11, 18), radius * 0.88
    apex = wall * between(0.35, 0.85) + (thickened == "apex") * between(6, 14)
    if "foreshortened" in has:
        length, apex = length * between(0.72, 0.9), apex + between(1, 5) + phase * between(0, 6)
    length *= 1 - phase * vigour * between(0.13, 0.23)
    squeeze, scar_at = phase * vigour * between(0.24, 0.42), between(0.5, 1.1)
    bluntness, thickening, tilt = between(1.35, 2.4), between(0.6, 1.9), random.normal(0, 0.18)
    apical_scar = "infarcted" in has and scar_at > 0.8
    sides, walls = [], []
    for side in (-1, 1):
        septal = side < 0 and view != "2ch"
        scarred = apical_scar or ("infarcted" in has and random.random() < 0.6)
        scar = np.minimum(1.4 * _bump(min(scar_at, 1), 0.3), 1) * scarred
        moved = squeeze * (1 - scar) * between(0.7, 1.2) * (0.85 + between(0, 0.5) * _LEVELS)
        widest = between(0.15, 0.45)
        beyond = np.clip((_LEVELS - widest) / (1 - widest), 0, 1)
        taper = (1 - beyond ** between(1.7, 3.2)) ** (1 / bluntness)
        width = radius * between(0.85, 1.12) * (1 - moved + 0.12 * scar) * taper
        ring = (between(16, 24) if view == "3ch" else between(13, 21)) * (radius / 26) ** 0.6 * (1 - 0.3 * squeeze)
        width += (ring - width[0]) * np.clip(1 - _LEVELS / widest, 0, 1) ** 2
        width += curve([0, *random.normal(0, 1.1, 5), 0], len(_LEVELS)) * taper
        bulge = _bump(between(0.12, 0.25), between(0.1, 0.2)) * between(0, 7 if view == "3ch" else 3) * septal
        if thickened == "septum" and side < 0:
            bulge = bulge + _bump(between(0.2, 0.55), between(0.2, 0.35)) * between(6, 15)
        if thickened == "apex":
            bulge = bulge + _bump(0.85, 0.22) * between(4, 10) * taper
        bulge = bulge * np.minimum(_LEVELS / 0.1, 1)
        width = np.maximum(width - 0.7 * bulge, 2.5 * taper)
        thickness = wall * between(0.8, 1.2) * curve(between(0.82, 1.18, 5), len(_LEVELS)) * (1 + thickening * moved)
        thickness += (apex * (1 + squeeze) - thickness) * _LEVELS ** between(3, 8)
        thickness = np.minimum(thickness + bulge, 28) * (1 - between(0.3, 0.6) * scar)
        # The septum thins toward the valve; a free wall ends in a shoulder, which is blunter in systole.
        reach = between(0.1, 0.3) if septal and view == "4ch" else between(0.05, 0.2 - 0.08 * phase)
        end = between(2, 4.5)
        thickness = end + (thickness - end) * np.sqrt(1 - np.clip(1 - _LEVELS / reach, 0, 1) ** 2)
        sides.append(side * width + 1j * (length * _LEVELS + tilt * side * width * (1 - _LEVELS)))
        walls.append(np.maximum(thickness, 2.2))
    levels = np.concatenate([_LEVELS, _LEVELS[-2::-1]])
    inner = np.concatenate([sides[0], sides[1][-2::-1]]) + random.normal(0, 5) * levels**2
    normal = outward(inner)
    normal = normal.real + 1j * normal.imag * np.clip(0.4 + 2 * levels, 0, 1)
    outer = inner + normal / np.abs(normal) * np.concatenate([walls[0], walls[1][-2::-1]])
    for _ in range(2):
        outer[2:-2] = (outer[1:-3] + 2 * outer[2:-2] + outer[3:-1]) / 4
    return inner, outer


def _atrium(
    hinges: tuple[complex, complex], up: complex, heart: Section, large: bool, random: Random, medial: int | None = None
) -> np.ndarray:
    """It rises from the `hinges` in the direction `up`, and bulges less on the side of hinge number `medial`."""
    first, second = hinges
    across = (second - first) / abs(second - first)
    length = random.uniform(17, 45) + heart.phase * random.uniform(10, 22)
    bulges = random.uniform(-2, 10, 2) + heart.phase * random.uniform(0, 7, 2)
    if large:
        length, bulges = random.uniform(50, 76) + 8 * heart.phase, bulges + random.uniform(3, 12, 2)
    if medial is not None:
        bulges[medial] = random.uniform(2, 10)
    sides = []
    for hinge, out, bulge in zip(hinges, (-across, across), bulges, strict=True):
        corner = bulge * random.uniform(0.2, 0.9) - abs(second - first) * random.uniform(0.08, 0.26)
        heights = length * np.array([0.2, 0.55, random.uniform(0.8, 0.93)])
        sides.append(hinge + out * np.array([bulge * random.uniform(0.4, 0.9), bulge, corner]) + up * heights)
    knots = np.array([*sides[0], (first + second) / 2 + up * length, *sides[1][::-1]])
    knots += jitter(random, 7) * length * 0.045 * np.array([0.4, 0.8, 1, 1, 1, 0.8, 0.4])
    return curve([first, *knots, second], 40)


def _vein(atrium: np.ndarray, at: float, random: Random, toward: complex = 0, widest: float = 16) -> np.ndarray:
    """It leaves at the share `at` of the atrium's outline, and bends `toward` a direction."""
    mouth = atrium[int(at * len(atrium))]
    out = (mouth - atrium.mean()) / abs(mouth - atrium.mean()) * np.exp(1j * random.normal(0, 0.25))
    onward = (out + toward) / abs(out + toward) * np.exp(1j * random.normal(0, 0.3))
    length, width = random.uniform(6, 30), random.uniform(7, widest)
    path = [mouth - 7 * out, mouth + 0.35 * length * out, mouth + 0.35 * length * out + 0.65 * length * onward]
    return tube(path, [1.4 * width, width, width * random.uniform(0.4, 1.1)])


def _two_chambers(heart: Section, has: set[str], random: Random) -> None:
    heart.valves.append((heart.lv[0], heart.lv[-1]))
    up = -1j * np.exp(1j * random.normal(-0.15, 0.3))
    atrium = _atrium(heart.valves[0], up, heart, "large atria" in has, random)
    if random.random() < 0.35:  # flattened against the spine, it leans toward the anterior wall
        height = np.maximum(-atrium.imag - 5, 0)
        atrium -= height * random.uniform(0.1, 0.5) + (atrium - atrium.mean()).real * np.minimum(height / 100, 0.3)
    heart.chambers["la"] = atrium
    if random.random() < 0.75:  # the appendage curls over the groove, toward the apex
        mouth = atrium[random.integers(6, 12)]
        tip = heart.epicardium[random.integers(1, 5)] - random.uniform(8, 22) - 1j * random.uniform(0, 16)
        bend = min(mouth.real, tip.real + 6) - random.uniform(2, 10) + 1j * (0.7 * mouth.imag + 0.3 * tip.imag)
        width = random.uniform(7, 22) + 4 * heart.phase
        heart.veins.append(tube([mouth + 7, bend, tip], [1.2 * width, width, width * random.uniform(0.3, 0.9)]))
    heart.veins += [
        _vein(atrium, random.uniform(*at), random) for at in ((0.28, 0.42), (0.45, 0.7)) if random.random() < 0.4
    ]


def _three_chambers(heart: Section, has: set[str], random: Random) -> None:
    between = random.uniform
    septal, posterior = heart.lv[0], heart.lv[-1]
    shared = septal + (posterior - septal) * between(0.36, 0.48) - 1j * between(3, 14)
    heart.valves += [(shared, posterior), (septal, shared)]
    root, width = (septal + shared) / 2, abs(shared - septal)
    up = -1j * (shared - septal) / width
    onward, length = up * np.exp(1j * random.normal(-0.1, 0.2)), between(28, 80)
    path = [root + up * length * share + (onward - up) * length * share**2 for share in (0, 1 / 3, 2 / 3, 1)]
    aorta = tube(path, [width, *(width * between(1.1, 1.6) * between(0.9, 1.1, 3))])
    sinus = np.exp(-(((np.abs(aorta - root) - width / 2 - 7) / 5) ** 2)) * between(1, 4.5)
    heart.chambers["aorta"] = aorta + outward(aorta) * sinus
    rise = onward * np.exp(1j * between(0, 0.6))
    atrium = _atrium(heart.valves[0], rise, heart, "large atria" in has, random, medial=0)
    heart.chambers["la"] = atrium
    heart.veins += [_vein(atrium, between(0.45, 0.75), random)] if random.random() < 0.45 else []
    depth = between(14, 32) * (1.5 if "large rv" in has else 1) * (1 - heart.phase * between(0.15, 0.5))
    tip = random.integers(5, 15)
    septum, top = heart.epicardium, septal + up * between(6, 30) - 1j * up * between(3, 9)
    free = [top, top - 1j * up * depth * between(0.5, 0.9) - 3 * up, septum[1] - depth]
    free += [septum[tip // 2 + 1] - depth * between(0.45, 0.8), septum[tip]]
    heart.chambers["rv"] = np.concatenate([curve(free), heart.lv[tip:0:-1], [septal]])


def _four_chambers(heart: Section, has: set[str], random: Random) -> None:
    between, septum = random.uniform, heart.epicardium
    large = "large rv" in has
    ring = between(38, 56) if large else between(25, 42)
    inner = septum[0] + (septum[2] - septum[0]) * between(0.1, 0.8)
    outer = inner - ring * (1 - 0.15 * heart.phase) * np.exp(-1j * (random.normal(0.05, 0.2) + 0.2 * heart.phase))
    heart.valves += [(heart.lv[0], heart.lv[-1]), (outer, inner)]
    tip = random.integers(16, 23) if large else random.integers(12, 21) - int(heart.phase * between(0, 4))
    apex = septum[tip]
    out = 1j * (apex - outer) / abs(apex - outer)
    belly = (between(12, 24) if large else between(6, 21)) * (1 - heart.phase * between(0.1, 0.75))
    free = outer + (apex - outer) * np.array([0.14, 0.42, 0.7, 0.92]) + jitter(random, 4) * 1.2
    free += out * belly * np.array([between(0.5, 1.05), 1, between(0.65, 1.05), between(0.3, 0.75)])
    heart.chambers["rv"] = np.concatenate([curve([outer, *free, apex]), heart.lv[tip:2:-1], [inner]])
    up = -1j * np.exp(1j * random.normal(-0.1, 0.22))
    left = _atrium(
        heart.valves[0], up * np.exp(1j * between(-0.35, 0.1)), heart, "large atria" in has, random, medial=0
    )
    wide = random.random() < 0.6 and (large or "large atria" in has)
    right = _atrium(heart.valves[1], up * np.exp(1j * random.normal(0, 0.1)), heart, wide, random, medial=1)
    heart.chambers |= {"la": left, "ra": right}
    for at, toward, share in (((0.3, 0.45), -0.6, 0.75), ((0.55, 0.75), 0.5, 0.65), ((0.78, 0.86), 0.8j, 0.15)):
        if random.random() < share:
            heart.veins.append(_vein(left, between(*at), random, toward, widest=18))
