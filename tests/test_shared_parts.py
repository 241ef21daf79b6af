"""The scripts repeat each other on purpose. A part may differ between two of them only where this file says so."""

import ast
import difflib
import re
import sys
import tomllib
from itertools import combinations

import pytest
from helpers import ALL_VECTOR, ATARI, CORE, ROOT, VECTOR

PLAIN = ["dqn", "ddqn", "dueling_dqn"]
QUANTILE = ["qrdqn", "iqn", "fqf"]
RAINBOW = {"rainbow": "c51", "rainbow_atari": "c51_atari"}  # each beside its parent
CORE_ATARI = [name for name in ATARI if name not in RAINBOW]
BY_INPUT = [ALL_VECTOR, ATARI]

# The groups of scripts within which a part is the same to the letter. A part that is not named is the same in all.
GROUPS = {
    "QNetwork": [["dqn", "ddqn"]],
    "bellman_target": [["ddqn", "dueling_dqn"]],
    "batch_loss": [PLAIN, ["c51", "c51_atari"]],
    "best_action": [PLAIN, ["c51", "rainbow"]],
    "greedy_action": [PLAIN],
    "greedy_actions": [["c51_atari", "qrdqn_atari"]],
    "likely_returns": [PLAIN, QUANTILE, ["c51", "rainbow"]],
    "fit_outputs": [PLAIN + QUANTILE],
    "evaluate": [VECTOR, ATARI],
    "task_defaults": [PLAIN, ["qrdqn", "rainbow", "cvar_qrdqn"]],
    "batch_metrics": [
        [*PLAIN, *QUANTILE, "cvar_qrdqn", "qrdqn_atari", "iqn_atari"],
        ["c51", "rainbow"],
        ["c51_atari", "rainbow_atari"],
    ],
    "ReplayBuffer": [[*CORE, "fqf", "cvar_qrdqn"], CORE_ATARI],
    **dict.fromkeys(["Batch", "NoisyLinear", "Run.evaluate", "Run.finish", "make_config"], BY_INPUT),
    **dict.fromkeys(["check_flags", "check_env", "describe_env", "parse_args", "main"], BY_INPUT),
}
# These have lines for a script's own flags and its loss's units. The other lines are the same for one kind of input.
EXTENDED = ["Args", "train"]
OWN_LINES = re.compile(
    r"atoms|v_min|v_max|quantiles|taus|kappa|silu|tails|cvar|double_q|slice|widths|learning_rate:|backward|^$"
)


def source(name):
    return (ROOT / f"{name}.py").read_text()


def parts(name):
    text, found = source(name), {}
    lines = text.splitlines()

    def add(label, node):
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))])
        found[label] = lines[first - 1 : node.end_lineno]

    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef) and node.name == "Run":
            for method in node.body[1:]:
                add(f"Run.{method.name}", method)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            add(node.name, node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            add((node.targets[0] if isinstance(node, ast.Assign) else node.target).id, node)
    return found


PARTS = {name: parts(name) for name in ALL_VECTOR + ATARI}


@pytest.mark.parametrize("part", sorted({part for found in PARTS.values() for part in found}))
def test_part_is_the_same_wherever_it_is_shared(part):
    for group in [[*CORE, "fqf"], CORE_ATARI] if part in EXTENDED else GROUPS.get(part, [ALL_VECTOR + ATARI]):
        for first, second in combinations([name for name in group if part in PARTS[name]], 2):
            ours, theirs = PARTS[first][part], PARTS[second][part]
            if part in EXTENDED:
                ours, theirs = ([line for line in lines if not OWN_LINES.search(line)] for lines in (ours, theirs))
            assert ours == theirs, f"{part} differs between {first}.py and {second}.py"


@pytest.mark.parametrize("part", ["train", "evaluate"])
def test_the_loops_of_cvar_qrdqn_differ_from_qrdqns_only_by_the_threshold(part):
    ours = [
        line.replace(" threshold,", "").replace("obs, reward, term", "obs, _, term")
        for line in PARTS["cvar_qrdqn"][part]
    ]
    theirs = [line.replace("obs, reward, term", "obs, _, term") for line in PARTS["qrdqn"][part]]
    assert [line for line in ours if "threshold" not in line] == theirs


@pytest.mark.parametrize("part", ["Args", "ReplayBuffer", "fit_outputs", "train"])
@pytest.mark.parametrize(("name", "parent"), RAINBOW.items())
def test_rainbow_keeps_every_line_of_c51_but_those_that_it_replaces(name, parent, part):
    replaced = r"double_q|greedy_action|replay\.sample|batch_loss|head\.parameters"
    theirs = "\n".join(PARTS[parent].get(part, []))
    if name in ATARI:  # the paper's own settings, and rows that come from the tree
        replaced += "|learning_rate|learning_starts:|n_step:|frequency:|fraction:|epsilon =|end_e:"
        replaced += "|waits for the device|batch_size|`sample`"
        theirs = re.sub(r"(?s)def sample.*?\n\n", "\n", theirs)
    kept = [line for line in theirs.splitlines() if line.strip() and not re.search(replaced, line)]
    assert [line for line in kept if line not in PARTS[name][part]] == []


def test_double_dqn_differs_from_dqn_by_one_line_of_code():
    first, second = (source(name).split('"""', 2)[2].splitlines() for name in ("dqn", "ddqn"))
    changed = [line for line in difflib.ndiff(first, second) if line[0] in "+-"]
    assert len(changed) == 2 and all("next_actions = " in line for line in changed)


@pytest.mark.parametrize("group", BY_INPUT)
def test_the_bookkeeping_is_the_same(group):
    assert len({source(name).split("The algorithm ends here")[1] for name in group}) == 1


@pytest.mark.parametrize("name", ALL_VECTOR + ATARI)
def test_script_declares_just_what_it_imports(name):
    block = source(name).split("# ///")[1].removeprefix(" script")
    declared = tomllib.loads(re.sub(r"(?m)^# ?", "", block))["dependencies"]
    imported = set()
    for node in ast.walk(ast.parse(source(name))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
    assert {re.split(r"[\[>]", line)[0].replace("-", "_") for line in declared} == imported - sys.stdlib_module_names
    assert set(declared) <= set((ROOT / "requirements.txt").read_text().replace("[classic-control]", "").splitlines())
