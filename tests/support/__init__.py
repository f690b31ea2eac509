"""What the tests share: worker processes, scripts to run on them, and oracles."""
