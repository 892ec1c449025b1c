#!/bin/bash
cp /solution/report.py /app/
