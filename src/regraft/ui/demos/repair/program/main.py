import json
import sys

from best_run import best_run

print(json.dumps(best_run(json.load(sys.stdin))))
