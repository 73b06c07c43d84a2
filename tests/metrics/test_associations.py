import numpy as np
import pandas as pd
import pytest

from custom.metrics.associations import Search, members

PATIENTS = np.arange(200)
LABELS = PATIENTS // 100
NOISE, X, Y, Z = np.random.default_rng(0).normal(size=(4, 200))


def found(outputs, patients=PATIENTS, **columns):
    search = Search(pd.DataFrame(columns), patients)
    return {grouping.names for grouping in search.choose(search.names, outputs[:, None], given=members(LABELS))}


@pytest.mark.parametrize("effect", [X / 2, X**2 / 2, np.sin(5 * X) * 2])
def test_a_trend_a_u_shape_and_a_wave_are_found(effect):
    assert found(NOISE + effect, x=X, y=Y, z=Z) == {("x",)}


def test_two_columns_that_act_only_together_are_found():
    assert found(NOISE + 1.5 * (X * Z > 0), x=X, y=Y, z=Z) == {("x", "z")}


def test_what_the_class_explains_does_not_count():
    assert not found(NOISE + 3 * LABELS, x=X + 3 * LABELS, y=LABELS)


def test_repeated_scans_raise_no_false_alarms():
    pairs = np.random.default_rng(1).normal(size=(20, 2, 40))[..., PATIENTS // 5]
    assert np.mean([bool(found(outputs, PATIENTS // 5, x=x)) for outputs, x in pairs]) <= 0.2
