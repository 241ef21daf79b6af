"""Score agents on data or settings that they did not train on."""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from benchmark import UserError
from benchmark.agent import Agent
from benchmark.distributions.calibration import coverage
from benchmark.distributions.playback import play_episodes, random_scores
from benchmark.distributions.truth import sample_forecasts
from benchmark.other_tasks import on_task
from benchmark.report import stats
from benchmark.report.page import Report
from benchmark.report.records import read_sweep, write_export
from benchmark.text import interval, table


class Trial(NamedTuple):
    """How to score an agent."""

    env_id: str | None
    env_kwargs: str | None
    episodes: int | None
    seed: int | None

    def folder_name(self, cvar: tuple[float, ...]) -> str:
        """Readable, and another for any other trial."""
        words = re.findall(r"[A-Za-z0-9]+", f"{self.env_id or ''} {self.env_kwargs or ''}")
        return "-".join(["evaluated", *words])[:80] + f"-{zlib.crc32(repr((self, cvar)).encode()):08x}"

    def length(self, agent: Agent) -> int:
        return self.episodes or len(agent.result.get("eval_returns", range(100)))


def held_shares(agent: Agent, episodes: int) -> list[float]:
    """Of the realised returns, those inside the predicted 50% and 90% intervals."""
    if not agent.has_distribution:
        return []
    rollouts = sample_forecasts(agent, episodes, past_limit=False)
    return coverage([each for forecasts in rollouts for each in forecasts], [0.5, 0.9])


def compare_with_home(agent: Agent, trial: Trial) -> None:
    episodes, rows = trial.length(agent), []
    for name, each in ("as trained", agent), ("here", on_task(agent, trial.env_id, trial.env_kwargs)):
        outcome = play_episodes(each, episodes, trial.seed)
        means = [interval(*stats.mean(np.array(s))) for s in (outcome.scores.values, random_scores(each, episodes))]
        shares = [f"{share:.0%}" for share in held_shares(each, episodes)] or ["n/a"] * 2
        rows.append([name, *means, outcome.cut, *shares])
    print(f"Mean undiscounted return of {episodes} episodes at --cvar {agent.cvar:g}, with its 95% interval:")
    print(table(["task", "agent", "random policy", "ended by a limit", "inside 50%", "inside 90%"], rows))


def score_sweep(folder: Path, out: Path, trial: Trial, cvar: float | None, kept_script: bool) -> int:
    """Writes an export with the new scores in place of the runs' own, and its report."""
    records, marks, yardstick = read_sweep(folder)
    randoms: dict[tuple, float] = {}
    for record in tqdm([each for each in records if each.status == "complete"], unit="run", disable=None):
        if not record.folder:
            raise UserError(f"{folder} is an export, which keeps no networks")
        agent = on_task(Agent(record.folder, cvar, kept_script), trial.env_id, trial.env_kwargs)
        episodes, env_kwargs = trial.length(agent), vars(agent.args).get("env_kwargs")
        outcome = play_episodes(agent, episodes, trial.seed)
        if (task := (agent.args.env_id, env_kwargs, agent.args.max_episode_steps)) not in randoms:
            randoms[task] = float(np.mean(random_scores(agent, episodes)))
        record.home_score, record.random = record.score, randoms[task]
        record.eval_returns, record.eval_cut = outcome.scores.values.tolist(), outcome.cut
        record.held_shares = held_shares(agent, episodes)
        record.evaluations, record.training = [], []
        record.config["scored_on"] = " ".join(filter(None, [agent.args.env_id, env_kwargs]))
    if place := " ".join(filter(None, [trial.env_id, trial.env_kwargs])):
        for record in records:  # so that no table shows these scores under the name of the training task
            record.env_id += f" on {place}"
    write_export(out, records, {} if place else marks, yardstick)
    return Report(out).main()
