"""From what dotnet-triage has seen to its figures and findings."""
