"""The recorder's figures as Prometheus metrics."""
