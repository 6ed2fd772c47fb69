"""Time dualfit beside its peers, at equal accuracy."""
