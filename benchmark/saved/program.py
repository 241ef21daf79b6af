"""Export an agent as a program that runs with torch alone."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark import UserError

if TYPE_CHECKING:
    from benchmark.agent import Agent

SAMPLES = 64


class Policy(nn.Module):
    def __init__(self, agent: "Agent", takes_masks: bool) -> None:
        super().__init__()
        self.network, self.batch_policy = agent.network, agent.batch_policy
        self.n_actions, self.takes_masks = agent.n_actions, takes_masks

    def forward(self, obs: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        masks = [] if self.takes_masks else [obs.new_ones(obs.shape[0], self.n_actions, dtype=torch.bool)]
        return self.batch_policy(obs, *masks, *rest)


def sample_inputs(agent: "Agent", takes_masks: bool) -> tuple[Tensor, ...]:
    rng, shape = np.random.default_rng(0), (SAMPLES, *agent.input_shape)
    obs = torch.tensor(
        rng.integers(256, size=shape, dtype=np.uint8) if agent.is_atari else np.float32(rng.normal(size=shape))
    )
    if scale := getattr(agent.network, "scale_inputs", None):
        obs = scale.mean + scale.scale * obs
    masks = [torch.ones(SAMPLES, agent.n_actions, dtype=torch.bool)] if takes_masks else []
    memory = [torch.ones(SAMPLES, dtype=torch.bool), torch.zeros(SAMPLES), torch.zeros(SAMPLES)]
    return obs, *masks, *(memory if agent.has_threshold else [])


def write_program(agent: "Agent", path: Path, takes_masks: bool) -> None:
    script = f"{agent.config['script']}.py"
    if path.resolve().parent == agent.folder.resolve() and path.suffix in (".pt", ".json", ".jsonl"):
        raise UserError(f"{path} could be one of the run's own files: give a name that ends in .pt2")
    inputs, batch = sample_inputs(agent, takes_masks), torch.export.Dim("batch")
    any_batch: Any = torch.export.ShapesCollection()
    for tensor in inputs:
        any_batch[tensor] = {0: batch}
    try:
        program = torch.export.export(Policy(agent, takes_masks), inputs, dynamic_shapes=any_batch, strict=False)
    except RuntimeError as error:
        raise UserError(f"torch cannot export {script} (write obs.shape[0] for len(obs)): {error!s:.300}") from None
    own_actions = [agent.first_action + agent.choose(state, None).output for state in inputs[0].numpy()]
    if np.mean(program.module()(*inputs)[0].numpy() != own_actions) > 0.05:  # rounding may flip a near tie
        raise UserError(f"{script} does not choose by the highest mean or CVaR, so a program would act differently")
    program.example_inputs = None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No complete tensor")  # of channels-last weights, and harmless on a CPU
        torch.export.save(program, content := io.BytesIO())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())
