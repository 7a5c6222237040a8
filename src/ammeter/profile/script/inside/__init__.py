"""The probe, which runs in the script's process."""
