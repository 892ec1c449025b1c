"""Shows a job as one HTML page. Python gathers the data, and `assets/` lays it out."""
