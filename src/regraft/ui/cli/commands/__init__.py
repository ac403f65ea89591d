"""The commands. Each imports the engine only when it runs, so that `--help` stays quick."""
