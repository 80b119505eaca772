"""The public functions and their results. Import them from `dpgen`, and not from here."""
