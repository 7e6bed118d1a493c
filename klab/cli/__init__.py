"""The command line: one file a command. This process never imports torch."""
