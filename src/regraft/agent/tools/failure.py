"""How a tool's call goes wrong through the tool's own doing."""


class Failed(Exception):
    """Its message is a phrase, such as "ran out of fuel"."""


class Halted(Failed):
    """It was stopped from outside, and may have done nothing wrong."""
