import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ATARI, FULL_ATARI, VECTOR, make_network, scripts
from hypothesis import given
from hypothesis import strategies as st

import c51
import ddqn
import dqn
import dueling_dqn
import iqn
import qrdqn

quantile_scripts = scripts("qrdqn", "iqn", "fqf", "qrdqn_atari", "iqn_atari")


def constant_network(script, args, outputs):
    """A network that gives these outputs, whatever it sees."""
    network = make_network(script, args)
    network.head.weight.data.zero_()
    network.head.bias.data = torch.tensor(outputs, dtype=torch.float32).flatten()
    network.dueling = args.noisy = False  # Rainbow's
    return network


def one_transition(script, reward=1.0, discount=0.5, device="cpu", mask=(True, True)):
    obs = torch.zeros((1, 4, 84, 84), dtype=torch.uint8) if script.__name__ in ATARI else torch.zeros(1, 4)
    columns = obs, torch.tensor([0]), torch.tensor([reward]), torch.tensor([discount]), obs
    masks = [] if script.__name__ in ATARI else [torch.tensor([mask])]
    return script.Batch(*(column.to(device) for column in (*columns, *masks)))


@quantile_scripts
@pytest.mark.parametrize(("kappa", "expected"), [(1, 0.90625), (2, 0.640625), (0, 1.25)])
def test_quantile_loss_worked_by_hand(script, kappa, expected):
    quantiles = torch.tensor([[0.0, 1.0]], requires_grad=True)
    loss = script.quantile_loss(quantiles, torch.tensor([[0.5, 3]]), torch.tensor([[0.25, 0.75]]), kappa)
    assert loss.item() == pytest.approx(expected)
    if kappa == 1:
        assert torch.autograd.grad(loss, quantiles)[0].tolist() == [[-0.1875, -0.3125]]


@quantile_scripts
@given(st.tuples(*[st.integers(1, 5)] * 3), st.sampled_from([0, 0.1, 1, 3]), st.integers(0, 999))
def test_quantile_loss_and_its_gradient_equal_a_plain_loop(script, sizes, kappa, seed):
    (b, n, m), rng = sizes, np.random.default_rng(seed)
    quantiles, targets, taus = map(
        torch.tensor, (rng.normal(0, 2, (b, n)), rng.normal(0, 2, (b, m)), rng.random((b, n)))
    )
    quantiles.requires_grad_()
    expected = 0
    for row, i, j in np.ndindex(b, n, m):
        u = targets[row, j] - quantiles[row, i]
        distance = u**2 / 2 / kappa if abs(u) < kappa else abs(u) - kappa / 2
        expected += abs(taus[row, i] - float(u < 0)) * distance / (b * m)
    loss = script.quantile_loss(quantiles, targets, taus, kappa)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, quantiles), torch.autograd.grad(expected, quantiles))


@scripts("qrdqn", "qrdqn_atari")
def test_one_next_action_supplies_every_quantile(script):
    args = script.Args(n_quantiles=2)
    network = constant_network(script, args, [[0, 10], [4, 4]])
    assert script.bellman_target(network, network, one_transition(script), args).tolist() == [[1, 6]]


@pytest.mark.parametrize(("script", "expected"), [(dqn, 6), (ddqn, 2.5)])
def test_double_dqn_differs_from_dqn(script, expected):
    online, target = (constant_network(script, script.Args(), q) for q in ([1, 2], [10, 3]))
    assert script.bellman_target(online, target, one_transition(script), script.Args()).item() == expected
    assert script.batch_loss(online, target, one_transition(script), script.Args()).item() == (expected - 1) ** 2


@scripts("c51", "qrdqn", "iqn", "rainbow", "fqf", *FULL_ATARI)
@pytest.mark.parametrize(("double_q", "expected"), [(False, 6), (True, 2.5)])
def test_double_q_flag(script, double_q, expected):
    is_c51 = hasattr(script, "project")
    args = script.Args(double_q=double_q, **(dict(n_atoms=11, v_min=0, v_max=10) if is_c51 else dict(n_quantiles=1)))
    outputs = [(100 * np.eye(11)[q] if is_c51 else q) for q in ([1, 2], [10, 3])]
    online, target = (constant_network(script, args, output) for output in outputs)
    result = script.bellman_target(online, target, one_transition(script), args)
    assert (result @ online.atoms if is_c51 else result.mean()).item() == pytest.approx(expected)


def test_dueling_takes_the_mean_over_actions():
    network = dueling_dqn.QNetwork(3, 2, dueling_dqn.Args(hidden_sizes=(8,), rescale_obs=False))
    network.value.forward = lambda features: features[:, :1]
    network.advantage.forward = lambda features: features[:, 1:]
    assert network.q_values(torch.tensor([[1.0, 1, 3], [2, 10, 30]])).tolist() == [[0, 2], [-8, 12]]


@scripts("c51", "c51_atari")
def test_a_tiny_probability_keeps_its_gradient(script):
    args = script.Args(n_atoms=3, v_min=-1, v_max=1)
    network = constant_network(script, args, [[0, -100, np.log(1e-9)], [0, 0, 0]])
    script.batch_loss(network, network, one_transition(script, reward=1.0, discount=0.0), args).backward()
    assert network.head.bias.grad.tolist() == pytest.approx([1, 0, -1, 0, 0, 0], abs=1e-6)


@scripts("c51", "c51_atari")
def test_clipped_mass(script):
    args = script.Args(n_atoms=3, v_min=-1, v_max=1)
    run = SimpleNamespace(args=args, q_network=constant_network(script, args, np.log([[0.2, 0.3, 0.5]] * 2)))
    for reward, discount, expected in (0.5, 1.0, 0.5), (0.01, 0.99, 0):
        metrics = script.batch_metrics(run, one_transition(script, reward, discount))
        assert metrics["charts/clipped_mass"] == pytest.approx(expected)


@pytest.mark.parametrize(("alpha", "expected"), [(1, 138.889), (0.1, -411.111), (0.01, -2000)])
def test_cvar_of_the_monopoly_roll(alpha, expected):
    probs, atoms = torch.tensor([[[1 / 36, 35 / 36]]]), torch.tensor([-2000.0, 200])
    assert c51.mean_of_worst(probs, atoms, alpha).item() == pytest.approx(expected, abs=0.01)
    crossed_quantiles = torch.tensor([[[200.0] * 35 + [-2000]]])
    assert qrdqn.mean_of_worst(crossed_quantiles, alpha).item() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("alpha", "action", "target_mean"), [(1, 0, 3.5), (0.5, 1, 3)])
@scripts("c51", "qrdqn")
def test_cvar_chooses_in_acting_and_in_the_target(script, alpha, action, target_mean):
    if script is c51:
        args, one_hot = c51.Args(cvar=alpha, n_atoms=11, v_min=0, v_max=10), 100 * np.eye(11)
        network = constant_network(c51, args, np.array([one_hot[0] + one_hot[10], one_hot[4]]))
    else:
        args = qrdqn.Args(cvar=alpha, n_quantiles=2)
        network = constant_network(qrdqn, args, [[0, 10], [4, 4]])
    assert script.greedy_action(network, np.zeros(4, np.float32), args) == action
    target = script.bellman_target(network, network, one_transition(script), args)
    assert (target @ network.atoms if script is c51 else target.mean()).item() == pytest.approx(target_mean)


@scripts("iqn", "iqn_atari")
@pytest.mark.parametrize(("alpha", "is_risky"), [(1, True), (0.5, False)])
def test_iqn_cvar_narrows_the_fractions_that_choose_but_not_those_of_the_target(script, alpha, is_risky):
    args = script.Args(cvar=alpha, n_target_taus=200)
    network = make_network(script, args)
    network.quantiles = lambda _, taus: torch.stack([10 * taus, 4 + 0 * taus], -2).view(1, 2, -1)
    target = script.bellman_target(network, network, one_transition(script, reward=0.0, discount=1.0), args)
    assert target.max() > 9 if is_risky else (target == 4).all()


@scripts(*VECTOR, *ATARI)
def test_an_update_makes_every_tensor_on_the_device_and_reads_none_back(script):
    args = script.parse_args(["--cvar", "0.5", "--double-q"] if hasattr(script.Args, "cvar") else [])
    args.bf16 = False  # which the meta device lacks
    network = make_network(script, args).to("meta")
    loss_of = getattr(script, "divergences", None) or script.batch_loss
    loss = loss_of(network, copy.deepcopy(network), one_transition(script, device="meta"), args)
    loss.backward()
    assert loss.numel() == 1 and all(parameter.grad.is_meta for parameter in network.parameters())


@scripts(*VECTOR, *ATARI)
@pytest.mark.parametrize(("tau", "expected"), [(1, [1, 2]), (0.25, [7.75, 2.75])])
def test_hard_and_soft_target_updates(script, tau, expected):
    online, target = torch.nn.LayerNorm(2), torch.nn.LayerNorm(2)
    online.bias.data, target.bias.data = torch.tensor([1.0, 2]), torch.tensor([10.0, 3])
    script.update_target(target, online, tau)
    assert target.bias.tolist() == expected


@scripts(*VECTOR)
def test_a_barred_action_is_not_valued_in_the_target(script):
    is_c51 = hasattr(script, "project")
    args = script.Args(n_atoms=11, v_min=0, v_max=10) if is_c51 else script.Args()
    if script is dueling_dqn:
        network = make_network(script, args)
        network.q_values = lambda obs: torch.tensor([[10.0, 4]])
    else:
        outputs = 100 * np.eye(11)[[10, 4]] if is_c51 else np.repeat([10, 4], 64 if script is qrdqn else 1)
        network = constant_network(script, args, outputs)
    for mask, expected in ((True, True), 6), ((False, True), 3):
        target = script.bellman_target(network, network, one_transition(script, mask=mask), args)
        assert (target @ network.atoms if is_c51 else target.mean()).item() == pytest.approx(expected)


@scripts("qrdqn", "iqn")
def test_the_tails_learn_what_lies_far_beyond_the_outermost_quantiles(script):
    network, outermost = make_network(script, script.Args(n_quantiles=8)), torch.tensor([[0.0, 10]], requires_grad=True)
    targets = torch.tensor([[-100.0, -3, 5, 35]])  # -100 / 4 and 25 / 4 lie beyond, for each of 8; -3 is a near miss
    for error in 0, 8:
        network.tail_head.bias.data = torch.tensor([0.0, 0, -200, 50]) + error
        loss = script.tail_loss(network, torch.zeros(1, 128), torch.tensor([1]), outermost, targets)
        assert loss == error and torch.autograd.grad(loss, outermost, allow_unused=True) == (None,)


@scripts("qrdqn", "iqn")
def test_the_tails_move_only_the_outermost_values_and_so_the_mean(script):
    network = constant_network(script, script.Args(n_quantiles=4), [1] * (8 if script is qrdqn else 2))
    network.tail_head.bias.data = torch.tensor([-8.0, 4, 0, 0])
    assert network.distribution(torch.zeros(1, 4))[0].tolist() == [[[-7, 1, 1, 5], [1, 1, 1, 1]]]
    assert network.q_values(torch.zeros(1, 4)).tolist() == [[0, 1]]


@scripts("qrdqn", "iqn")
@pytest.mark.parametrize(("reward", "error"), [(0, 0), (3, 3), (-30, 30)])
def test_on_pictures_the_mean_with_its_tails_is_also_fitted_by_squared_error(script, reward, error):
    """The quantiles are 1 and the mean is 0, in outputs of 2 each."""
    args = script.Args(n_quantiles=4, picture_shape=(2, 2, 1))
    network = constant_network(script, args, [0.5] * (8 if script is qrdqn else 2))
    network.tail_head.bias.data = torch.tensor([-4.0, 2, 0, 0])
    network.scale_outputs.scale.fill_(2)
    obs, allowed = torch.zeros(1, 4), torch.ones(1, 2, dtype=torch.bool)
    batch = script.Batch(obs, torch.tensor([0]), torch.tensor([float(reward)]), torch.zeros(1), obs, allowed)

    def loss(**changes):
        torch.manual_seed(0)
        return script.batch_loss(network, network, batch, replace(args, **changes)).item()

    assert loss() - loss(fit_mean=False) == pytest.approx(8 * error**2 / 2, abs=1e-3)
    assert loss(picture_shape=None) == loss(fit_mean=False)


@pytest.mark.parametrize("silu", [True, False])
def test_iqn_is_equation_4_and_silu_keeps_a_gradient_where_relu_is_dead(silu):
    network = make_network(iqn, iqn.Args(silu=silu))
    features, taus = torch.randn(3, 128), torch.rand(3, 5)
    phi = network.embed_tau(torch.cos(torch.pi * torch.arange(64) * taus[..., None]))
    torch.testing.assert_close(network(features, taus), network.head(features[:, None] * phi).mT)
    embedding = network.embed_tau[0]
    embedding.weight.data.zero_()
    embedding.bias.data.fill_(-2)
    network(features, taus).sum().backward()
    assert embedding.bias.grad.any() == silu


def test_shared_taus_take_one_from_each_slice():
    features = torch.zeros(1, 128)
    assert (8 * iqn.draw_taus(8, features, iqn.Args())).long().tolist() == list(range(8))
    assert iqn.draw_taus(8, features, iqn.Args(share_taus=False)).shape == (1, 8)
