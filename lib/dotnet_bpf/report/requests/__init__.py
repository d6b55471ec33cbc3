"""What dotnet-requests prints."""
