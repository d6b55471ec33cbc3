"""dotnet-trace-probe."""
