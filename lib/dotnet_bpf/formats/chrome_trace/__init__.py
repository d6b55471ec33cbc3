"""Chrome's JSON traces."""
