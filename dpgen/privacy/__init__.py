"""The only folder that holds private rows in training. It returns noised values alone."""
