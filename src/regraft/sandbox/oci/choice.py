"""Finds a container engine that has the image and can run a test job in it."""

import re
from collections.abc import Sequence
from functools import cache

from regraft.errors import Fault, InputError, Outage, RegraftError
from regraft.sandbox.job import Isolation, Job, Limits
from regraft.sandbox.oci.engine import Engine
from regraft.sandbox.oci.sandbox import ContainerSandbox
from regraft.sandbox.plan import CleanupFailed

_TEST_JOB = Job({}, ("/bin/sh", "-c", 'read -r word && echo "$word"'), b"ok\n", Limits())
# These only choose the remedy to print. Any other error is passed on unchanged.
_UNKNOWN_RUNTIME = re.compile(r"unknown (or invalid )?runtime|OCI runtime \S+ not found", re.I)
_NO_TOOLS = re.compile(r"/bin/sh\W.*(no such file|not found)", re.I)


def pin(engines: Sequence[str], image: str, runtime: str | None) -> Isolation:
    """Returns the first engine that passes a test job, with the image's current id there."""
    failures: list[RegraftError] = []
    for name in engines:
        try:
            engine = Engine.find(name)
            sandbox = _open(engine, engine.image(image).id, runtime)
            _test(sandbox, image)
        except CleanupFailed:
            raise
        except (Fault, InputError) as failure:
            failures.append(failure)
        else:
            return Isolation(name, sandbox.image.id, runtime)
    # A working engine that lacks the image is more useful to report than a missing engine.
    if lacking := [failure for failure in failures if isinstance(failure, InputError)]:
        raise InputError("\n".join(map(str, lacking)))
    temporary = any(isinstance(failure, Outage) for failure in failures)
    raise (Outage if temporary else Fault)("\n".join(map(str, failures)))


def sandbox(name: str, image: str, runtime: str | None) -> ContainerSandbox:
    return _open(Engine.find(name), image, runtime)


@cache
def _open(engine: Engine, image: str, runtime: str | None) -> ContainerSandbox:
    return ContainerSandbox(engine.name, engine, engine.host(), engine.image(image), runtime)


def _test(sandbox: ContainerSandbox, image: str) -> None:
    """Runs the test job, and raises an error with a remedy if it fails."""
    name, runtime = sandbox.name, sandbox.runtime
    try:
        result = sandbox.run(_TEST_JOB)
    except Outage as outage:
        message = str(outage)
        if runtime and _UNKNOWN_RUNTIME.search(message):
            raise InputError(
                f"{name} has no runtime named {runtime!r}. Install it and make it known to {name}"
                " (for gVisor and Docker, `runsc install`), or remove the runtime setting."
            ) from None
        if _NO_TOOLS.search(message):
            raise InputError(
                f"The image {image} lacks /bin/sh, tar or rm. Use one that has them. {message}"
            ) from None
        raise
    if result.failure or result.stdout != b"ok\n":
        complaint = result.stderr.decode(errors="replace").strip() or result.failure
        raise Fault(f"{name} failed a test job in {image}: {complaint}. Try another image.")
