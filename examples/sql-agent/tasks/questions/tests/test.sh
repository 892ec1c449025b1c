#!/bin/bash
expected=$(jq -r .answer /tests/case.json)
read -r given < /logs/agent/answer.txt
echo "expected '$expected', got '$given'"
if [ "${given,,}" = "${expected,,}" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
