"""Time the scripts beside their peers."""
