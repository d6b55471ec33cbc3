"""BPF, perf events, uprobes and breakpoints. Nothing here knows of .NET."""
