"""A small real repository with a planted fault, and the scripted models that repair it."""

import json
import subprocess
import sys

from tests.support.command import fenced

FAULTY = '''"""Prices."""


def mean(prices):
    return sum(prices) / len(prices)


def total(prices):
    return sum(prices)
'''
FIXED = FAULTY.replace("len(prices)", "len(prices) if prices else 0")
ONLY_THE_LIST = FAULTY.replace(
    "def mean(prices):\n", "def mean(prices):\n    if prices == []:\n        return 0\n"
)
MAIN = """import sys

from shop import mean

print(mean([float(word) for word in sys.argv[1:]]))
"""
# What `python main.py` says with no arguments.
TRACEBACK = """Traceback (most recent call last):
  File "/srv/shop/main.py", line 5, in <module>
    print(mean([float(word) for word in sys.argv[1:]]))
  File "/srv/shop/shop.py", line 5, in mean
    return sum(prices) / len(prices)
ZeroDivisionError: division by zero
"""


def a_test(name, call, wanted):
    return f"""import unittest

import shop


class Prices(unittest.TestCase):
    def test_{name}(self):
        try:
            got = shop.{call}
        except ZeroDivisionError as error:
            got = error
        self.assertEqual(got, {wanted})
"""


EXISTING = a_test("total", "total([1, 2])", 3)
FROZEN = a_test("no_prices", "mean([])", 0)
HIDDEN_FAILING = a_test("sealed_empty", "mean(())", 0)
HIDDEN_PASSING = a_test("sealed_usual", "mean([2, 4])", 3)
_PYTHON = [sys.executable, "-S", "-m", "unittest"]
UNITTEST = f"""test = {json.dumps([*_PYTHON, "discover", "-s", "tests"])}
test_file = {json.dumps([*_PYTHON, "{file}"])}
"""


def git(folder, *words):
    who = ("-c", "user.name=Owner", "-c", "user.email=owner@example.org")
    done = subprocess.run(["git", *who, "-C", folder, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files, message="Change"):
    """Writes the files, commits everything, and returns the commit's id."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def shop(folder, url, top="", tables="", *, runner=UNITTEST, files=None):
    """Creates the repository on `main`, with repair.toml committed. Returns the config's path."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    config = f'{runner}{top}\n[model]\nname = "scripted"\nbase_url = "{url}"\n{tables}\n'
    usual = {"shop.py": FAULTY, "main.py": MAIN, "tests/test_shop.py": EXISTING}
    commit(folder, usual | {".gitignore": "__pycache__\n", "repair.toml": config} | (files or {}))
    return folder / "repair.toml"


def role(request):
    """Returns which of a repair's four requests this is: frozen, failing, passing or fix."""
    asked = request["messages"][1]["content"]
    marks = {
        "Write the test that reproduces": "frozen",
        "Write a hidden test that fails": "failing",
        "Write a hidden test that passes": "passing",
    }
    return next((name for mark, name in marks.items() if mark in asked), "fix")


def repairer(fix=FIXED, *, path="shop.py", **tests):
    """Returns a script for `ScriptedModel`. `frozen`, `failing` and `passing` replace tests."""
    tests = {"frozen": FROZEN, "failing": HIDDEN_FAILING, "passing": HIDDEN_PASSING} | tests

    def script(request):
        if (asked := role(request)) == "fix":
            return f"FILE: {path}\n```\n{fix}```\nNo prices have a mean of 0."
        return fenced(tests[asked])

    return script


def with_a_test_edited(request, path=None):
    """Replies with the right fix, plus an edit of the test at `path` or of the frozen test."""
    path = path or request["messages"][1]["content"].partition("The test ")[2].split()[0]
    return f"FILE: {path}\n```\n{EXISTING}# \n```\n{repairer()(request)}"
