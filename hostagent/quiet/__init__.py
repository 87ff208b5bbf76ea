"""`quiet`: run a user's benchmark on CPUs of its own, and say what disturbed it."""

# Of its flags.
HELP = {
    "run": "The command, for bash. Under sudo it runs as the user who called sudo.",
    "cpus": "How many CPUs it gets. Default: the reserved ones, or else all but one core.",
    "out": "Write the outcome to this file, as JSON.",
}
