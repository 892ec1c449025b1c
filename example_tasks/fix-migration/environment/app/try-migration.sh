#!/bin/bash
# Migrate the sample data in memory and print the result.
cd "$(dirname "$0")" || exit
sqlite3 -bail :memory: <<'SQL'
PRAGMA foreign_keys = ON;
.read migrations/001_initial.up.sql
.read sample.sql
BEGIN;
.read migrations/002_clean_up.up.sql
COMMIT;
.dump
SQL
