"""Reading, filtering and showing arguments."""
