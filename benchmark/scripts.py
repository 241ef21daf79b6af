"""The scripts as programs: where they are, which version they are, and which flags they take."""

import hashlib
import importlib.util
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from benchmark import UserError

HOME = Path(__file__).resolve().parent.parent
BUILT_IN: tuple[str, ...] = ("dqn", "ddqn", "dueling_dqn", "c51", "qrdqn", "iqn", "rainbow", "fqf", "cvar_qrdqn")
BUILT_IN += ("c51_atari", "qrdqn_atari", "iqn_atari", "rainbow_atari", "c51_atari_100k")

# The settings that a script lets change on resume. They do not alter what a run learns.
INCIDENTAL = re.compile("run_dir|device|num_threads|eval_frequency|checkpoint_frequency|track|wandb_.*")

# A setting's name, and the words that set it: {"hidden_sizes": ["--hidden-sizes", "64", "64"]}.
Flags = dict[str, list[str]]


def script_path(script: str) -> Path:
    return HOME / f"{script}.py" if script in BUILT_IN else Path(script)


def find_script(name: str, folder: Path) -> str:
    """A built-in script's name, or the absolute path of the user's own, looked for in `folder` and then here."""
    if name in BUILT_IN:
        return name
    file_name = name if name.endswith(".py") else f"{name}.py"
    for path in (folder / file_name, Path(file_name)):
        if path.is_file():
            return str(path.resolve())
    raise UserError(f"there is no script {name}: give a path, or one of {', '.join(BUILT_IN)}")


def source_hash(script: str) -> str | None:
    path = script_path(script)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def import_script(script: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"script_{source_hash(script)}", script_path(script))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def require_offered(script: Any, *names: str) -> None:
    """docs/agents.md lists what the commands ask of a script."""
    if missing := [name for name in names if name not in vars(script)]:
        step = "if it was copied before 0.7.0, add the few lines that CHANGELOG.md gives under 0.7.0"
        raise UserError(f"{Path(script.__file__).name} does not define {' or '.join(missing)}: {step}")


def settings_for(script: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Those of a run's settings that are flags of this script."""
    return {field.name: config[field.name] for field in fields(script.Args) if field.name in config}


def git(script: str, *words: str) -> str:
    """What git says of the script's file. Nothing, outside a repository."""
    path = script_path(script)
    with suppress(FileNotFoundError):  # git is not installed
        return subprocess.run(
            ["git", *words, path.name], cwd=path.parent, capture_output=True, text=True
        ).stdout.strip()
    return ""


def commit_of(script: str) -> str | None:
    """The git commit that holds the script exactly as it is now, if there is one."""
    is_committed = git(script, "ls-files") and not git(script, "status", "--porcelain")
    return git(script, "rev-parse", "--short=10", "HEAD", "--").split()[0] if is_committed else None


def is_released(script: str) -> bool:
    """Whether it is one of ours and unedited, and so reads the runs of its earlier versions rightly."""
    has_namesake = source_hash(f"{script}.py") not in (None, source_hash(script))  # a copy in the current folder
    return script in BUILT_IN and not has_namesake and not git(script, "diff", "--name-only", "HEAD", "--")


@cache
def accepted_flags(script: str) -> set[str]:
    done = subprocess.run([sys.executable, script_path(script), "--help"], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{script} fails when asked for --help: {done.stderr.strip()[-300:]}")
    options = re.findall(r"^\W{0,3}(--[\w-]+)(?:, (--[\w-]+))?", done.stdout, re.MULTILINE)
    return {name for names in options for name in names if name}


def parse_flags(words: list[str]) -> Flags:
    flags: Flags = {}
    current: list[str] = []
    for word in words:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            current = [name.replace("_", "-"), value] if equals else [name.replace("_", "-")]
            flags[current[0].removeprefix("--").removeprefix("no-").replace("-", "_")] = current
        elif current:
            current.append(word)
        else:
            raise UserError(f"expected a flag such as --gamma, not {word}")
    return flags


def flag_words(flags: Flags) -> list[str]:
    return [word for words in flags.values() for word in words]


def essential(settings: dict) -> dict:
    return {name: value for name, value in settings.items() if not INCIDENTAL.fullmatch(name)}
