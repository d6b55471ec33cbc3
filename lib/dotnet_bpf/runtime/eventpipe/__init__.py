"""EventPipe sessions, over the runtime's diagnostics socket."""
