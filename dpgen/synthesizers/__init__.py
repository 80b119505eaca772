"""The methods that make synthetic rows. Each asks its questions through a private handle."""
