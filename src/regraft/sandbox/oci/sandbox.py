"""The sandbox that runs each job in a container, and tells the job's failures from the engine's."""

import re
import signal
import subprocess
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from regraft.errors import InputError, Outage, Unexplained
from regraft.sandbox import plan
from regraft.sandbox.job import Exit, Job, refuse_gateway
from regraft.sandbox.oci import confinement, guard, streams
from regraft.sandbox.oci.engine import Engine, EngineHost, Image, one_line
from regraft.sandbox.oci.streams import ContainerOutput
from regraft.sandbox.plan import MB

KILLED = 128 + signal.SIGKILL
EXIT_SECONDS = 5


@dataclass
class ContainerSandbox:
    name: str
    engine: Engine
    host: EngineHost
    image: Image
    runtime: str | None

    def run(self, job: Job) -> Exit:
        refuse_gateway(job, "a container", "Name no image.")
        if job.local_only:
            raise InputError(
                "A container cannot be given this machine's programs or an agent's workspace."
                " Name no image."
            )
        limits, mark = job.limits, uuid.uuid4().hex
        # The files are held in memory.
        for most, what in ((limits.disk_mb, "disk"), (limits.memory_mb, "memory")):
            if streams.size(job.files) > most * MB:
                return Exit(plan.used_over(most, what), b"", b"", 0.0)
        packed = streams.pack(job.files, job.stdin)
        options = [
            *confinement.options(self.name, self.host, self.image, self.runtime, job),
            *("--entrypoint=/bin/sh", self.image.id, "-c", streams.script(job, mark)),
        ]
        output = ContainerOutput(job, mark.encode())
        # The client outlasts the container, since killing it halfway through a start leaves debris.
        with (
            ExitStack() as afterwards,
            guard.container(self.engine, options, job.batch) as container,
        ):
            client = self.engine.spawn(self.engine.program, "start", "-ai", container)
            afterwards.callback(client.wait)
            afterwards.callback(client.kill)
            output.follow(client, packed)
            failure = self._failure(job, output, lambda: self._out_of_memory(client, container))
        keep = job.keep and not failure and output.kept_whole
        stdout, stderr = (
            bytes(part[: limits.output_bytes]) for part in (output.stdout, output.stderr)
        )
        files = streams.unpack(output.kept) if keep else None
        return Exit(failure, stdout, stderr, output.seconds, files)

    def _out_of_memory(self, client: subprocess.Popen[bytes], container: str) -> bool:
        # An engine records this once the container has exited.
        with suppress(subprocess.TimeoutExpired):
            client.wait(EXIT_SECONDS)
        return self.engine.ran_out_of_memory(container)

    def _failure(
        self, job: Job, output: ContainerOutput, out_of_memory: Callable[[], bool]
    ) -> str | None:
        """Returns the job's failure, or None.

        Raises if the container failed rather than the job.
        """
        memory = plan.used_over(job.limits.memory_mb, "memory")
        if not output.started:
            message = one_line(output.engine_stderr)
            if streams.ABSENT in message:
                raise streams.missing_program(message.partition(streams.ABSENT)[2])
            if out_of_memory():
                message = f"it {memory}, so raise that limit"
            raise Outage(
                f"The {self.name} container did not start: {message or 'it said nothing'}."
            )
        if breach := output.breach():
            return breach
        if not output.ended:
            if out_of_memory():
                return memory
            # Someone killed the container, the engine broke, or the job killed its own first
            # process.
            raise Unexplained(
                f"The {self.name} container ended before its job did. It was killed, or ran out of"
                " memory; if so, raise that limit."
            )
        ending = re.fullmatch(rb"(build|command) (\d{1,3})", output.ending)
        if not ending:
            return "interfered with its sandbox"
        code = int(ending[2])
        failure = memory if code == KILLED and out_of_memory() else plan.exited(code)
        return plan.in_build(failure) if failure and ending[1] == b"build" else failure
