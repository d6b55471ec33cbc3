"""From METHOD to the methods and bodies to probe."""
