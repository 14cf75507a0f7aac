"""The simulators that fedflock is timed against."""
