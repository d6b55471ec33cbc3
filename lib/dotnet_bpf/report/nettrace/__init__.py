"""The .nettrace files of dotnet-trace, dotnet-monitor and DOTNET_EnableEventPipe."""
