"""One module for each command: options in, a library call, text or JSON out.

A command first checks its options and files, and only then imports what needs torch. So help and
most refusals come at once, and no command loads another's work.
"""
