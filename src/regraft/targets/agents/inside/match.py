"""Runs `matcher.py` on the questions on stdin, and prints one answer for each, as JSON."""

import json
import runpy
import sys
import traceback
from contextlib import redirect_stdout


def main() -> None:
    questions, answers = json.load(sys.stdin), list[object]()
    with redirect_stdout(sys.stderr):
        match = runpy.run_path("matcher.py").get("match")
        if not callable(match):
            sys.exit("it defines no function `match`")
        for request, recorded in questions:
            try:
                answer = match(request, recorded)
                is_valid = answer is None or (type(answer) is int and 0 <= answer < len(recorded))
                answers.append(answer if is_valid else f"it returned {repr(answer)[:40]}")
            except Exception as error:
                line = traceback.extract_tb(error.__traceback__)[-1].lineno
                answers.append(f"it raised {repr(error)[:80]} in line {line}")
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
