"""The errors that end a tool's call."""


class ToolFailed(Exception):
    """The tool failed. The message is a phrase that follows its name: "ran out of fuel"."""


class ToolStopped(ToolFailed):
    """The call was stopped from outside, and the tool may have done nothing wrong."""
