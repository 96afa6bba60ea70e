"""usage: python -m bench.jobs MODULE.FUNCTION WHO SIZE [PORT]

Like the load generator, prints "ready" and then reads the length of each round. It answers with
"COUNT SECONDS CPU_SECONDS".
"""

import pkgutil
import sys
import time

from bench.jobs import kept_open

function, who, *numbers = sys.argv[1:]
step = pkgutil.resolve_name(f"bench.jobs.{function}")(who, *map(int, numbers))
print("ready", flush=True)
for line in sys.stdin:
    start, cpu_start = time.perf_counter(), time.process_time()
    count = step()
    while time.perf_counter() - start < float(line):
        count += step()
    print(count, time.perf_counter() - start, time.process_time() - cpu_start, flush=True)
kept_open.close()
