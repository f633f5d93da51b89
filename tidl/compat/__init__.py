"""Other runtimes' Python interfaces, as thin shells on Session."""
