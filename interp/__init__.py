"""The application: the command line, explanations, studies and their reports."""

from interp.shadowing import check_packages

check_packages()
