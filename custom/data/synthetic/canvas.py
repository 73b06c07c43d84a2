"""A picture of a drawn heart in the making, and what a scanner makes of it.

Greys are relative to blood. Fat is painted negative: where it meets water the two cancel, and leave the dark line
that these sequences show.
"""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from custom.data.synthetic.sections import Random, Section, curve, jitter
from custom.heart.structures import STRUCTURES


class Canvas:
    """Tissues painted over each other, and the `shade` of what floats in the blood."""

    def __init__(self, size: tuple[int, int], heart: Section, random: Random) -> None:
        self.size = size
        self.tissues, self.shade = (Image.new("L", size[::-1]) for _ in range(2))
        self._tissues, self._shade = ImageDraw.Draw(self.tissues), ImageDraw.Draw(self.shade)
        self.muscle, self.lung = random.uniform(0.07, 0.4), random.uniform(0.01, 0.12)
        self.fat = random.uniform(0.55, 1.6) * (-1 if random.random() < 0.8 else 1)
        self.palette: list[tuple[float, int, float, bool]] = [(self.lung, 0, 0.4, False)]
        astray = random.random() < 0.12
        angle = random.uniform(-np.pi, np.pi) if astray else random.normal(0, 0.17)
        self._turn, self._mirrored = heart.scale * np.exp(1j * angle), random.random() < 0.5
        whole = np.concatenate([heart.epicardium, *(heart.chambers.get(name, []) for name in STRUCTURES)])
        self._middle = complex(whole.real.min() + whole.real.max(), whole.imag.min() + whole.imag.max()) / 2
        self._centre = complex(*size) / 2 + jitter(random, 1)[0] * (22 if astray else 7)
        self._waves, self._sway = jitter(random, 4) / 28, jitter(random, 4) * 1.1
        self._phases = random.uniform(0, 2 * np.pi, 4)

    def place(self, points: np.ndarray) -> np.ndarray:
        """Where points of the heart lie in the picture, which is turned, mirrored and gently warped."""
        points = points + np.sin((points[:, None] * self._waves).real + self._phases) @ self._sway - self._middle
        return self._centre + self._turn * (-points.conj() if self._mirrored else points)

    def _pixels(self, points: np.ndarray) -> list[float]:
        return (1j * self.place(points).conj()).view(float).tolist()

    def fill(self, outline: np.ndarray, grey: float, label: str = "", grain: float = 0.12, blood: bool = False) -> None:
        self._tissues.polygon(self._pixels(outline), len(self.palette))
        self.palette.append((grey, STRUCTURES.get(label, 0), grain, blood))

    def darken(self, line: np.ndarray, share: float, width: float | None = None) -> None:
        """Bring the blood along `line`, or without a `width` inside it, this `share` of the way to muscle's grey."""
        if width is None:
            self._shade.polygon(self._pixels(line), int(255 * share))
        else:
            self._shade.line(self._pixels(line), int(255 * share), round(width))

    def noise(self, millimetres: float, random: Random) -> np.ndarray:
        """Smooth noise of about unit spread, with features of that size."""
        rows, columns = (_smoothing(int(length / millimetres) + 2, length) for length in self.size)
        return rows @ random.standard_normal((rows.shape[1], columns.shape[1]), np.float32) @ columns.T


@cache
def _smoothing(knots: int, length: int) -> np.ndarray:
    return _negligible_to_zero(curve(np.eye(knots), length))


@cache
def _blurring(length: int, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(length)[:, None] - np.arange(length)) / sigma) ** 2)
    return _negligible_to_zero(weights / weights.sum(1, keepdims=True))


def _negligible_to_zero(weights: np.ndarray) -> np.ndarray:
    return np.where(np.abs(weights) > 1e-5, weights, 0).astype(np.float32)  # processors are slow at tiny numbers


def _blur(picture: np.ndarray, sigma: float) -> np.ndarray:
    rows, columns = (_blurring(length, round(sigma, 1)) for length in picture.shape)
    return rows @ picture @ columns.T


def scan(canvas: Canvas, heart: Section, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """What a scanner makes of the canvas: uneven blood, artefacts, blur and noise."""
    between, tissues = random.uniform, np.asarray(canvas.tissues).astype(np.intp)
    grey, labels, grain, blood = np.array(canvas.palette, np.float32).T.take(tissues, axis=1)
    fine, coarse = canvas.noise(between(2.5, 5), random), canvas.noise(between(8, 18), random)
    flow = between(0.02, 0.22) * canvas.noise(between(25, 60), random) + between(0, 0.1) * coarse
    flow += between(0, 0.07) * fine * (1 + coarse)
    apex, base = canvas.place(np.array([90j, 0]))
    along = _ramp(canvas.size, (apex - base) / abs(apex - base) ** 2, base)
    flow -= between(-0.1, 0.5) * along.clip(-0.5, 1)  # slow blood near the apex is darker
    shade = _blur(np.asarray(canvas.shade, np.float32) / 255, between(0.5, 1.5)) * (1 + 0.15 * fine)
    flowing = np.maximum(grey * np.exp(flow), 1.4 * canvas.muscle)
    flowing += (canvas.muscle - flowing) * shade.clip(0, 1)
    picture = np.where(blood, flowing, grey * (1 + 0.7 * grain * (fine + coarse)))
    picture = np.abs(_blur(picture, between(0.5, 1.5)))
    if random.random() < 0.2:  # a dark band of an uneven field, or the hole that a wire leaves
        distance = _ramp(canvas.size, np.exp(2j * np.pi * random.random()), base + jitter(random, 1)[0] * 50)
        distance += 12 * canvas.noise(70, random)
        picture *= 1 - between(0.3, 0.9) / (1 + (distance / between(2, 6)) ** 4)
    if random.random() < 0.25:  # fast blood breaks up, mostly above the valves
        swirl = canvas.place(random.choice(heart.chambers[random.choice(list(heart.chambers))], 4).mean(keepdims=True))
        away = np.hypot(_ramp(canvas.size, 1, swirl[0]), _ramp(canvas.size, 1j, swirl[0])) / between(8, 24)
        picture *= np.exp(between(0.15, 0.5) * canvas.noise(between(3, 9), random) / (1 + away**4))
    if random.random() < 0.25:  # ghosts of flowing blood, in a strip along the phase-encoding direction
        across = _ramp(canvas.size, np.exp(2j * np.pi * random.random()), base + jitter(random, 1)[0] * 25)
        ripple = np.sin(across * between(0.5, 1.2) + coarse) + canvas.noise(6, random)
        picture += between(0.03, 0.14) * ripple / (1 + (across / between(6, 20)) ** 4)
    picture *= np.exp(between(0, 0.3) * canvas.noise(110, random))
    picture = np.abs(picture + between(0.005, 0.05) * canvas.noise(1.8, random))
    return picture.astype(np.float32), labels.astype(np.uint8)


def _ramp(size: tuple[int, int], direction: complex, origin: complex) -> np.ndarray:
    """How far each pixel lies from `origin` along `direction`, times that vector's length."""
    rows, columns = (np.arange(length, dtype=np.float32) for length in size)
    return (rows[:, None] - float(origin.real)) * float(direction.real) + (columns - float(origin.imag)) * float(
        direction.imag
    )
