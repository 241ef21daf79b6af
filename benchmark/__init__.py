"""Run the scripts across seeds and compare them. `python -m benchmark --help` lists the commands."""


class UserError(Exception):
    """A mistake that one sentence explains. It is shown without a traceback."""
