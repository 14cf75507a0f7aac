"""What runs inside the GPU bundle."""
