import argparse
from collections import Counter

parser = argparse.ArgumentParser()
parser.add_argument("log")
parser.add_argument("--slowest", type=int)
options = parser.parse_args()

with open(options.log) as log:
    requests = [line.split() for line in log if line.strip()]

if options.slowest is None:
    rows = sorted(Counter(status for _, _, status, _ in requests).items())
else:
    slowest = Counter()
    for _, path, _, milliseconds in requests:
        slowest[path] = max(slowest[path], int(milliseconds))
    rows = sorted(slowest.items(), key=lambda row: (-row[1], row[0]))[: options.slowest]

for row in rows:
    print(*row)
