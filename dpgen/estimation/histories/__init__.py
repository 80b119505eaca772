"""Histories around the rows of a mixture. This is post-processing: it sees no real row."""
