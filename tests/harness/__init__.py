"""What the live tests and the benchmarks share: runtimes, target programs and the installed commands."""
