"""Tools and generations, as the agent would write them."""

import textwrap

from tests.support.errands import call


def source(body, signature="", top=""):
    indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f'import broker\n{top}\ndef run({signature}):\n    """A tool."""\n{indented}\n'


def make(name, body, signature="", capabilities=(), top=""):
    text = source(body, signature, top)
    return call("make_tool", name=name, source=text, capabilities=list(capabilities))


def extend(action, **arguments):
    return call("extend", action=action, arguments=arguments)


def generation(label, **providers):
    providers = {name: textwrap.dedent(text) for name, text in providers.items()}
    return extend("submit_generation", label=label, providers=providers)
