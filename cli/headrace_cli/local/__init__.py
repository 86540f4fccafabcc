"""The whole stack on this machine."""

REGISTRY = "registry"  # the file that the emulator keeps the registry in while it runs; a stop removes it
