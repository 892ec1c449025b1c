"""Stands between a trial and its model: keeps the key, counts the cost, records and replays."""
