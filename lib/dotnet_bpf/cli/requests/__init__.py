"""dotnet-requests."""
