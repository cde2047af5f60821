"""One module for each command: options in, a library call, text or JSON out."""
