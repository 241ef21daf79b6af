import numpy as np
import pytest
import torch
from helpers import scripts
from hypothesis import given
from hypothesis import strategies as st

both = scripts("c51", "c51_atari")


def project_one(script, probs, reward, discount, atoms):
    batch = (torch.tensor(np.array([value]), dtype=torch.float32) for value in (probs, reward, discount))
    return script.project(*batch, atoms)[0].numpy()


@both
@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(0, 1, [0.2, 0.3, 0.5]), (0, 0.5, [0.1, 0.65, 0.25]), (5, 1, [0, 0, 1]), (0.25, 0, [0, 0.75, 0.25])],
)
def test_cases_worked_by_hand(script, reward, discount, expected):
    projected = project_one(script, [0.2, 0.3, 0.5], reward, discount, torch.linspace(-1, 1, 3))
    assert projected == pytest.approx(expected)


@both
def test_rounding_never_indexes_past_the_last_atom(script):
    projected = project_one(script, [1 / 31] * 31, 1000, 0.99, torch.linspace(0, 500, 31))
    assert projected == pytest.approx([0] * 30 + [1], abs=1e-6)


@both
@given(
    weights=st.lists(st.integers(0, 100), min_size=2, max_size=60).filter(any),
    reward=st.floats(-150, 150),
    discount=st.sampled_from([0, 1]) | st.floats(0, 1),
    v_min=st.integers(-100, 20),
    width=st.integers(5, 300),
)
def test_equals_a_plain_loop_and_keeps_mass_and_mean(script, weights, reward, discount, v_min, width):
    probs, atoms = np.divide(weights, sum(weights)), np.linspace(v_min, v_min + width, len(weights))
    landed = np.clip(reward + discount * atoms, atoms[0], atoms[-1])
    expected = np.zeros(len(atoms))
    for i, atom in enumerate(atoms):
        for point, prob in zip(landed, probs, strict=True):
            expected[i] += prob * max(0, 1 - abs(point - atom) / (atoms[1] - atoms[0]))
    projected = project_one(script, probs, reward, discount, torch.tensor(atoms, dtype=torch.float32))
    assert projected == pytest.approx(expected, abs=3e-4)
    assert projected.sum() == pytest.approx(1, abs=1e-5) and projected.min() >= 0
    assert projected @ atoms == pytest.approx(probs @ landed, abs=1e-3)
