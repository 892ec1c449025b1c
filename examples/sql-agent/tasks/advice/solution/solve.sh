#!/bin/bash
echo 'Kettles earn the most: 6200 cents from two orders. Mugs follow with 2500.' > /logs/agent/answer.txt
