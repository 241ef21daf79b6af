"""What runs have stored: its formats, and the forms in which an agent takes observations."""
