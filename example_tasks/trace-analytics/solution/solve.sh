#!/bin/bash
# The sidecar is on the task's own network, out of any proxy's reach.
no_proxy=traces python3 /solution/ask.py >/app/answer.json
