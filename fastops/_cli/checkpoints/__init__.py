"""The commands for checkpoints: thin layers over `fastops.checkpoints`."""
