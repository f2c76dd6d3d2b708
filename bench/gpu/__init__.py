"""`bench/check-gpu`, which needs nothing but the standard library and a `tunesmith` binary."""
