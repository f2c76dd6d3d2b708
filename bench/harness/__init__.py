"""The benchmarks that bench/README.md describes. Start them with bench/run."""
