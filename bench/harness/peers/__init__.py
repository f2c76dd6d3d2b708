"""What runs inside the process of a peer: its engine at its best settings, and a stopwatch."""
