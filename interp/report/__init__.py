"""One report format for every command: JSON first, then text and HTML rendered from it."""

from interp.report.document import Report, code, figure, section, table
from interp.report.folder import check_folder, default_folder, fingerprint

__all__ = [
    "Report",
    "check_folder",
    "code",
    "default_folder",
    "figure",
    "fingerprint",
    "section",
    "table",
]
