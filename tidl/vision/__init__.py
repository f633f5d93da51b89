"""Photos, video and labels: into a network's inputs, and out of its outputs."""
