"""dotnet-heapshot."""
