"""From a path such as order.Customer.Name to what the kernel reads for it."""
