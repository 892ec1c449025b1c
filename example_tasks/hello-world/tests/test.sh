#!/bin/bash
# Only builtins, since the agent is root and could have put its own grep or diff on the PATH.
# read succeeds only if it meets a NUL. The final newline is optional.
if ! IFS= read -rd '' text </app/hello.txt && [[ ${text%$'\n'} == 'Hello, world!' ]]; then
    echo 1 >/logs/verifier/reward.txt
else
    printf 'expected "Hello, world!" in /app/hello.txt, found "%s"\n' "$text"
    echo 0 >/logs/verifier/reward.txt
fi
