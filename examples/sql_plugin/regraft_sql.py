"""A new kind of target: an SQL query. A case's input is tables, and its answer the rows."""

import json
from typing import Any

from regraft import plugins

# A model wrote the query, so it runs in the sandbox and never in regraft's own process.
RUNNER = """
import json, sqlite3, sys
db = sqlite3.connect(":memory:")
db.executescript(open(sys.argv[1]).read())
for table, rows in json.load(sys.stdin).items():
    for row in rows:
        db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
try:
    print(json.dumps(db.execute(open(sys.argv[2]).read()).fetchall()))
except sqlite3.Error as error:
    sys.exit(f"SQLite: {error}")
"""


class Query:
    def __init__(self, query: str = "query.sql", schema: str = "schema.sql") -> None:
        self.query, self.schema = query, schema

    def run(self, files: dict[str, str], input: Any, env: plugins.Environment) -> Any:
        tables = input if isinstance(input, str) else json.dumps(input)
        command = ["python3", "runner.py", self.schema, self.query]
        return json.loads(env.execute(command, tables, {"runner.py": RUNNER}))

    def check(self, files: dict[str, str]) -> str | None:
        for name in (self.query, self.schema):
            if name not in files:
                return f"{name} is missing"
        if "select" not in files[self.query].lower():
            return f"{self.query} must be a SELECT statement"
        return None

    def describe(self, files: dict[str, str]) -> str:
        return (
            f"SQLite makes the tables of {self.schema}, fills them with a case's input, and runs"
            f" {self.query}. The output is its rows, in order, as a JSON list of lists."
        )
