"""What a call of one of the agent's tools costs, beside the same code run as a bare program.

python benchmarks/tools.py

A call is all that the supervisor does for one: finding the version, the sandbox, the broker and
the record. The bare program is the same Python, started on the same code with JSON on its stdin. It
skips `site`, which on some machines would make it several times slower, and the ratio flattering.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from regraft.agent.supervisor.standalone import standalone
from regraft.agent.tools import catalogue
from regraft.agent.tools.catalogue import ToolCaller
from regraft.sandbox.programs import PYTHON

ROUNDS = 200
COUNT = 'def run(text: str):\n    """Counts."""\n    return len(text.split())\n'
READ = 'def run(text: str):\n    """Counts."""\n    return len(open("a.txt").read().split())\n'
NEST = "import broker\n" + COUNT.replace("len(text.split())", "broker.call('count', text=text)")
MAIN = "import json, sys\nprint(json.dumps(run(**json.load(sys.stdin))))\n"
# Each with its capabilities, and the programs that do its work.
TOOLS = {
    "count": (COUNT, (), [COUNT]),
    "from_workspace": (READ, ("read",), [READ]),
    "composed": (NEST, ("count",), [COUNT, COUNT]),
}
ARGUMENTS = {"text": "one two three"}


def bare(programs):
    for program in programs:
        command = [PYTHON, "-S", "-B", "-c", program + MAIN]
        done = subprocess.run(command, input=json.dumps(ARGUMENTS).encode(), capture_output=True)
    return json.loads(done.stdout)


def milliseconds(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    elapsed = 1000 * (time.perf_counter() - started)
    assert result == 3
    return elapsed


def main():
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ["REGRAFT_HOME"] = home
        os.chdir(folder)
        Path("a.txt").write_text(ARGUMENTS["text"])
        with standalone() as (store, broker, group):
            caller = ToolCaller(store, broker)

            def call(name):
                return caller.call(name, ARGUMENTS, group, lambda: True)[1]

            for name, (source, capabilities, programs) in TOOLS.items():
                given = catalogue.Submission(name=name, source=source, capabilities=capabilities)
                catalogue.submit(store, broker, given, group, lambda: True)
                rounds = [
                    (milliseconds(bare, programs), milliseconds(call, name)) for _ in range(ROUNDS)
                ]
                theirs, ours = zip(*rounds, strict=True)
                ratios = (of(ours) / of(theirs) for of in (median, mean))
                print(
                    f"{name}: {median(ours):.1f} ms, bare {median(theirs):.1f};"
                    " {:.2f} times by medians, {:.2f} by means; the first took".format(*ratios),
                    f"{ours[0]:.0f} ms",
                )


if __name__ == "__main__":
    main()
