"""How a tool's call goes wrong through the tool's own doing."""


class Failed(Exception):
    """Its message is a phrase, such as "ran out of fuel"."""
