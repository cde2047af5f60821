"""How long work uses the machine: threads, compiled loops, progress and the terminal."""
