import sys
from collections import Counter

with open(sys.argv[1]) as log:
    requests = [line.split() for line in log if line.strip()]

for status, count in sorted(Counter(status for _, _, status, _ in requests).items()):
    print(status, count)
