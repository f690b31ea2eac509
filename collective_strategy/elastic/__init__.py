"""Takes the steps of an elastic job, and lets newcomers enter between two of them."""
