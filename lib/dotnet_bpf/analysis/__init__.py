"""Values in, values out: filters, differences and async frames."""
