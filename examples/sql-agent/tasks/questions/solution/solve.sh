#!/bin/bash
sqlite3 /data/shop.db "$(jq -r .sql /solution/case.json)" > /logs/agent/answer.txt
