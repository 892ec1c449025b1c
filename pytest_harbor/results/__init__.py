"""Trial results and their score, trajectories, and the job folder on disk."""
