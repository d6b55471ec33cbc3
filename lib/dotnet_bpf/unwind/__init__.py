"""The one unwinder: code regions, unwind tables and the store of stacks."""
