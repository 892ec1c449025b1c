#!/bin/bash
set -euo pipefail
if [ ! -s /logs/agent/answer.txt ]; then
    echo 0 > /logs/verifier/reward.txt
    exit
fi
# If the judge fails, no reward is written, and so the trial is unscored.
reward=$(
    jq --raw-input --slurp --from-file /tests/request.jq /logs/agent/answer.txt |
        curl --silent --show-error --fail --json @- --oauth2-bearer "$OPENAI_API_KEY" \
            "${OPENAI_BASE_URL:-https://api.openai.com/v1}/chat/completions" |
        jq '.choices[0].message.content | fromjson | if .good then 1 else 0 end'
)
echo "$reward" > /logs/verifier/reward.txt
