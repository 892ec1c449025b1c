#!/bin/bash
set -euo pipefail
mkdir -p /app/keys
ssh-keygen -t rsa -b 3072 -N '' -C deploy@example.com -f /app/keys/id_rsa
chmod 644 /app/keys/id_rsa.pub
