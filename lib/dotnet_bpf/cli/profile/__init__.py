"""dotnet-profile."""
