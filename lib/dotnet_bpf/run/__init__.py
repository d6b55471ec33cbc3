"""The run loop and the throttle. The commands and the API both call them."""
