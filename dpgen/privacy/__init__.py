"""Internal. Holds the private rows and returns only noised values, each charged to the ledger."""
