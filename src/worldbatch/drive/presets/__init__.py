"""The rules, quirks and observations of GPUDrive and PufferDrive, apart from the default ones."""
