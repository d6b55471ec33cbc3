"""The logs of Mono's profiler."""
