"""The code inside a peer's process, which loads its engine at its best settings and times it."""
