"""Times fedflock against other simulators. Run it with `make bench`."""
