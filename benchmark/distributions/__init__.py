"""Return distributions: set beside the truth, watched, and explained."""
