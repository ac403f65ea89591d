"""The shell script that is a container's first process. It needs only `sh`, `tar` and `rm`.

An engine's exit code cannot tell its own failure from a job's, so the script reports between marks:

    stderr:  the engine's words  MARK  the job's stderr  MARK
    stdout:  the job's stdout  MARK  the ending  MARK  the kept folder  MARK

The first mark is out before any of the job's code runs, so a job cannot take it back. It can forge
the others, which only ends it with an output and an exit code that it could have chosen anyway.
"""

import os
import shlex

from regraft.errors import InputError
from regraft.files import Tree
from regraft.sandbox.job import Job, check_command, exports

FOLDER = "/regraft"
PROXIES = [
    spelling(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "no", "all")
    for spelling in (str.lower, str.upper)
]
ABSENT = "regraft: absent program: "

_SCRIPT = """\
trap : HUP INT QUIT TERM
cd {folder} && tar -xf - && exec 3<stdin </dev/null && rm stdin && cd work || exit
unset OLDPWD {proxies}
export HOME={folder}/home TMPDIR=/tmp USER=nobody LANG="${{LANG:-C.UTF-8}}"
for program in {needed}; do
    command -v -- "$program" >/dev/null || {{ printf '{absent}%s' "$program" >&2; exit 1; }}
done
end() {{
    kill -9 -1 2>/dev/null
    printf %s {mark} >&2
    printf '%s%s %s%s' {mark} "$1" "$2" {mark}
    [ "$2" = 0 ] && {{ {pack} 2>/dev/null || printf !; }}
    printf %s {mark}
    exit 0
}}
printf %s {mark} >&2
{build} || end build $?
({variables}
exec {command}) <&3 3<&-
end command $?
"""


def script(job: Job, mark: str) -> str:
    build = _resolve(job.build, job.files, built=False) if job.build else ()
    command = _resolve(job.command, job.files, built=bool(build))
    needed = [name for name in (*build[:1], command[0]) if not name.startswith("./")]
    variables = exports(job.environment)
    return _SCRIPT.format(
        variables=variables,
        folder=FOLDER,
        proxies=" ".join(PROXIES),
        needed=shlex.join(needed),
        absent=ABSENT,
        mark=mark,
        pack=f"(cd {FOLDER}/work && tar -cf - .)" if job.keep else ":",
        build=f"({variables}\nexec {shlex.join(build)}) >&2 3<&-" if build else ":",
        command=shlex.join(command),
    )


def absent(program: str) -> InputError:
    return InputError(
        f"The program {program!r} is neither in the image nor among the target's files. Use an"
        " image that has it, or write './name' for a program that the build makes."
    )


def _resolve(command: tuple[str, ...], files: Tree, *, built: bool) -> tuple[str, ...]:
    """The command, starting with a `./` path in the job or with a program of the image."""
    check_command(command)
    name, *arguments = command
    if name.startswith("/") or ("/" not in name and not (name in files and files[name].executable)):
        return command
    relative = os.path.normpath(name)
    if relative not in files and not built:
        raise absent(name)
    return (f"./{relative}", *arguments)
