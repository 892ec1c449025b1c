#!/bin/bash
cp /solution/002_clean_up.up.sql /app/migrations/
