"""One trial. `runner` decides whether and how often it runs; `lifecycle` lists its phases."""
