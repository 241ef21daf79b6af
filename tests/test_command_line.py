"""What every `python -m benchmark` command shares."""

import pytest

from benchmark.__main__ import COMMANDS, main


@pytest.mark.parametrize(
    ("command", "resumes"), [("run classic", True), ("migrate runs", True), ("speed", False), ("memory", False)]
)
def test_ctrl_c_offers_to_go_on_only_where_work_is_kept(command, resumes, monkeypatch, capsys):
    def interrupt(self):
        raise KeyboardInterrupt

    words = command.split()
    monkeypatch.setattr(COMMANDS[words[0]], "main", interrupt)
    assert main(words) == 130
    assert ("goes on" in capsys.readouterr().err) == resumes
