"""What `benchmark speed` times against what."""

from typing import Any, NamedTuple


class Script(NamedTuple):
    name: str
    flags: str = ""
    label: str = ""


class Match(NamedTuple):
    part: str
    library: str
    peer_name: str
    peer: Script | dict[str, Any]  # one of CleanRL's scripts, or the arguments of `train` in peer_<library>.py
    ours: list[Script]


# Equal work: the same network, batch, update rate, replay and exploration on both sides, and 1-step returns.
PLAIN = "--n-step 1 --no-hold-random-actions --eval-episodes 1"
BARE = f"{PLAIN} --no-rescale-obs --no-rescale-returns --no-layer-norm"
VECTOR_STEPS, ATARI_STEPS = 20_000, 2_000
OURS_VECTOR = (
    f"{BARE} --total-timesteps {VECTOR_STEPS} --hidden-sizes 128 128 --batch-size 64 --train-frequency 4 "
    "--learning-starts 1000 --target-network-frequency 500 --exploration-fraction 0.1 --end-e 0.05"
)
SB3_VECTOR: dict[str, Any] = dict(
    env_id="CartPole-v1",
    steps=VECTOR_STEPS,
    batch_size=64,
    train_freq=4,
    learning_starts=1000,
    target_update_interval=500,
    exploration_fraction=0.1,
    exploration_final_eps=0.05,
)
CLEANRL_VECTOR = "--total-timesteps 50000 --learning-starts 1000"
OURS_AS_CLEANRL = (
    f"{BARE} {CLEANRL_VECTOR} --hidden-sizes 120 84 --n-atoms 101 --v-min -100 --v-max 100 --batch-size 128 "
    "--train-frequency 10 --buffer-size 10000 --target-network-frequency 500 --exploration-fraction 0.5 --end-e 0.05"
)
ATARI = f"--env-id PongNoFrameskip-v4 --total-timesteps {ATARI_STEPS} --buffer-size 2000 --learning-starts 100"
ATARI += " --exploration-fraction 0.05 --end-e 0.01"
OURS_ATARI = f"{PLAIN} {ATARI} --max-episode-steps 1000"
SB3_ATARI: dict[str, Any] = dict(
    env_id="PongNoFrameskip-v4", steps=ATARI_STEPS, buffer_size=2000, learning_starts=100, exploration_fraction=0.05
)
RL_ZOO_CARTPOLE: dict[str, Any] = dict(
    env_id="CartPole-v1",
    steps=50_000,
    learning_rate=2.3e-3,
    batch_size=64,
    buffer_size=100_000,
    learning_starts=1000,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    exploration_fraction=0.16,
    exploration_final_eps=0.04,
    policy_kwargs=dict(net_arch=[256, 256], n_quantiles=10),
)


def atari_runs(name: str, own_flags: str = "") -> list[Script]:
    """The peers play one game at a time, so ours is timed that way too."""
    return [Script(name, f"{OURS_ATARI} {own_flags} {flags}", flags) for flags in ("", "--num-envs 1", "--bf16")]


def tianshou_match(name: str, size: int, own_flags: str) -> Match:
    peer = dict(SB3_VECTOR, algorithm=name, size=size)
    return Match("equal", "tianshou", f"Tianshou {name.upper()}", peer, [Script(name, f"{OURS_VECTOR} {own_flags}")])


MATCHES = [
    Match(
        "equal",
        "sb3",
        "SB3 DQN",
        dict(SB3_VECTOR, algorithm="dqn", policy_kwargs=dict(net_arch=[128, 128])),
        [Script("dqn", OURS_VECTOR)],
    ),
    Match(
        "equal",
        "sb3",
        "sb3-contrib QR-DQN",
        dict(SB3_VECTOR, algorithm="qrdqn", policy_kwargs=dict(net_arch=[128, 128], n_quantiles=50)),
        [Script("qrdqn", f"{OURS_VECTOR} --n-quantiles 50 --kappa 1 --no-learn-tails")],
    ),
    Match("equal", "cleanrl", "CleanRL C51", Script("c51", CLEANRL_VECTOR), [Script("c51", OURS_AS_CLEANRL)]),
    tianshou_match("c51", 51, "--n-atoms 51 --v-min 0 --v-max 100 --double-q"),  # its agents are all Double
    tianshou_match("qrdqn", 50, "--n-quantiles 50 --kappa 1 --no-learn-tails --double-q"),
    tianshou_match("iqn", 32, "--kappa 1 --no-learn-tails --no-share-taus --no-silu --double-q"),
    Match(
        "solve", "sb3", "rl-zoo QR-DQN", dict(RL_ZOO_CARTPOLE, algorithm="qrdqn", eval_episodes=100), [Script("qrdqn")]
    ),
    Match("solve", "cleanrl", "CleanRL C51", Script("c51", "--total-timesteps 500000"), [Script("c51")]),
    Match(
        "atari", "sb3", "sb3-contrib QR-DQN", dict(SB3_ATARI, algorithm="qrdqn"), atari_runs("qrdqn_atari", "--kappa 1")
    ),
    Match("atari", "cleanrl", "CleanRL C51", Script("c51_atari", ATARI), atari_runs("c51_atari")),
]
