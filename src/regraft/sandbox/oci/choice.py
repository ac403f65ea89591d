"""Finds an engine that has the image and really runs it."""

import re
from collections.abc import Sequence
from functools import cache

from regraft.errors import Fault, InputError, Outage, RegraftError
from regraft.sandbox.job import Isolation, Job, Limits
from regraft.sandbox.oci.engine import Engine
from regraft.sandbox.oci.sandbox import ContainerSandbox
from regraft.sandbox.plan import Leftover

_TEST_JOB = Job({}, ("/bin/sh", "-c", 'read -r word && echo "$word"'), b"ok\n", Limits())
# These only choose the advice. Any other complaint is passed on as it is.
_UNKNOWN_RUNTIME = re.compile(r"unknown (or invalid )?runtime|OCI runtime \S+ not found", re.I)
_NO_TOOLS = re.compile(r"/bin/sh\W.*(no such file|not found)", re.I)


def pin(engines: Sequence[str], image: str, runtime: str | None) -> Isolation:
    """The first of the engines that runs a test job, and the id that the image has there now."""
    failures: list[RegraftError] = []
    for name in engines:
        try:
            engine = Engine.find(name)
            sandbox = _open(engine, engine.image(image).id, runtime)
            _try(sandbox, image)
        except Leftover:
            raise
        except (Fault, InputError) as failure:
            failures.append(failure)
        else:
            return Isolation(name, sandbox.image.id, runtime)
    # An engine that works and lacks something says more than one that is absent.
    if lacking := [failure for failure in failures if isinstance(failure, InputError)]:
        raise InputError("\n".join(map(str, lacking)))
    passing = any(isinstance(failure, Outage) for failure in failures)
    raise (Outage if passing else Fault)("\n".join(map(str, failures)))


def sandbox(name: str, image: str, runtime: str | None) -> ContainerSandbox:
    return _open(Engine.find(name), image, runtime)


@cache
def _open(engine: Engine, image: str, runtime: str | None) -> ContainerSandbox:
    return ContainerSandbox(engine.name, engine, engine.host(), engine.image(image), runtime)


def _try(sandbox: ContainerSandbox, image: str) -> None:
    name, runtime = sandbox.name, sandbox.runtime
    try:
        result = sandbox.run(_TEST_JOB)
    except Outage as outage:
        words = str(outage)
        if runtime and _UNKNOWN_RUNTIME.search(words):
            raise InputError(
                f"{name} has no runtime named {runtime!r}. Install it and make it known to {name}"
                " (for gVisor and Docker, `runsc install`), or remove the runtime setting."
            ) from None
        if _NO_TOOLS.search(words):
            raise InputError(
                f"The image {image} lacks /bin/sh, tar or rm. Use one that has them. {words}"
            ) from None
        raise
    if result.failure or result.stdout != b"ok\n":
        complaint = result.stderr.decode(errors="replace").strip() or result.failure
        raise Fault(f"{name} failed a test job in {image}: {complaint}. Try another image.")
