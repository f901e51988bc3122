"""Train and calibrate the ready teacher. Its card has the commands."""
