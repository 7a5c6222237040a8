"""The only place that names torch's private API, one file per subject, so a torch upgrade is mended here."""
