#!/bin/bash
# grep ends an unfinished last line, so the final newline is optional.
if diff <(echo 'Hello, world!') <(grep --text '' /app/hello.txt); then
    echo 1 >/logs/verifier/reward.txt
else
    echo 0 >/logs/verifier/reward.txt
fi
