"""One trial. `attempt` lists its phases, and the other modules each do one of them."""
