"""Reads a duration such as "2h" as JSON, and prints it in minutes. It has a bug to find."""

import json
import re

MINUTES = {"h": 60, "m": 1}

number, unit = re.search(r"(\d+)([hm])", json.loads(input())).groups()
print(int(number) * MINUTES[unit])
