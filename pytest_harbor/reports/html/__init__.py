"""A job as one HTML page. Python gathers the data, and the scripts in `assets/` lay it out."""
