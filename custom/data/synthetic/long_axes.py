"""Drawn long-axis pictures with their labels, varied enough to teach a network real bright-blood cines."""

import numpy as np
from scipy.spatial import ConvexHull

from custom.data.synthetic.canvas import Canvas, scan
from custom.data.synthetic.sections import Random, Section, curve, draw_section, jitter, outward, tube

_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24)


def draw_long_axis(view: str, size: tuple[int, int], random: Random) -> tuple[np.ndarray, np.ndarray]:
    """A float32 picture and its uint8 labels, both of `size` pixels of 1 mm.

    Most hearts lie near the middle with the apex along the second axis, as the outliner turns them. The others lie
    in any way, so that a heart can be found first. The `view` may be "sax", so that a network learns to close the
    ring of a short-axis slice, which gives that slice away when it is misnamed.
    """
    heart = draw_section(view, random)
    canvas = Canvas(size, heart, random)
    rim = _pericardium(heart)
    _paint_chest(canvas, heart, rim, random)
    if view == "sax":
        _paint_short_axis(canvas, heart, rim, random)
    else:
        _paint_neighbours(canvas, heart, rim, random)
        _paint_heart(canvas, heart, random)
        _shade_ventricles(canvas, heart, random)
        _shade_valves(canvas, heart, random)
    return scan(canvas, heart, random)


def _blob(centre: complex, radius: float, random: Random, rough: float = 0.1, long: float = 1.3) -> np.ndarray:
    knots = 1 + rough * random.standard_normal(7)
    shape = _CIRCLE * curve([*knots, knots[0]], 25)[:-1]
    stretch = random.uniform(1, long)
    return centre + radius * (shape.real * stretch + 1j * shape.imag / stretch) * np.exp(1j * random.uniform(0, np.pi))


def _grown(line: np.ndarray, thinnest: float, thickest: float, random: Random) -> np.ndarray:
    """`line` moved outward by a distance that varies along it. A negative one counts as none."""
    return line + outward(line) * np.maximum(curve(random.uniform(thinnest, thickest, 9), len(line)), 0)


def _pericardium(heart: Section) -> np.ndarray:
    """Evenly spaced points around the ventricles and the grooves at their base."""
    atria = [heart.chambers[name][[2, 5, -6, -3]] for name in ("la", "ra") if name in heart.chambers]
    points = np.concatenate([heart.epicardium, heart.chambers.get("rv", []), *atria])
    hull = points[ConvexHull(points.view(float).reshape(-1, 2)).vertices]
    hull = np.append(hull, hull[0])
    return np.interp(np.linspace(0, 1, 48), (way := np.cumsum(np.abs(np.diff(hull, prepend=hull[0])))) / way[-1], hull)


def _beside(rim: np.ndarray, direction: complex) -> complex:
    """The point of the heart that lies furthest in this direction."""
    return rim[(rim * direction.conjugate()).real.argmax()]


def _any_grey(canvas: Canvas, random: Random) -> float:
    greys = [canvas.lung, canvas.muscle * random.uniform(0.6, 1.5), canvas.fat, random.uniform(0.2, 1.3)]
    return greys[random.integers(4)] * random.uniform(0.7, 1.1)


def _paint_chest(canvas: Canvas, heart: Section, rim: np.ndarray, random: Random) -> None:
    """The lungs' vessels, the belly, the spine and the chest wall."""
    between = random.uniform
    for start in jitter(random, int(random.integers(4, 22))) * 60:
        vessel = tube([start, start + jitter(random, 1)[0] * 6], [between(1, 7), between(0.5, 3)])
        canvas.fill(vessel, between(0.15, 1))
    for start in jitter(random, int(random.integers(0, 7))) * 55 - 30j:
        canvas.fill(_blob(start, between(6, 26), random, 0.25, 2), _any_grey(canvas, random), grain=between(0.1, 0.4))
    # The liver lies under the 2ch's inferior wall, and beside the right heart in a 4ch.
    below, share = {"2ch": (0.25, 0.95), "3ch": (0.6, 0.5), "4ch": (2.9, 0.6), "sax": (2, 0.9)}[heart.view]
    if random.random() < share:
        down, radius = np.exp(1j * random.normal(below, 0.3)), between(45, 110)
        centre = _beside(rim, down) + down * (radius - between(0, 16))
        canvas.fill(_blob(centre, radius, random, 0.04, 1.1), canvas.muscle * between(0.5, 1.6), grain=0.2)
        for organ in centre - down * radius * 0.45 + jitter(random, int(random.integers(0, 8))) * radius * 0.3:
            canvas.fill(
                _blob(organ, between(3, 24), random, 0.2, 1.8), _any_grey(canvas, random), grain=between(0.1, 0.5)
            )
    front = np.exp(1j * random.normal(2.3 if heart.view != "4ch" else 2.0, 0.35))
    if random.random() < 0.7:  # the fat beside the apex
        pad = heart.epicardium[random.integers(14, 33)]
        canvas.fill(_blob(pad, between(12, 30), random, 0.2, 1.6), canvas.fat * between(0.6, 1.1))
    back = -front * np.exp(1j * random.normal(0, 0.4))
    for direction, gap in ((front, between(0, 12)), (back, between(35, 80))):
        radius = between(75, 220)
        centre = _beside(rim, direction) + direction * (gap - radius)
        arc = direction * np.exp(1j * np.linspace(-1.5, 1.5, 20))
        for layer in range(random.integers(3, 7)):
            grey = canvas.fat if layer % 2 else canvas.muscle * between(0.4, 1.3)
            inner = centre + arc * (radius + curve(random.normal(0, 2, 9), 20))
            canvas.fill(np.append(inner, centre + arc[::-4] * 500), grey * between(0.6, 1.1), grain=between(0.05, 0.3))
            for rib in random.choice(inner[5:15], 3) if layer == 1 else ():
                canvas.fill(_blob(rib, between(3, 8), random, 0.1, 1.6), _any_grey(canvas, random))
            radius += between(2, 16)
        canvas.fill(np.append(centre + arc * radius, centre + arc[::-4] * 600), 0.01)


def _paint_neighbours(canvas: Canvas, heart: Section, rim: np.ndarray, random: Random) -> None:
    """The fat and the sac around the heart, and the great vessels behind the atrium."""
    between, atrium = random.uniform, heart.chambers["la"]
    for name in ("la", "ra", "aorta"):
        if name in heart.chambers and random.random() < 0.65:
            grey = canvas.fat * between(0.4, 1) if random.random() < 0.6 else canvas.muscle
            canvas.fill(_grown(heart.chambers[name], -6, 11, random), grey, grain=0.35)
    fat = _grown(rim, -5, between(2, 12), random)
    sac = _grown(fat, 0.5, 2.5, random)
    if random.random() < 0.4:
        canvas.fill(_grown(sac, -5, 9, random), canvas.fat * between(0.6, 1.1))
    canvas.fill(sac, canvas.muscle * between(0.3, 1))
    if random.random() < 0.2:  # an effusion
        canvas.fill(_grown(fat, -6, between(4, 14), random), between(0.9, 1.6), grain=0.05)
    canvas.fill(
        fat, canvas.fat * between(0.5, 1.1) if random.random() < 0.8 else canvas.muscle, grain=between(0.03, 0.25)
    )
    places = {"2ch": (10, 18), "3ch": (14, 32), "4ch": (20, 33)}[heart.view]
    for index in [random.integers(*places), *random.integers(6, 34, random.integers(0, 3))]:
        out = (atrium[index] - atrium.mean()) / abs(atrium[index] - atrium.mean())
        centre = atrium[index] + out * between(2, 9)
        for _ in range(random.integers(1, 3)):  # as the pulmonary artery and the arch lie one above the other
            radius = between(5, 16)
            vessel = _blob(centre + out * radius, radius, random, 0.05, 1.4)
            canvas.fill(_grown(vessel, 1, 3, random), canvas.muscle * between(0.4, 1.2))
            canvas.fill(vessel, between(0.7, 1.3), blood=True)
            centre, out = centre + out * (2 * radius + 3), out * np.exp(1j * random.normal(0, 0.5))


def _paint_heart(canvas: Canvas, heart: Section, random: Random) -> None:
    between, chambers, muscle = random.uniform, heart.chambers, canvas.muscle
    right = between(0.7, 1.2)
    # Mostly nothing but the leaflets marks a valve.
    step = {name: between(0.85, 1.2) if random.random() < 0.25 else 1 for name in ("la", "ra", "aorta")}
    for vein in heart.veins:
        canvas.fill(_grown(vein, 0.5, 2.5, random), muscle)
    if heart.view == "4ch" and random.random() < 0.25:  # no fat lies between the RV and the liver
        canvas.fill(_grown(chambers["rv"][3:34], 8, 22, random), muscle * between(0.7, 1.5), grain=0.2)
    if "rv" in chambers:
        thickest = between(4, 8) if random.random() < 0.12 else between(1.5, 3.5)
        canvas.fill(_grown(chambers["rv"], 0.5, thickest + 2 * heart.phase, random), muscle * between(0.6, 1.4))
    for name in random.permutation([name for name in ("la", "ra") if name in chambers]):
        canvas.fill(_grown(chambers[name], 0.3, 3.2, random), muscle * between(0.6, 1.6))
        for vein in heart.veins if name == "la" else ():
            canvas.fill(vein, step["la"] * (between(0.6, 1) if random.random() < 0.25 else 1), blood=True)
        canvas.fill(chambers[name], step[name] * (right if name == "ra" else 1), name, blood=True)
    if "rv" in chambers:
        canvas.fill(chambers["rv"], right * (between(0.6, 1) if random.random() < 0.25 else 1), "rv", blood=True)
    grooves = [(heart.epicardium[-1], 1)]
    grooves += {"2ch": [(heart.epicardium[0], -1)], "3ch": [], "4ch": [(heart.valves[-1][0], -1)]}[heart.view]
    for hinge, side in grooves:  # the groove between atrium and ventricle, with fat and a coronary vessel
        radius = between(2.5, 7)
        centre = hinge + side * (radius + between(-1, 2)) - 1j * between(0, 5)
        if random.random() < 0.7:
            canvas.fill(_blob(centre, radius + 1, random), muscle * between(0.5, 1.2))
            canvas.fill(_blob(centre + side, radius, random, 0.2), canvas.fat * between(0.3, 1), grain=0.4)
        if random.random() < 0.6:
            canvas.fill(_blob(centre + side * 2, radius * 0.7 + 1, random), muscle)
            canvas.fill(_blob(centre + side * 2, radius * 0.7, random), between(0.6, 1.1), blood=True)
    if "aorta" in chambers:
        canvas.fill(_grown(chambers["aorta"], 1, 3.2, random), muscle * between(0.6, 1.6))
    # The wall's polygon holds no more than the wall, since both are open toward the valves.
    canvas.fill(np.append(heart.epicardium, heart.lv[::-1]), muscle, "myocardium", grain=between(0.03, 0.18))
    if "aorta" in chambers:
        canvas.fill(chambers["aorta"], step["aorta"], blood=True)
    canvas.fill(np.append(heart.lv, heart.valves[0][0]), 1, "lv", blood=True)


def _paint_short_axis(canvas: Canvas, heart: Section, rim: np.ndarray, random: Random) -> None:
    between = random.uniform
    canvas.fill(_grown(rim, -4, 10, random), canvas.fat * between(0.5, 1.1), grain=0.25)
    canvas.fill(_grown(heart.chambers["rv"], 1, 4, random), canvas.muscle)
    canvas.fill(heart.chambers["rv"], between(0.7, 1.15), "rv", blood=True)
    canvas.fill(heart.epicardium, canvas.muscle, "myocardium")
    canvas.fill(heart.lv, 1, "lv", blood=True)
    for outline in (heart.lv, heart.chambers["rv"]):
        for place in random.choice(outline, random.integers(0, 6)):
            canvas.darken(
                _blob(place + (outline.mean() - place) * between(0, 0.4), between(1, 5), random), between(0.4, 1)
            )


def _line_with_trabeculae(canvas: Canvas, wall: np.ndarray, depth: float, phase: float, random: Random) -> None:
    """The blood darkens toward the `wall` over up to `depth` mm, the more so as systole packs the trabeculae."""
    between, inward = random.uniform, -outward(wall)
    reach = depth * np.maximum(curve([0, *between(0.1, 1.1, 6), 0], len(wall)), 0)
    lacy = depth > 8 and random.random() < 0.45  # then blood lies bright behind them
    darkest = between(0.3, 0.8) + between(0.2, 0.5) * phase
    darkest *= between(0.2, 0.8) if lacy else 1 + 0.03 * depth
    for level in (1, 0.75, 0.5, 0.25):
        layer = wall + inward * reach * level * curve(between(0.7, 1.3, 12), len(wall))
        canvas.darken(np.append(wall - inward, layer[::-1]), min(darkest, 0.95) * (1.2 - level) ** between(0.4, 1))
    for start in random.integers(len(wall) - 4, size=random.integers(2, 9) * lacy):
        band = (wall + inward * reach * between(0.4, 1))[start : start + random.integers(2, 8)]
        canvas.darken(band + jitter(random, len(band)) * 1.6, between(0.45, 0.95), between(2, 5.5))
    for index in random.integers(len(wall), size=int(between(0.3, 1) * (6 + 1.6 * depth))):
        start = wall[index] + inward[index] * between(0, 1.1) * reach[index]
        way = (inward[index] * between(0, 1) - 1j * between(-0.5, 1)) * between(2, 14)
        canvas.darken(np.array([start, start + way]), between(0.35, 0.95), between(1, 3.5 + 0.1 * depth))
    for index in random.integers(len(wall), size=random.integers(0, 3 + int(depth / 2))):  # blood in the clefts
        start = wall[index] + inward[index] * between(1.5, 3)
        end = start + inward[index] * between(0, 0.6) * depth - 1j * between(-3, 9)
        canvas.darken(np.array([start, end]), between(0.1, 0.4) + 0.3 * phase, between(1.5, 3))


def _shade_ventricles(canvas: Canvas, heart: Section, random: Random) -> None:
    """Trabeculae and papillary muscles. They count as cavity, also where systole presses them against the wall."""
    between = random.uniform
    depth = between(2, 9) + between(2, 8) * heart.phase
    _line_with_trabeculae(canvas, heart.lv[4 if heart.view == "2ch" else 15 : 45], depth, heart.phase, random)
    if heart.view == "4ch":
        _line_with_trabeculae(canvas, heart.chambers["rv"][1:32], between(4, 24), heart.phase, random)
        if random.random() < 0.35:  # a plane near the diaphragm grazes the free wall, which then fades out
            wall = heart.chambers["rv"][2:32]
            rim = wall - outward(wall) * curve([0, *between(2, 7, 4), 0], len(wall))
            canvas.darken(np.append(wall, rim[::-1]), between(0.75, 0.97))
    for vein in heart.veins[:1] if heart.view == "2ch" else ():  # the appendage is ribbed
        for start in random.choice(vein[3:-3], random.integers(0, 9)):
            canvas.darken(
                np.array([start, start + (vein[14] - start) * 0.4 + jitter(random, 1)[0] * 4]), between(0.3, 0.9), 2.4
            )
    for first, last in ((5, 19), (28, 42))[heart.view != "2ch" :]:  # packed tight, they look like wall
        wall = heart.lv[first:last]
        mound = curve([0, *between(0, 1, 3), 0], last - first).clip(0) * between(0, 6) * heart.phase
        canvas.darken(np.append(wall, (wall - outward(heart.lv)[first:last] * mound)[::-1]), between(0.8, 1))
    for side, share in ((slice(8, 15), 0.55 if heart.view == "2ch" else 0.1), (slice(32, 39), 0.7)):
        if random.random() < share:
            foot = random.choice(heart.lv[side])
            inward = -np.sign((foot - heart.lv.mean()).real)
            foot += inward * between(0, 6)
            head, width = foot + inward * between(0, 9) - 1j * between(10, 32), between(3, 9) + 3 * heart.phase
            canvas.darken(tube([foot, head], [width, width * between(0.3, 0.9)]), between(0.45, 1))
            canvas.darken(np.array([head, sum(heart.valves[0]) / 2 + 12j]), between(0, 0.35), 1)
    if "ra" in heart.chambers and random.random() < 0.4:  # the crista terminalis
        canvas.darken(_blob(random.choice(heart.chambers["ra"][8:20]), between(2, 5), random), between(0.4, 1))


def _shade_valves(canvas: Canvas, heart: Section, random: Random) -> None:
    between = random.uniform
    shut = random.random() < 0.4 + 0.3 * heart.phase
    for number, (first, second) in enumerate(heart.valves):
        aortic = number == 1 and heart.view == "3ch"
        down, share = 1j * (second - first), between(0, 0.95) * (0.7 if number else 1)
        meeting = first + (second - first) * between(0.35, 0.7) + down * between(-0.03, 0.28) * (0.5 if aortic else 1)
        for hinge in (first, second):
            if shut != aortic or (aortic and heart.phase < 0.1):
                tip = meeting
            else:
                tip = hinge + (meeting - hinge) * between(0, 0.6) + down * between(0.25, 0.6) * (-1 if aortic else 1)
            middle = (hinge + tip) / 2 - down * between(-0.03, 0.1)
            canvas.darken(curve([hinge, middle, tip], 6), share * between(0.5, 1), between(1, 2.1))
        if random.random() < 0.15:  # a jet
            end = meeting + down * between(0.4, 1.1) * random.choice([-1, 1]) * np.exp(1j * random.normal(0, 0.3))
            canvas.darken(tube([meeting, end], [2, between(3, 10)]), between(0.15, 0.7))
