"""Plan a sweep, keep its folder, and run its jobs here or on Slurm."""
