"""dotnet-recorder."""
